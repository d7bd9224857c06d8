//! NCCL's communicators for messages. Each is of two ranks, so that setting it up needs no other rank.

use super::mailbox::Mailbox;
use crate::comm::device_routes::{Offer, do_without_nccl, obstacle_to_nccl};
use crate::device::Stream;
use crate::error::{Error, Result};
use crate::transport::nccl::{self, Id, Nccl};

/// Each takes some of the device's memory. A rank's messages to further peers are staged.
const MOST_PAIRS: usize = 32;

impl Mailbox {
    /// Whether messages to and from a peer may yet go by NCCL.
    pub(super) fn may_pair_with(&self, peer: usize) -> bool {
        match self.on_device.pairs.get(&peer) {
            Some(pair) => pair.is_some(),
            // Setting up waits for the device, where a reduction may wait for a rank that waits for this one.
            None => !self.requests.has_reduction_on_device(),
        }
    }

    /// Sets up the communicator with a peer, unless that has been tried. Both must call this in one rendezvous.
    pub(super) fn pair_with(&mut self, peer: usize, stream: &Stream) -> Result<()> {
        if !self.on_device.pairs.contains_key(&peer) {
            let pair = self.connect(peer, stream)?;
            self.on_device.pairs.insert(peer, pair);
        }
        Ok(())
    }

    fn connect(&mut self, peer: usize, stream: &Stream) -> Result<Option<Nccl>> {
        let own = Offer::on(self.settings, stream)?;
        let theirs = bytemuck::pod_read_unaligned(&self.swap(peer, bytemuck::bytes_of(&own))?);
        let has_room = self.on_device.pairs.values().flatten().count() < MOST_PAIRS;
        if obstacle_to_nccl(&[own, theirs], self.settings, stream.device)?.is_some()
            || !self.holds_for_both(peer, has_room)?
        {
            return Ok(None);
        }
        match self.start_nccl(peer, stream)? {
            Ok(pair) => Ok(Some(pair)),
            Err(error) => do_without_nccl(self.settings, error).map(|()| None),
        }
    }

    /// The inner result is NCCL's, which fails on both ranks or on neither.
    fn start_nccl(&mut self, peer: usize, stream: &Stream) -> Result<Result<Nccl>> {
        let elsewhere = || Error::Unavailable("NCCL did not start on another rank".into());
        let id = if self.rank < peer {
            let id = nccl::new_id();
            self.swap(peer, id.as_ref().map_or(&[], Id::as_slice))?;
            id
        } else {
            Id::try_from(self.swap(peer, &[])?).map_err(|_| elsewhere())
        };
        self.catch_up(stream)?;
        let pair = id.and_then(|id| Nccl::join(id, (usize::from(self.rank > peer), 2), stream));
        if self.holds_for_both(peer, pair.is_ok())? || pair.is_err() {
            return Ok(pair);
        }
        Ok(Err(elsewhere()))
    }

    fn holds_for_both(&mut self, peer: usize, holds: bool) -> Result<bool> {
        Ok(self.swap(peer, &[holds.into()])? == [1] && holds)
    }
}

/// A pair's place in the one order in which all ranks set their pairs up, so that none waits for another in a
/// circle. Along each axis of a grid, every second pair comes first, so that no chain of waits is long.
pub fn turn(one: usize, other: usize) -> [usize; 3] {
    let (first, distance) = (one.min(other), one.abs_diff(other));
    [distance, first / distance.max(1) % 2, first]
}
