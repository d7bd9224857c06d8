//! Remembers where the blocks of calls with counts lie.

#![forbid(unsafe_code)]

use hlolink_contract::{Mpi, Op, TensorType};

use crate::buffer::Shape;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::transport::UnevenLayout;

/// A communicator remembers the layouts of up to two to this power calls.
const PLACE_BITS: u32 = 8;

/// Checking a call's counts and finding its blocks would take as long as the rest of a short call. So each
/// call has a place here, and pushes out the call that had it before.
#[derive(Default)]
pub struct Layouts(Vec<Option<Box<Known>>>);

/// A layout, with all that it depends on.
pub struct Known {
    op: Op,
    axes: [i64; 2],
    counts: [Vec<i64>; 2],
    types: [TensorType; 2],
    pub layout: UnevenLayout,
}

impl Layouts {
    /// A decoded call mostly stays at one address.
    #[inline]
    pub fn place_of(&mut self, call: &Mpi<'_>, tensor: usize) -> &mut Option<Box<Known>> {
        if self.0.is_empty() {
            self.0.resize_with(1 << PLACE_BITS, || None);
        }
        let hash = mix(tensor as u64, std::ptr::from_ref(call).addr() as u64);
        &mut self.0[(hash >> (u64::BITS - PLACE_BITS)) as usize]
    }
}

impl Known {
    #[cold]
    pub fn new(
        call: &Mpi<'_>,
        [operand, result]: [Shape<'_>; 2],
        (rank, size): (usize, usize),
    ) -> Result<Box<Self>> {
        if operand.dtype != result.dtype {
            return Err(Error::Malformed(format!("it cannot take {operand} to {result}")));
        }
        call.check_uneven(operand.dims, result.dims, Some(rank), size)
            .map_err(|misfit| Error::Mismatch(format!("it {misfit}")))?;
        Ok(Box::new(Self {
            op: call.op,
            axes: [call.split_axis, call.concat_axis],
            counts: [call.split_counts.into(), call.concat_counts.into()],
            types: [operand, result].map(TensorType::from),
            layout: UnevenLayout::new(call, rank, operand, result),
        }))
    }

    #[inline]
    pub fn is_for(&self, call: &Mpi<'_>, [operand, result]: [Shape<'_>; 2]) -> bool {
        // A few numbers are compared sooner than `memcmp` is called.
        let has = |known: &TensorType, shape: Shape<'_>| {
            known.dtype == shape.dtype && known.dims.iter().eq(shape.dims)
        };
        (self.op, self.axes[0], self.axes[1]) == (call.op, call.split_axis, call.concat_axis)
            && self.counts[0].iter().eq(call.split_counts)
            && self.counts[1].iter().eq(call.concat_counts)
            && has(&self.types[0], operand)
            && has(&self.types[1], result)
    }
}

#[cfg(test)]
mod tests {
    use hlolink_contract::DType;

    use super::*;

    #[test]
    fn a_layout_serves_no_call_that_differs_in_anything() {
        let counts: &[i64] = &[1, 1];
        let call = Mpi { split_counts: counts, concat_counts: counts, ..Mpi::new(Op::Alltoall) };
        let shape = Shape { dtype: DType::F32, dims: &[2, 2] };
        let known = Known::new(&call, [shape, shape], (0, 2)).unwrap();
        assert!(known.is_for(&call, [shape, shape]));
        for other in [
            Mpi { op: Op::Scatter, ..call },
            Mpi { split_axis: 1, ..call },
            Mpi { concat_axis: 1, ..call },
            Mpi { split_counts: &[2, 0], ..call },
            Mpi { concat_counts: &[2, 0], ..call },
        ] {
            assert!(!known.is_for(&other, [shape, shape]));
        }
        for other in [Shape { dtype: DType::F64, ..shape }, Shape { dims: &[2, 2, 1], ..shape }] {
            assert!(!known.is_for(&call, [other, shape]) && !known.is_for(&call, [shape, other]));
        }
    }
}
