//! The parcels that MPI carries.

use std::collections::VecDeque;
use std::time::Duration;

use super::parcel::WRAPPING;
use crate::error::Result;
use crate::mpi::{Comm, Pending};

/// A parcel with this much data still goes out at once under both families.
pub const MOST_ENCLOSED: usize = 3 << 10;

// MPI's tags: for a parcel, for data that follows one, for asking a peer to say when it leaves, and for
// telling a sender to hold on or to go on.
pub const PARCEL_TAG: i32 = 0;
pub const DATA_TAG: i32 = 1;
pub const QUESTION_TAG: i32 = 2;
pub const HOLD_TAG: i32 = 3;

/// How long a call waits for a parcel of several short messages. MPI may hold that back until the peer asks
/// for it, though it would have sent each of them at once.
const PATIENCE: Duration = Duration::from_millis(1);
/// Past this many parcels that no call waits for, calls wait for theirs however long that takes.
const MOST_LEFT: usize = 256;

/// The sends that MPI may still be working on.
#[derive(Default)]
pub struct Post {
    /// Those of the call in progress. It waits for the short ones, and for a while for the long ones.
    short: Vec<Pending<u8>>,
    long: Vec<Pending<u8>>,
    /// Those that no call waits for, from the oldest on.
    left: VecDeque<Pending<u8>>,
}

impl Post {
    pub fn send(&mut self, comm: &Comm, to: usize, parcel: Vec<u8>) -> Result<()> {
        let is_short = parcel.len() <= WRAPPING + MOST_ENCLOSED;
        let list = if is_short { &mut self.short } else { &mut self.long };
        list.push(comm.start_sending(to, PARCEL_TAG, parcel)?);
        Ok(())
    }

    /// Sends what no call waits for.
    pub fn send_and_leave(
        &mut self,
        comm: &Comm,
        to: usize,
        tag: i32,
        bytes: Vec<u8>,
    ) -> Result<()> {
        self.left.push_back(comm.start_sending(to, tag, bytes)?);
        Ok(())
    }

    /// Takes over sends that no call waits for.
    pub fn leave(&mut self, sends: Vec<Pending<u8>>) -> Result<()> {
        self.left.extend(sends);
        self.forget_finished()
    }

    /// The sends of the call in progress, for a request to finish.
    pub fn hand_over(&mut self) -> impl Iterator<Item = Pending<u8>> {
        self.short.drain(..).chain(self.long.drain(..))
    }

    /// Whether a call that has waited so long may return.
    #[inline]
    pub fn lets_go(&mut self, waited: Duration) -> Result<bool> {
        if self.short.is_empty() && self.long.is_empty() {
            return Ok(true);
        }
        if !are_done(&mut self.short)? {
            return Ok(false);
        }
        if are_done(&mut self.long)? {
            return Ok(true);
        }
        self.forget_finished()?;
        if waited > PATIENCE && self.left.len() < MOST_LEFT {
            self.left.extend(self.long.drain(..));
        }
        Ok(self.long.is_empty())
    }

    /// Whether MPI has finished with all that was left to it.
    pub fn is_idle(&mut self) -> Result<bool> {
        self.forget_finished()?;
        Ok(self.left.is_empty())
    }

    fn forget_finished(&mut self) -> Result<()> {
        while self.left.front_mut().map_or(Ok(false), Pending::is_done)? {
            self.left.pop_front();
        }
        Ok(())
    }
}

/// Forgets those that are done.
fn are_done(sends: &mut Vec<Pending<u8>>) -> Result<bool> {
    while sends.last_mut().map_or(Ok(false), Pending::is_done)? {
        sends.pop();
    }
    Ok(sends.is_empty())
}
