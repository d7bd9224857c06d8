//! The collectives that split or join. The table of ops says all that tells them apart.

#![forbid(unsafe_code)]

use super::segment::Exchange;
use crate::error::Result;
use crate::memory::LINE;
use crate::reduce::Combine;
use crate::transport::blocks::{BlockWork, even_parts};

/// A slot holds part of each block that goes to a peer, or of the one block that goes to all.
#[inline(always)]
pub fn exchange(
    mut exchange: Exchange<'_>,
    work: &mut impl BlockWork,
    combine: Option<Combine>,
) -> Result<()> {
    let (rank, size) = exchange.place();
    let request = exchange.request;
    let (splits, joins) = (request.call.op.splits(), request.call.op.joins());
    let writes = exchange.writes();
    // A reduction takes them in rank order.
    let peers = || (0..size).filter(|&peer| peer != rank);
    let has_readers = request.sends(rank) && peers().any(|peer| request.receives(peer));
    // A sender's slot has no place for the sender itself.
    let places = if splits { size - 1 } else { 1 };
    let block_at = |place: usize| if splits { place + usize::from(place >= rank) } else { 0 };
    let own_place = |sender: usize| if splits { rank - usize::from(rank > sender) } else { 0 };
    let most = match exchange.step() {
        step if places == 1 => step,
        step => (step / places / LINE).max(1) * LINE,
    };

    for part in even_parts(work.block_bytes(), most) {
        let publish = |slot: &mut [u8]| {
            for place in 0..places {
                let bytes = &mut slot[place * part.len()..][..part.len()];
                work.read(block_at(place), part.start, bytes, writes);
            }
        };
        let length = places * part.len();
        let round =
            if has_readers { exchange.round(length, publish) } else { exchange.listen(length) }?;
        if !request.receives(rank) {
            // A part at a time, while the root is busy with this round.
            work.zero(part);
            continue;
        }
        if request.sends(rank) {
            work.keep(rank, part.clone());
        }
        for peer in peers().filter(|&peer| request.sends(peer)) {
            let theirs = &round.of(peer)[own_place(peer) * part.len()..][..part.len()];
            match combine {
                Some(combine) => work.fold(part.start, theirs, combine),
                None => work.write(if joins { peer } else { 0 }, part.start, theirs),
            }
        }
    }
    Ok(())
}
