//! The algorithms of an allreduce, which a reduce uses too, and of a scan.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::segment::{Exchange, Round};
use crate::buffer::Frame;
use crate::error::Result;
use crate::memory::LINE;
use crate::reduce::{self, Combine, Merge};
use crate::transport::blocks::{BlockWork, Work, even_parts, parts};
use crate::transport::request::Request;

/// An operand that must be kept is copied piece by piece, while each is in the cache.
impl Work<'_> {
    /// Part of the rank's own contribution.
    #[inline(always)]
    fn own(&self, part: &Range<usize>) -> &[u8] {
        &self.operand()[part.clone()]
    }

    /// Part of the result, which starts as the rank's own contribution.
    #[inline(always)]
    fn start(&mut self, part: &Range<usize>) -> &mut [u8] {
        if !self.is_in_place() {
            self.into.data[part.clone()].copy_from_slice(&self.from.data[part.clone()]);
        }
        &mut self.into.data[part.clone()]
    }

    /// The loop for [`Self::merge`], if there is one, and it would spare a copy.
    #[inline(always)]
    fn merge_for(&self, request: &Request<'_>) -> Option<Merge> {
        if self.is_in_place() {
            return None;
        }
        reduce::select_merge(request.dtype(), request.call.reduction)
    }

    /// Makes part of the result from the operand and from one peer's bytes.
    fn merge(&mut self, part: Range<usize>, theirs: &[u8], merge: Merge) {
        const PIECE: usize = 4 << 10;
        let (own, result) = (&self.from.data[part.clone()], &mut *self.into.data);
        let filling = self.into.filling;
        if !filling.bypasses_cache(result.len()) {
            return merge(&mut result[part], own, theirs);
        }
        let mut merged = [0; PIECE];
        for piece in parts(part.len(), PIECE) {
            let (start, merged) = (part.start + piece.start, &mut merged[..piece.len()]);
            merge(merged, &own[piece.clone()], &theirs[piece]);
            filling.copy_part(result, start, merged);
        }
    }
}

/// Every rank reduces all ranks' data, in rank order, so that all get the same bits.
#[inline(always)]
pub fn one_shot(mut exchange: Exchange<'_>, work: &mut Work<'_>, combine: Combine) -> Result<()> {
    let (rank, size) = exchange.place();
    let has_result = exchange.request.receives(rank);
    // Of two ranks, only the other reads a rank's slot.
    let is_read = size > 2 || exchange.request.receives(1 - rank);
    let merge = if size == 2 { work.merge_for(exchange.request) } else { None };
    let writes = exchange.writes();
    for part in even_parts(work.block_bytes(), exchange.step()) {
        let round = match is_read {
            true => exchange.round(part.len(), |slot| writes.copy(slot, work.own(&part)))?,
            false => exchange.listen(part.len())?,
        };
        if !has_result {
            work.zero(part);
            continue;
        }
        match merge {
            Some(merge) => work.merge(part, round.of(1 - rank), merge),
            None => reduce_in_order(&round, (rank, size), 0, work.start(&part), combine),
        }
    }
    Ok(())
}

/// The same for all of a frame's results, which follow one another through the slots.
pub fn one_shot_of_all(mut exchange: Exchange<'_>, frame: &mut Frame<'_>) -> Result<()> {
    const GRAIN: usize = 16;
    let (place, reduction, results) =
        (exchange.place(), exchange.request.call.reduction, frame.results);
    let room = |index: usize| results[index].shape().bytes().next_multiple_of(GRAIN);
    // The first tensor that is not finished, and where it begins among all their bytes.
    let mut next = (0, 0);
    for part in even_parts((0..results.len()).map(room).sum(), exchange.step()) {
        // Each tensor's index, its bytes in this part, and where those are in the slot.
        let pieces = || {
            let starts = (next.0..results.len())
                .scan(next.1, |at, index| Some((index, std::mem::replace(at, *at + room(index)))));
            starts.take_while(|&(_, start)| start < part.end).map(|(index, start)| {
                let (first, bytes) =
                    (part.start.saturating_sub(start), results[index].shape().bytes());
                (
                    index,
                    start,
                    first.min(bytes)..bytes.min(part.end - start),
                    start + first - part.start,
                )
            })
        };
        let round = exchange.round(part.len(), |slot| {
            for (index, _, range, at) in pieces() {
                let data = frame.operand(index).map_or(&[][..], |(_, bytes)| &bytes[range]);
                slot[at..][..data.len()].copy_from_slice(data);
            }
        })?;
        let mut last = next;
        for (index, start, range, at) in pieces() {
            let ((shape, result), operand) = frame.result_and_source(index)?;
            reduce_in_order(
                &round,
                place,
                at,
                Work::maybe_in_place(operand, result).start(&range),
                reduce::select(shape.dtype, reduction)?,
            );
            last = (index, start);
        }
        next = last;
    }
    Ok(())
}

