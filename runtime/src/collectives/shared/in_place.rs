//! The collectives whose result replaces their operand.

use std::ops::Range;

use super::segment::{Exchange, LINE};
use crate::collectives::blocks::parts;
use crate::error::Result;
use crate::reduce::Combine;

/// Every rank reduces all ranks' data, in rank order, so that all get the same bits.
#[inline]
pub fn one_shot(mut exchange: Exchange<'_>, data: &mut [u8], combine: Combine) -> Result<()> {
    let (rank, size) = exchange.place();
    let has_result = exchange.request.has_result(rank);
    // Of two ranks, only the other reads a rank's slot.
    let is_read = size > 2 || exchange.request.has_result(1 - rank);
    for part in parts(data.len(), exchange.step()) {
        let chunk = &mut data[part];
        let round = match is_read {
            true => exchange.round(chunk.len(), |slot| slot.copy_from_slice(chunk))?,
            false => exchange.listen(chunk.len())?,
        };
        if !has_result {
            chunk.fill(0);
            continue;
        }
        // The first two operands commute exactly, so those two ranks start from their own.
        if rank > 1 {
            chunk.copy_from_slice(round.of(0));
        }
        combine(chunk, round.of(usize::from(rank != 1)));
        (2..size).for_each(|peer| combine(chunk, round.of(peer)));
    }
    Ok(())
}

/// A reduce-scatter and an allgather, overlapped: a slot has a place for each rank, and a rank's own
/// place carries the part that it reduced in the round before.
pub fn two_shot(mut exchange: Exchange<'_>, data: &mut [u8], combine: Combine) -> Result<()> {
    let (rank, size) = exchange.place();
    let total = data.len();
    let width = (exchange.step() / size / LINE).clamp(1, total.div_ceil(size * LINE).max(1)) * LINE;
    // The bytes that a rank reduces in a round. Those past the end are empty.
    let part = |round: usize, owner: usize| -> Range<usize> {
        let start = (round * size + owner) * width;
        start.min(total)..(start + width).min(total)
    };
    let place = |owner: usize, part: &Range<usize>| owner * width..owner * width + part.len();
    let peers = || (rank + 1..size).chain(0..rank);

    for index in 0..=total.div_ceil(size * width) {
        let reduced = |owner| index.checked_sub(1).map_or(0..0, |before| part(before, owner));
        let round = exchange.round(size * width, |slot| {
            for (owner, part) in
                peers().map(|peer| (peer, part(index, peer))).chain([(rank, reduced(rank))])
            {
                slot[place(owner, &part)].copy_from_slice(&data[part]);
            }
        })?;
        for peer in peers() {
            let (theirs, ours) = (reduced(peer), part(index, rank));
            data[theirs.clone()].copy_from_slice(&round.of(peer)[place(peer, &theirs)]);
            combine(&mut data[ours.clone()], &round.of(peer)[place(rank, &ours)]);
        }
    }
    if !exchange.request.has_result(rank) {
        data.fill(0);
    }
    Ok(())
}

pub fn scan(mut exchange: Exchange<'_>, data: &mut [u8], combine: Combine) -> Result<()> {
    let (rank, _) = exchange.place();
    for part in parts(data.len(), exchange.step()) {
        let chunk = &mut data[part];
        let round = exchange.round(chunk.len(), |slot| slot.copy_from_slice(chunk))?;
        (0..rank).rev().for_each(|peer| combine(chunk, round.of(peer)));
    }
    Ok(())
}

pub fn bcast(mut exchange: Exchange<'_>, data: &mut [u8]) -> Result<()> {
    let ((rank, _), root) = (exchange.place(), exchange.request.root());
    for part in parts(data.len(), exchange.step()) {
        let chunk = &mut data[part];
        if rank == root {
            exchange.round(chunk.len(), |slot| slot.copy_from_slice(chunk))?;
        } else {
            chunk.copy_from_slice(exchange.listen(chunk.len())?.of(root));
        }
    }
    Ok(())
}
