//! Runs the host's collectives on device buffers, by way of pinned memory.

use std::ops::Range;

use hlolink_contract::{Mpi, Op};

use crate::collectives::{Blocks, Communicator, Request, Work, parts};
use crate::cuda::{Memory, Slot, Stream, with_slots};
use crate::error::Result;
use crate::frame::{Buffer, Frame};
use crate::memory::LINE;

/// About this many bytes are copied while as many travel.
const CHUNK: usize = 2 << 20;
const LEAST_OF_A_BLOCK: usize = 16 << 10;

/// Blocks must follow one another. For an op that works in place, `from` is `into`.
pub fn in_chunks(
    communicator: &mut Communicator,
    request: &mut Request<'_>,
    stream: &Stream,
    from: Memory<'_>,
    into: Memory<'_>,
) -> Result<()> {
    let ((rank, size), op) = (communicator.place(), request.call.op);
    let [sent, received] = op.blocks(size);
    let sends = rank == request.root() || !matches!(op, Op::Bcast | Op::Scatter);
    let receives = request.has_result(rank) && (op != Op::Bcast || !sends);
    // A slot holds one part of each of the operand's blocks, and then of the result's.
    let first_received = if op.works_in_place() { 0 } else { sent };
    let (length, most) =
        (from.bytes / sent, (CHUNK / sent.max(received)).next_multiple_of(LEAST_OF_A_BLOCK));
    let download = |slot: &mut Slot, part: &Range<usize>| {
        slot.reserve((first_received + received) * part.len())?;
        slot.download(stream, pieces(from, sent, part, 0).filter(|_| sends))
    };
    with_slots(stream, |[slot, other]| {
        let (mut slot, mut other, mut parts) = (slot, other, parts(length, most).peekable());
        parts.peek().map_or(Ok(()), |first| download(slot, first))?;
        while let Some(part) = parts.next() {
            parts.peek().map_or(Ok(()), |next| download(other, next))?;
            let bytes = slot.bytes((first_received + received) * part.len())?;
            let (operand, result) = bytes.split_at_mut(first_received * part.len());
            let work = match op.works_in_place() {
                true => Work::InPlace(result),
                false => Work::Blocks(
                    Blocks::new(operand, &[], Some((0, sent))),
                    Blocks::new(result, &[], Some((0, received))),
                ),
            };
            communicator.run(request, work)?;
            slot.upload(
                stream,
                pieces(into, received, &part, first_received).filter(|_| receives),
            )?;
            (slot, other) = (other, slot);
        }
        Ok(())
    })
}

/// Reduces several tensors in place. Short ones travel together, and a long one in chunks.
pub fn in_batches(
    communicator: &mut Communicator,
    call: &Mpi<'_>,
    site: &str,
    stream: &Stream,
    mut rest: &[Buffer<'_>],
) -> Result<()> {
    while let [first, ..] = rest {
        let room = |buffer: &Buffer<'_>| buffer.shape().bytes().next_multiple_of(LINE);
        let ends = rest.iter().scan(0, |end, buffer| {
            *end += room(buffer);
            Some(*end)
        });
        let offsets: Vec<_> = [0].into_iter().chain(ends.take_while(|&end| end <= CHUNK)).collect();
        let (batch, total) = (
            rest.split_off(..(offsets.len() - 1).max(1)).unwrap_or_default(),
            offsets[offsets.len() - 1],
        );
        if batch.len() == 1 {
            let mut request = Request::new(call, site, Some(first.shape()));
            in_chunks(communicator, &mut request, stream, Memory::of(first), Memory::of(first))?;
            continue;
        }
        let pieces = || offsets.iter().copied().zip(batch.iter().map(Memory::of));
        with_slots(stream, |[slot, _]| {
            slot.reserve(total)?;
            slot.download(stream, pieces())?;
            let start = slot.bytes(total)?.as_mut_ptr();
            // SAFETY: each tensor has a range of the slot to itself, which is not copied until the upload.
            let mirror = |(&offset, buffer)| unsafe {
                Buffer::new(start.add(offset), Buffer::shape(buffer))
            };
            let mirrors: Vec<_> = offsets.iter().zip(batch).map(mirror).collect();
            communicator.allreduce_all(call, site, &mut Frame::new(&mirrors, &mirrors))?;
            slot.upload(stream, pieces())
        })?;
    }
    Ok(())
}

/// One part of each block, with its offset in a slot where `first` such parts come before them.
fn pieces<'a>(
    memory: Memory<'a>,
    blocks: usize,
    part: &Range<usize>,
    first: usize,
) -> impl Iterator<Item = (usize, Memory<'a>)> {
    (0..blocks).map(move |block| {
        ((first + block) * part.len(), memory.block(block, blocks).part(part.clone()))
    })
}
