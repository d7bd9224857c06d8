//! Collectives in one copy from buffer to buffer. Blocks must each lie in one piece.
//!
//! One round offers the buffers, and a second says that they are free again.

#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::remote::{REMEDY, Remote};
use super::segment::{Exchange, Round};
use crate::error::{Error, Result};
use crate::memory::Filling;
use crate::transport::blocks::{BlockWork, Work};

/// What the ranks of a bcast tell one another.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BcastOffer {
    bytes: Remote,
    /// Only the root's counts. The others read up to here, and it writes the rest.
    split: usize,
}

/// A root that works in place would be idle, so it writes a share of each rank's copy itself.
pub fn bcast(mut exchange: Exchange<'_>, work: &mut Work<'_>, root: usize) -> Result<()> {
    let ((rank, size), length) = (exchange.place(), work.block_bytes());
    let bytes = Remote::of(if rank == root { work.operand() } else { &raw mut *work.into.data });
    let split = if work.is_in_place() { length - length / size } else { length };
    let mut peers = exchange.peers();
    let offers = offer(&mut exchange, BcastOffer { bytes, split })?;
    let copied = if rank == root {
        work.keep(rank, 0..length);
        let share = &work.operand()[split..];
        peers.try_for_each(|peer| offer_of::<BcastOffer>(&offers, peer).bytes.write(split, share))
    } else {
        let BcastOffer { bytes, split } = offer_of(&offers, root);
        bytes.read(0, &mut work.into.data[..split])
    };
    finish(exchange, copied)
}

/// The other ranks also have their results to fill with zeros, so the root reads a share of each block itself.
pub fn gather(mut exchange: Exchange<'_>, work: &mut Work<'_>, root: usize) -> Result<()> {
    let ((rank, size), mut peers) = (exchange.place(), exchange.peers());
    let Work { from, into } = work;
    let own = Remote::of(if rank == root { &raw mut *into.data } else { from.data });
    let offers = offer(&mut exchange, own)?;
    // The root's shares come to less than one block. It reads up to here, and each rank writes the rest.
    let (length, split) = (from.length, from.length / size);
    let copied = if rank == root {
        into.keep(from, rank, 0..length);
        peers.try_for_each(|peer| {
            offer_of::<Remote>(&offers, peer).read(0, &mut into.data[peer * length..][..split])
        })
    } else {
        work.zero(0..length);
        offer_of::<Remote>(&offers, root).write(rank * length + split, &work.from.data[split..])
    };
    finish(exchange, copied)
}

/// `own` is where the caller's block lies in the operand.
pub fn scatter(
    mut exchange: Exchange<'_>,
    (from, own): (&[u8], Range<usize>),
    (into, filling): (&mut [u8], Filling),
    root: usize,
) -> Result<()> {
    let (rank, _) = exchange.place();
    let offers = offer(&mut exchange, Remote::of(from))?;
    let copied = if rank == root {
        filling.copy_part(into, 0, &from[own]);
        Ok(())
    } else {
        offer_of::<Remote>(&offers, root).read(own.start, &mut into[..own.len()])
    };
    finish(exchange, copied)
}

/// An allgather or an alltoall.
pub fn among_all(mut exchange: Exchange<'_>, work: &mut Work<'_>) -> Result<()> {
    let ((rank, _), mut peers) = (exchange.place(), exchange.peers());
    let Work { from, into } = work;
    let own_start = if exchange.request.call.op.splits() { rank * from.length } else { 0 };
    let offers = offer(&mut exchange, Remote::of(from.data))?;
    into.keep(from, rank, 0..from.length);
    let copied = peers.try_for_each(|peer| {
        let block = &mut into.data[peer * from.length..][..from.length];
        offer_of::<Remote>(&offers, peer).read(own_start, block)
    });
    finish(exchange, copied)
}

fn offer<'a>(exchange: &'a mut Exchange<'_>, own: impl Pod) -> Result<Round<'a>> {
    exchange.round(size_of_val(&own), |slot| slot.copy_from_slice(bytemuck::bytes_of(&own)))
}

fn offer_of<T: Pod>(offers: &Round<'_>, peer: usize) -> T {
    bytemuck::pod_read_unaligned(offers.of(peer))
}

/// Needed even after a failure, since peers may still be using this rank's buffer. They learn of it here.
fn finish(mut exchange: Exchange<'_>, copied: io::Result<()>) -> Result<()> {
    const FAULT: &str = "could not reach another rank's buffer";
    let (rank, _) = exchange.place();
    let failed_peer = exchange.first_against(copied.is_ok())?;
    match (copied, failed_peer) {
        (Err(error), _) => {
            Err(Error::Unavailable(format!("{} {FAULT}: {error}. {REMEDY}", exchange.name(rank))))
        }
        (Ok(()), Some(peer)) => Err(Error::Unavailable(format!("{} {FAULT}", exchange.name(peer)))),
        (Ok(()), None) => Ok(()),
    }
}
