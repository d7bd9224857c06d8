//! The collectives with a root, in one copy from buffer to buffer. Blocks must each lie in one piece.
//!
//! One round offers the buffers, and a second says that they are free again.

#![forbid(unsafe_code)]

use std::io;

use super::remote::Remote;
use super::segment::{Exchange, Round};
use crate::error::{Error, Result};
use crate::transport::blocks::Work;

/// The root would be idle, so it writes a share of each rank's copy itself.
pub fn bcast(mut exchange: Exchange<'_>, data: &mut [u8], root: usize) -> Result<()> {
    let (rank, size) = exchange.place();
    let offers = offer(&mut exchange, Remote::of(&raw mut *data))?;
    let split = data.len() - data.len() / size;
    let copied = if rank == root {
        let mut peers = (rank + 1..size).chain(0..rank);
        peers.try_for_each(|peer| offer_of(&offers, peer).write(split, &data[split..]))
    } else {
        offer_of(&offers, root).read(0, &mut data[..split])
    };
    finish(exchange, copied)
}

pub fn gather(mut exchange: Exchange<'_>, work: Work<'_>, root: usize) -> Result<()> {
    let (rank, _) = exchange.place();
    let Work { from, mut into } = work;
    let offers = offer(&mut exchange, Remote::of(&raw mut *into.data))?;
    let copied = if rank == root {
        into.keep(&from, rank, 0..from.length);
        Ok(())
    } else {
        offer_of(&offers, root).write(rank * from.length, from.data).map(|()| into.data.fill(0))
    };
    finish(exchange, copied)
}

pub fn scatter(mut exchange: Exchange<'_>, work: Work<'_>, root: usize) -> Result<()> {
    let (rank, _) = exchange.place();
    let Work { from, mut into } = work;
    let offers = offer(&mut exchange, Remote::of(from.data))?;
    let copied = if rank == root {
        into.keep(&from, rank, 0..from.length);
        Ok(())
    } else {
        offer_of(&offers, root).read(rank * from.length, into.data)
    };
    finish(exchange, copied)
}

fn offer<'a>(exchange: &'a mut Exchange<'_>, own: Remote) -> Result<Round<'a>> {
    exchange.round(size_of::<Remote>(), |slot| slot.copy_from_slice(bytemuck::bytes_of(&own)))
}

fn offer_of(offers: &Round<'_>, peer: usize) -> Remote {
    bytemuck::pod_read_unaligned(offers.of(peer))
}

/// Needed even after a failure, since peers may still be using this rank's buffer. They learn of it here.
fn finish(mut exchange: Exchange<'_>, copied: io::Result<()>) -> Result<()> {
    const FAULT: &str = "could not reach another rank's buffer";
    let (rank, size) = exchange.place();
    let round = exchange.round(1, |slot| slot[0] = copied.is_err().into())?;
    let failed_peer = (0..size).find(|&peer| peer != rank && round.of(peer) != [0]);
    match (copied, failed_peer) {
        (Err(error), _) => {
            Err(Error::Unavailable(format!("{} {FAULT}: {error}", exchange.name(rank))))
        }
        (Ok(()), Some(peer)) => Err(Error::Unavailable(format!("{} {FAULT}", exchange.name(peer)))),
        (Ok(()), None) => Ok(()),
    }
}
