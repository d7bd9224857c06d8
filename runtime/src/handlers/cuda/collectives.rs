//! A collective on device buffers, by the best way that serves it.

use hlolink_contract::{Mpi, Op, as_blocks};

use super::staged;
use crate::collectives::{Communicator, Request, Work};
use crate::cuda::{Memory, Stream, Way};
use crate::error::Result;
use crate::frame::{Buffer, DeviceFrame};
use crate::handlers::mpi::{check_blocks, check_root};
use crate::reduce;

pub fn run(
    communicator: &mut Communicator,
    call: &Mpi<'_>,
    site: &str,
    frame: &DeviceFrame<'_>,
) -> Result<&'static str> {
    let ((rank, size), stream) = (communicator.place(), frame.stream);
    check_root(call, size)?;
    if call.op == Op::Barrier {
        // The ranks meet once their devices have got this far too.
        (size > 1).then(|| stream.drain()).transpose()?;
        let plan = communicator.run(&mut Request::new(call, site, None), Work::InPlace(&mut []));
        return plan.map(|plan| plan.unwrap_or("-"));
    }
    let (operand, result) = (frame.operand(0)?, frame.result(0)?);
    if call.op.works_in_place() {
        (0..frame.results.len()).try_for_each(|index| frame.in_place(index, index))?;
    } else {
        check_blocks(call, operand.shape(), result.shape(), size)?;
    }
    let dtypes = frame.results.iter().map(|buffer| buffer.shape().dtype);
    if call.op.reduces() {
        dtypes.clone().try_for_each(|dtype| reduce::select(dtype, call.reduction).map(drop))?;
    }
    let (from, into) = (Memory::of(&operand), Memory::of(&result));
    let request = match frame.results {
        [_] => Request::new(call, site, Some(operand.shape())),
        all => Request::of_all(call, site, all),
    };
    let Some(routes) = communicator.meet_on_device(request, stream)? else {
        return if call.op.works_in_place() {
            Ok("-")
        } else {
            stream.copy(into, from).map(|()| "-")
        };
    };
    let runs = |is_cut: bool, buffer: &Buffer<'_>, axis: i64| match is_cut {
        true => as_blocks(buffer.shape().dims)[..axis as usize].iter().product::<i64>() as usize,
        false => 1,
    };
    let (split, joined) = (
        runs(call.op.splits(), &operand, call.split_axis),
        runs(call.op.joins(), &result, call.concat_axis),
    );
    let way = match routes.choose(call, dtypes, from.bytes.max(into.bytes)) {
        // Packed blocks lie in a stream's own pool, which many an MPI cannot share between processes.
        Way::Direct if split.max(joined) > 1 => Way::Staged,
        way => way,
    };
    let mut request = Request::new(call, site, Some(operand.shape()));
    let has_result = request.has_result(rank);

    let mut travel = |from: Memory<'_>, into: Memory<'_>| match way {
        Way::Nccl(nccl) => nccl.run(stream, call, [(result.shape().dtype, from, into)].into_iter()),
        Way::Direct => {
            // MPI cannot see the stream.
            stream.drain()?;
            // SAFETY: this way is chosen only if MPI is CUDA-aware, and the stream is drained.
            let [from, into] = [from, into].map(|memory| unsafe { memory.for_mpi() });
            communicator
                .comm()
                .map_or(Ok(()), |comm| comm.on_device(call, result.shape().dtype, from, into))
        }
        Way::Staged => staged::in_chunks(communicator, &mut request, stream, from, into),
    };
    match (way, frame.results) {
        (Way::Nccl(nccl), all @ [_, _, ..]) => {
            let tensor =
                |buffer| (Buffer::shape(buffer).dtype, Memory::of(buffer), Memory::of(buffer));
            nccl.run(stream, call, all.iter().map(tensor))?
        }
        (_, all @ [_, _, ..]) => staged::in_batches(communicator, call, site, stream, all)?,
        _ if from.bytes == 0 => {}
        _ if call.op.works_in_place() => travel(into, into)?,
        _ => packed(stream, from, [split, size], |from| {
            unpacked(stream, into, [size, joined], |into| travel(from, into))
        })?,
    }
    if !has_result {
        stream.zero(into)?;
    }
    Ok(match way {
        Way::Nccl(_) => "nccl",
        Way::Direct => "direct",
        Way::Staged => "staged",
    })
}

/// Shows `body` an operand whose blocks follow one another. As it is, each lies in so many runs.
fn packed(
    stream: &Stream,
    from: Memory<'_>,
    [runs, blocks]: [usize; 2],
    body: impl FnOnce(Memory<'_>) -> Result<()>,
) -> Result<()> {
    match runs {
        1 => body(from),
        _ => stream.with_temporary(from.bytes, |packed| {
            stream.transpose(packed, from, [runs, blocks]).and_then(|()| body(packed))
        }),
    }
}

/// The reverse, for a result.
fn unpacked(
    stream: &Stream,
    into: Memory<'_>,
    [blocks, runs]: [usize; 2],
    body: impl FnOnce(Memory<'_>) -> Result<()>,
) -> Result<()> {
    match runs {
        1 => body(into),
        _ => stream.with_temporary(into.bytes, |packed| {
            body(packed).and_then(|()| stream.transpose(into, packed, [blocks, runs]))
        }),
    }
}
