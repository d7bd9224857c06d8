//! The collectives that split or join: allgather, gather, scatter, reduce_scatter and alltoall.

use hlolink_contract::Op;

use super::segment::Exchange;
use crate::collectives::blocks::{Blocks, parts};
use crate::error::Result;
use crate::memory::LINE;
use crate::reduce::Combine;

/// A slot holds part of each block that goes to a peer, or of the one block that goes to all.
pub fn exchange(
    mut exchange: Exchange<'_>,
    from: &Blocks<&[u8]>,
    into: &mut Blocks<&mut [u8]>,
    combine: Option<Combine>,
) -> Result<()> {
    let ((rank, size), op, root) =
        (exchange.place(), exchange.request.call.op, exchange.request.root());
    let sends = |rank| op != Op::Scatter || rank == root;
    let has_result = exchange.request.has_result(rank);
    let places = if op.splits() { size - 1 } else { 1 };
    // A sender's slot has no place for the sender itself.
    let place = |sender: usize, receiver: usize| {
        if op.splits() { receiver - usize::from(receiver > sender) } else { 0 }
    };

    for part in parts(from.length, (exchange.step() / places / LINE).max(1) * LINE) {
        let publish = |slot: &mut [u8]| {
            for (place, bytes) in slot.chunks_mut(part.len().max(1)).enumerate() {
                from.read(
                    if op.splits() { place + usize::from(place >= rank) } else { 0 },
                    part.start,
                    bytes,
                );
            }
        };
        // The root of a gather is its only reader.
        let has_readers = sends(rank) && !(op == Op::Gather && rank == root);
        let length = places * part.len();
        let round =
            if has_readers { exchange.round(length, publish) } else { exchange.listen(length) }?;
        if !has_result {
            // A part at a time, while the root is busy with this round.
            into.data[part.start * size..part.end * size].fill(0);
            continue;
        }
        if sends(rank) {
            into.keep(from, rank, part.clone());
        }
        for peer in (0..size).filter(|&peer| peer != rank && sends(peer)) {
            let theirs = &round.of(peer)[place(peer, rank) * part.len()..][..part.len()];
            match combine {
                Some(combine) => combine(&mut into.data[part.clone()], theirs),
                None => into.write(if op.joins() { peer } else { 0 }, part.start, theirs),
            }
        }
    }
    Ok(())
}
