//! Bounds the memory of long messages that come before their receives.
//!
//! A rank takes such a message in whenever it waits for another, since that may be behind it. Its sender's
//! blocking call then returns, and could be made again without end. So past a limit the receiver tells the
//! sender to hold on, and the sender's calls block until it is told to go on. MPI would have blocked sooner.

use std::collections::{BTreeMap, BTreeSet};

use super::post::{HOLD_TAG, Post};
use crate::error::Result;
use crate::mpi::Comm;

/// Only longer messages count. An MPI may buffer any number of the others too.
pub const MOST_UNCOUNTED: usize = 64 << 10;
/// From one sender.
const MOST_BYTES: u64 = 32 << 20;
/// Looking for a receiver's word costs as much as sending a few KiB.
const BYTES_PER_LOOK: u64 = 4 << 20;

/// The receiver's side.
#[derive(Default)]
pub struct Backlog {
    /// By sender.
    bytes: BTreeMap<usize, u64>,
    /// What each sender has yet to be told: whether to hold on.
    news: Vec<(usize, bool)>,
}

/// The sender's side.
#[derive(Default)]
pub struct Holds {
    /// The receivers that have said to hold on.
    holders: BTreeSet<usize>,
    sent_since_look: u64,
}

impl Backlog {
    /// Adds to what a sender has waiting here, or takes from it.
    pub fn change(&mut self, from: usize, by: i64) {
        let bytes = self.bytes.entry(from).or_default();
        let was_full = *bytes > MOST_BYTES;
        *bytes = bytes.saturating_add_signed(by);
        if was_full != (*bytes > MOST_BYTES) {
            self.news.push((from, !was_full));
        }
    }

    /// To be called after any change, before this rank waits or returns.
    #[inline]
    pub fn tell_senders(&mut self, comm: &Comm, post: &mut Post) -> Result<()> {
        if self.news.is_empty() {
            return Ok(());
        }
        let tell =
            |(to, must_hold)| post.send_and_leave(comm, to, HOLD_TAG, vec![u8::from(must_hold)]);
        self.news.drain(..).try_for_each(tell)
    }
}

impl Holds {
    /// Whether a call that has sent so many counted bytes must [`Self::look`].
    #[inline]
    pub fn is_due(&mut self, sent: u64) -> bool {
        self.sent_since_look += sent;
        sent > 0 && (self.sent_since_look >= BYTES_PER_LOOK || !self.holders.is_empty())
    }

    /// Takes in what receivers have said.
    pub fn look(&mut self, comm: &Comm) -> Result<()> {
        self.sent_since_look = 0;
        while let Some((from, word)) = comm.try_receive(None, HOLD_TAG)? {
            if word == [1] {
                self.holders.insert(from);
            } else {
                self.holders.remove(&from);
            }
        }
        Ok(())
    }

    pub fn is_held_by(&self, peer: usize) -> bool {
        self.holders.contains(&peer)
    }
}