/// Each rank reduces the data of those before it into its own, the nearest first.
pub fn scan(mut exchange: Exchange<'_>, work: &mut Work<'_>, combine: Combine) -> Result<()> {
    let (rank, size) = exchange.place();
    let merge = if rank == 1 { work.merge_for(exchange.request) } else { None };
    let writes = exchange.writes();
    for part in even_parts(work.block_bytes(), exchange.step()) {
        let round = match rank + 1 < size {
            true => exchange.round(part.len(), |slot| writes.copy(slot, work.own(&part)))?,
            false => exchange.listen(part.len())?,
        };
        if let Some(merge) = merge {
            work.merge(part, round.of(0), merge);
            continue;
        }
        let own = work.start(&part);
        (0..rank).rev().for_each(|peer| combine(own, round.of(peer)));
    }
    Ok(())
}

/// Reduces what all ranks published at an offset into this rank's own bytes.
#[inline(always)]
fn reduce_in_order(
    round: &Round<'_>,
    (rank, size): (usize, usize),
    at: usize,
    own: &mut [u8],
    combine: Combine,
) {
    let length = own.len();
    let of = |peer| &round.of(peer)[at..][..length];
    // The first two operands commute exactly, so those two ranks start from their own.
    if rank > 1 {
        own.copy_from_slice(of(0));
    }
    combine(own, of(usize::from(rank != 1)));
    (2..size).for_each(|peer| combine(own, of(peer)));
}

/// A reduce-scatter and an allgather, overlapped: a slot has a place for each rank, and a rank's own
/// place carries the part that it reduced in the round before.
pub fn two_shot(mut exchange: Exchange<'_>, work: &mut Work<'_>, combine: Combine) -> Result<()> {
    let (rank, size) = exchange.place();
    let total = work.block_bytes();
    let width = (exchange.step() / size / LINE).clamp(1, total.div_ceil(size * LINE).max(1)) * LINE;
    // The bytes that a rank reduces in a round. Those past the end are empty.
    let part = |round: usize, owner: usize| -> Range<usize> {
        let start = (round * size + owner) * width;
        start.min(total)..(start + width).min(total)
    };
    let place = |owner: usize, part: &Range<usize>| owner * width..owner * width + part.len();
    let peers = exchange.peers();

    for index in 0..=total.div_ceil(size * width) {
        let reduced = |owner| index.checked_sub(1).map_or(0..0, |before| part(before, owner));
        let round = exchange.round(size * width, |slot| {
            for peer in peers.clone() {
                let theirs = part(index, peer);
                slot[place(peer, &theirs)].copy_from_slice(work.own(&theirs));
            }
            slot[place(rank, &reduced(rank))].copy_from_slice(&work.into.data[reduced(rank)]);
        })?;
        let ours = part(index, rank);
        work.start(&ours);
        for peer in peers.clone() {
            let theirs = reduced(peer);
            work.into.data[theirs.clone()].copy_from_slice(&round.of(peer)[place(peer, &theirs)]);
            combine(&mut work.into.data[ours.clone()], &round.of(peer)[place(rank, &ours)]);
        }
    }
    if !exchange.request.receives(rank) {
        work.zero(0..total);
    }
    Ok(())
}
