//! Shared memory and MPI, as one ordered stream of parcels to and from each peer.
//!
//! A stream starts in MPI. A parcel with no envelope says that the next one comes the other way.

use super::envelope::{Envelope, Label};
use super::parcel;
use super::post::{PARCEL_TAG, Post};
use crate::error::Result;
use crate::mpi::Comm;
use crate::transport::shared::{Link, Links, Waiter};

/// MPI's part of a stream ends with this.
const INTO_LANE: [u8; 1] = [0];

/// What a parcel travels through.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Carrier {
    Memory,
    Mpi,
}

pub struct Carriers {
    pub(super) waiter: Waiter,
    pub(super) streams: Streams,
}

pub struct Streams {
    /// `None` if the rank shares memory with no other.
    pub links: Option<Links>,
    pub post: Post,
    /// The last parcel that MPI brought.
    buffer: Vec<u8>,
    /// Where a receive from any source looks first, so that no sender starves.
    turn: usize,
    slowest: Carrier,
}

impl Carriers {
    pub fn new(comm: Comm, links: Option<Links>) -> Self {
        let waiter = Waiter { is_crowded: comm.is_crowded, comm };
        let (post, slowest) = (Post::default(), Carrier::Memory);
        Self { waiter, streams: Streams { links, post, buffer: Vec::new(), turn: 0, slowest } }
    }

    pub(super) fn comm(&self) -> &Comm {
        &self.waiter.comm
    }

    /// Sends one of the runtime's own envelopes, behind all earlier messages and without waiting.
    pub(super) fn send_note(&mut self, to: usize, envelope: Envelope, label: Label) -> Result<()> {
        self.streams.leave_lane(to);
        let note = parcel::note(envelope, label);
        self.streams.post.send_and_leave(&self.waiter.comm, to, PARCEL_TAG, note)
    }
}

impl Streams {
    #[inline]
    pub fn link(&mut self, peer: usize) -> Option<Link<'_>> {
        self.links.as_mut()?.with(peer)
    }

    /// Has the next parcels to a peer go through its lane, if they can. Gives its link if they do.
    #[inline]
    pub fn enter_lane(&mut self, comm: &Comm, to: usize) -> Result<Option<Link<'_>>> {
        let Some(links) = &mut self.links else { return Ok(None) };
        if links.with(to).is_some_and(|link| !link.is_sending()) && links.try_to_enter_lane(to) {
            self.post.send(comm, to, INTO_LANE.into())?;
        }
        Ok(links.with(to).filter(Link::is_sending))
    }

    /// Sends a parcel of the call in progress through MPI.
    pub fn send_by_mpi(&mut self, comm: &Comm, to: usize, parcel: Vec<u8>) -> Result<()> {
        self.leave_lane(to);
        self.slowest = Carrier::Mpi;
        self.post.send(comm, to, parcel)
    }

    /// MPI, if it has carried any message since this was last asked.
    #[inline]
    pub fn take_slowest(&mut self) -> Carrier {
        std::mem::replace(&mut self.slowest, Carrier::Memory)
    }

    fn leave_lane(&mut self, to: usize) {
        if let Some(mut link) = self.link(to) {
            link.leave_lane();
        }
    }

    /// Shows `read` the next parcel from a peer or from any, with its sender. Gives false if none has come.
    #[inline]
    pub fn receive(
        &mut self,
        comm: &Comm,
        from: Option<usize>,
        mut read: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<bool> {
        let Some(from) = from else { return self.receive_from_any(comm, &mut read) };
        match self.link(from).filter(Link::is_listening) {
            Some(mut link) => {
                let outcome = link.receive(|parcel| read(from, parcel));
                outcome.transpose().map(|found| found.is_some())
            }
            None => self.receive_by_mpi(comm, Some(from), &mut read),
        }
    }

    /// Each lane has a turn, and then MPI.
    fn receive_from_any(&mut self, comm: &Comm, read: Reader<'_>) -> Result<bool> {
        let lanes = self.links.as_ref().map_or(0, |links| links.members().len());
        for _ in 0..=lanes {
            self.turn = (self.turn + 1) % (lanes + 1);
            let has_read = match &mut self.links {
                Some(links) if self.turn < lanes => {
                    let from = links.members()[self.turn];
                    let link = links.with(from);
                    let outcome =
                        link.and_then(|mut link| link.receive(|parcel| read(from, parcel)));
                    outcome.transpose()?.is_some()
                }
                _ => self.receive_by_mpi(comm, None, read)?,
            };
            if has_read {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn receive_by_mpi(
        &mut self,
        comm: &Comm,
        from: Option<usize>,
        read: Reader<'_>,
    ) -> Result<bool> {
        let Some((from, length)) = comm.probe(from, PARCEL_TAG)? else { return Ok(false) };
        // Older parcels are still in its lane.
        if self.link(from).is_some_and(|link| link.is_listening()) {
            return Ok(false);
        }
        self.buffer.resize(length, 0);
        comm.receive(from, PARCEL_TAG, (&mut self.buffer[..]).into())?;
        match self.link(from) {
            Some(mut link) if length == INTO_LANE.len() => link.listen(),
            _ => {
                self.slowest = Carrier::Mpi;
                read(from, &self.buffer)?;
            }
        }
        Ok(true)
    }
}

type Reader<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;
