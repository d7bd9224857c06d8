//! The short tensors of a collective that has several, packed so that they travel as one.

#![forbid(unsafe_code)]

use std::ops::Range;

use hlolink_contract::{DType, Mpi};

use super::communicator::Communicator;
use crate::buffer::{Buffer, Frame, Shape};
use crate::error::Result;
use crate::memory::Writes;
use crate::transport::{Blocks, Request, Work};

/// Past this, copying costs more than a further collective's latency.
const MOST_PACKED: usize = 256 << 10;

/// Splits a call's operands into runs for [`Communicator::run_packed`], and single ones.
pub fn packable_runs(call: &Mpi<'_>, tensors: &[Buffer<'_>]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut bytes = 0;
    for (index, tensor) in tensors.iter().enumerate() {
        let shape = tensor.shape();
        bytes += shape.bytes();
        let fits = |run: &&mut Range<usize>| {
            let is_alike = !call.op.reduces() || tensors[run.start].shape().dtype == shape.dtype;
            is_alike && bytes <= MOST_PACKED && !call.is_uneven()
        };
        if let Some(run) = runs.last_mut().filter(fits) {
            run.end += 1;
        } else {
            runs.push(index..index + 1);
            bytes = shape.bytes();
        }
    }
    runs
}

impl Communicator {
    /// Each operand must suit its result, and for an op that works in place each result must have its
    /// operand's value.
    pub fn run_packed(
        &mut self,
        request: &mut Request<'_>,
        frame: &mut Frame<'_>,
        run: Range<usize>,
    ) -> Result<()> {
        let (call, (_, size)) = (request.call, self.place());
        let [sent, received] = call.op.blocks(size);
        let is_in_place = call.op.works_in_place();
        let tensors = &frame.operands[run.clone()];
        let length: usize = tensors.iter().map(|tensor| tensor.shape().bytes() / sent).sum();

        // Each packed block holds that block of every tensor.
        let mut operand = vec![0; sent * length];
        let mut offset = 0;
        for index in run.clone() {
            let (shape, data) = match is_in_place {
                true => frame.result(index).map(|(shape, data)| (shape, &*data))?,
                false => frame.operand(index)?,
            };
            let blocks = Blocks::cut(data, shape.dims, call.split_axis as usize, sent);
            for block in 0..sent {
                let place = &mut operand[block * length + offset..][..blocks.length];
                blocks.read(block, 0, place, Writes::ToCache);
            }
            offset += blocks.length;
        }

        let dtype = if call.op.reduces() { tensors[0].shape().dtype } else { DType::UI8 };
        let dims = [(operand.len() / dtype.size()) as i64];
        let mut whole = request.clone().on_all(tensors).on(Shape { dtype, dims: &dims });
        let result = if is_in_place {
            self.run(&mut whole, Work::in_place(&mut operand))?;
            operand
        } else {
            let mut result = vec![0; received * length];
            let from = Blocks::cut(&operand[..], &[], 0, sent);
            let into = Blocks::cut(&mut result[..], &[], 0, received);
            self.run(&mut whole, Work { from, into })?;
            result
        };
        request.route = whole.route;

        let mut offset = 0;
        for index in run {
            let (shape, data) = frame.result(index)?;
            let mut blocks = Blocks::cut(data, shape.dims, call.concat_axis as usize, received);
            for block in 0..received {
                blocks.write(block, 0, &result[block * length + offset..][..blocks.length]);
            }
            offset += blocks.length;
        }
        Ok(())
    }
}
