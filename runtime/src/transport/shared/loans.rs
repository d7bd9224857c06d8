//! A message that the kernel copies once. Its receiver reads it, and an idle sender writes half of it at the same time.

use std::cell::UnsafeCell;
use std::io;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use super::remote::Remote;
use crate::memory::LINE;

/// What the parcel of a loan holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Terms {
    pub message: Remote,
    /// 1 if the sender would write a share, and else 0.
    pub offers_help: u64,
}

/// Where a lane's receiver asks for that help.
#[repr(C)]
pub(super) struct Invitation {
    pub loan: AtomicU64,
    /// The sender's share of the receiver's buffer.
    pub share: UnsafeCell<Remote>,
}

/// A loan as its receiver sees it. The sender waits until the receiver has finished with it.
pub struct Loan<'a> {
    pub(super) terms: Terms,
    pub(super) invite: &'a dyn Fn(Remote),
}

/// The part of a loan that its sender has been invited to write. The next parcel is the sender's answer.
#[derive(Clone, Copy)]
pub struct Share(Remote);

/// The sender's answers.
const WRITTEN: u8 = 1;
const REFUSED: u8 = 0;

/// Where the sender's share of a message begins.
fn middle(length: usize) -> usize {
    length / 2 / LINE * LINE
}

impl Loan<'_> {
    /// Reads it all.
    pub fn read(self, into: &mut [u8]) -> io::Result<()> {
        self.terms.message.read(0, into)
    }

    pub fn offers_help(&self) -> bool {
        self.terms.offers_help != 0
    }

    /// Invites the sender to write its share, and reads the rest. Even after an error, nothing else may use
    /// `into` until the sender has answered.
    pub fn read_with_help(self, into: &mut [u8]) -> io::Result<Share> {
        let (own, theirs) = into.split_at_mut(middle(into.len()));
        (self.invite)(Remote::of(&raw mut *theirs));
        self.terms.message.read(0, own)?;
        Ok(Share(self.terms.message))
    }
}

impl Share {
    /// Reads it after all, if the system did not let the sender write it.
    pub fn complete(self, answer: &[u8], into: &mut [u8]) -> io::Result<()> {
        if answer == [WRITTEN] {
            return Ok(());
        }
        let start = middle(into.len());
        self.0.read(start, &mut into[start..])
    }
}

/// The sender's side. Gives its answer.
pub(super) fn write_share(message: &[u8], share: Remote) -> u8 {
    match share.write(0, &message[middle(message.len())..]) {
        Ok(()) => WRITTEN,
        Err(_) => REFUSED,
    }
}
