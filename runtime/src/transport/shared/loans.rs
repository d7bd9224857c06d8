//! A message that the kernel copies once. Its receiver reads it, and an idle sender writes half of it at the same time.

#![forbid(unsafe_code)]

use std::cell::UnsafeCell;
use std::io;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use super::remote::Remote;
use crate::memory::LINE;

/// The sender's answers to an invitation.
const WRITTEN: u8 = 1;
const REFUSED: u8 = 0;

/// A loan as its receiver sees it. The sender waits until the receiver has finished with it.
pub struct Loan<'a> {
    pub(super) terms: Terms,
    pub(super) invite: &'a dyn Fn(Destination),
}

/// The second half of a loan, which its sender has been invited to write. The next parcel is the sender's answer.
#[must_use]
pub struct SecondHalf {
    message: Remote,
    start: usize,
}

/// What the parcel of a loan holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Terms {
    pub message: Remote,
    /// 1 if the sender would write the second half, and else 0.
    pub offers_help: u64,
}

/// Where a lane's receiver asks for that help.
#[repr(C)]
pub(super) struct Invitation {
    pub loan: AtomicU64,
    pub destination: UnsafeCell<Destination>,
}

/// The end of the receiver's buffer, which is for the last `length` bytes of the message.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Destination {
    bytes: Remote,
    length: usize,
}

impl Loan<'_> {
    pub fn offers_help(&self) -> bool {
        self.terms.offers_help != 0
    }

    /// Reads it all.
    pub fn read(self, into: &mut [u8]) -> io::Result<()> {
        self.terms.message.read(0, into)
    }

    /// Invites the sender to write the second half, and reads the first. Even after an error, `into` must stay
    /// allocated and unused until the sender has answered.
    pub fn read_first_half(self, into: &mut [u8]) -> io::Result<SecondHalf> {
        let (first, second) = into.split_at_mut(into.len() / 2 / LINE * LINE);
        (self.invite)(Destination { length: second.len(), bytes: Remote::of(&raw mut *second) });
        self.terms.message.read(0, first)?;
        Ok(SecondHalf { message: self.terms.message, start: first.len() })
    }
}

impl SecondHalf {
    /// Reads it after all, if the system did not let the sender write it.
    pub fn complete(self, answer: &[u8], into: &mut [u8]) -> io::Result<()> {
        if answer == [WRITTEN] {
            return Ok(());
        }
        self.message.read(self.start, &mut into[self.start..])
    }
}

impl Destination {
    /// The sender's side. Gives its answer.
    pub fn fill_from(self, message: &[u8]) -> u8 {
        match self.bytes.write(0, &message[message.len() - self.length..]) {
            Ok(()) => WRITTEN,
            Err(_) => REFUSED,
        }
    }
}
