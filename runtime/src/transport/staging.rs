//! Brings device buffers to the host's transports, by way of pinned memory.

use std::ops::Range;

use hlolink_contract::Collective;

use super::blocks::{Blocks, Work, parts};
use super::request::Request;
use crate::buffer::{Buffer, Frame};
use crate::device::{CHUNK, Memory, Slot, Stream, one_after_another, room, with_slots};
use crate::error::Result;

const LEAST_OF_A_BLOCK: usize = 16 << 10;

/// Has `on_host` run the collective on one part of each block after another.
///
/// Blocks must follow one another. For an op that works in place, `from` is `into`.
pub fn in_chunks(
    stream: &Stream,
    request: &Request<'_>,
    (rank, size): (usize, usize),
    [from, into]: [Memory<'_>; 2],
    mut on_host: impl FnMut(Work<'_>) -> Result<()>,
) -> Result<()> {
    let op = request.call.op;
    let [sent, received] = op.blocks(size);
    let downloads = request.sends(rank);
    let uploads = request.receives(rank) && changes_result(request.collective, rank);
    // A slot holds one part of each of the operand's blocks, and then of the result's.
    let first_received = if op.works_in_place() { 0 } else { sent };
    let most = (CHUNK / sent.max(received)).next_multiple_of(LEAST_OF_A_BLOCK);
    let download = |slot: &mut Slot, part: &Range<usize>| {
        slot.reserve(stream, (first_received + received) * part.len())?;
        slot.download(stream, pieces(from, sent, part, 0).filter(|_| downloads))
    };
    with_slots(stream, |[mut slot, mut other]| {
        let mut parts = parts(from.bytes / sent, most).peekable();
        if let Some(first) = parts.peek() {
            download(slot, first)?;
        }
        while let Some(part) = parts.next() {
            if let Some(next) = parts.peek() {
                download(other, next)?;
            }
            let bytes = slot.bytes((first_received + received) * part.len())?;
            let (operand, result) = bytes.split_at_mut(first_received * part.len());
            on_host(if op.works_in_place() {
                Work::in_place(result)
            } else {
                Work {
                    from: Blocks::cut(operand, &[], 0, sent),
                    into: Blocks::cut(result, &[], 0, received),
                }
            })?;
            slot.upload(stream, pieces(into, received, &part, first_received).filter(|_| uploads))?;
            (slot, other) = (other, slot);
        }
        Ok(())
    })
}

/// Splits tensors into runs that are short enough for [`together`], and single ones.
pub fn batches<'a, 'b>(mut rest: &'a [Buffer<'b>]) -> impl Iterator<Item = &'a [Buffer<'b>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |buffer: &&Buffer<'_>| {
            bytes += room(buffer.shape().bytes());
            bytes <= CHUNK
        };
        let count = rest.iter().take_while(fits).count().max(1);
        rest.split_off(..count)
    })
}

/// Has `on_host` work in place on copies of some tensors.
pub fn together(
    stream: &Stream,
    tensors: &[Buffer<'_>],
    on_host: impl FnOnce(&mut Frame<'_>) -> Result<()>,
) -> Result<()> {
    with_slots(stream, |[slot, _]| {
        let copies = copies_in(slot, stream, tensors, true)?;
        on_host(&mut Frame::new(&copies, &copies))?;
        slot.upload(stream, one_after_another(tensors))
    })
}

/// Has `on_host` take copies of some operands to copies of some results.
pub fn whole<T>(
    stream: &Stream,
    [operands, results]: [&[Buffer<'_>]; 2],
    on_host: impl FnOnce(&mut Frame<'_>) -> Result<T>,
) -> Result<T> {
    with_slots(stream, |[from, into]| {
        let read = copies_in(from, stream, operands, true)?;
        let written = copies_in(into, stream, results, false)?;
        let value = on_host(&mut Frame::new(&read, &written))?;
        into.upload(stream, one_after_another(results))?;
        Ok(value)
    })
}

/// A buffer in the slot for each tensor, which has its value if it `is_read`. They must not be used once the
/// slot is.
fn copies_in<'a>(
    slot: &mut Slot,
    stream: &Stream,
    tensors: &[Buffer<'a>],
    is_read: bool,
) -> Result<Vec<Buffer<'a>>> {
    let total = tensors.iter().map(|tensor| room(tensor.shape().bytes())).sum();
    slot.reserve(stream, total)?;
    if is_read {
        slot.download(stream, one_after_another(tensors))?;
    }
    let start = slot.bytes(total)?.as_mut_ptr();
    // SAFETY: each tensor has a range of the slot to itself, which both callers leave alone until the upload.
    let copy =
        |((offset, _), tensor)| unsafe { Buffer::new(start.add(offset), Buffer::shape(tensor)) };
    Ok(one_after_another(tensors).zip(tensors).map(copy).collect())
}

/// Whether the op writes the result of a rank that gets one. If not, that need not be copied back.
fn changes_result(collective: Collective, rank: usize) -> bool {
    match collective {
        Collective::Bcast { root } => rank != root,
        Collective::Barrier => false,
        Collective::Allreduce { .. }
        | Collective::Reduce { .. }
        | Collective::Scan { .. }
        | Collective::Allgather
        | Collective::Gather { .. }
        | Collective::Scatter { .. }
        | Collective::ReduceScatter { .. }
        | Collective::Alltoall => true,
    }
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
