//! Notices threads that take their turns on a communicator in one order here and in another on a peer.
//!
//! Ranks need not use threads of the same names: one may communicate from a worker, and the others from
//! their main threads. But when this rank's thread A meets a peer's B, and this rank's B meets the
//! peer's A, the two have raced, and each has got the other's partner. Threads that share a name have
//! raced when the older one here meets the newer one there, and the newer one the older.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Mutex;

use crate::error::{Error, Result};
use crate::hash::hash;
use crate::lock::lock;

/// Threads that raced meet again soon, so only the latest are remembered.
const REMEMBERED: usize = 64;
/// A program may use a new thread or a new tag for each of a million steps.
const MOST_KEPT: usize = 4096;
const SERIAL_BITS: u32 = 10;
/// Serial numbers go round from 1 to this.
const LAST_SERIAL: u32 = (1 << SERIAL_BITS) - 1;

static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());

/// The host's thread that asked for a call: a hash of its name, and then its serial number among the
/// threads of that name, or zero. The default is the main one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thread(pub u32);

/// The threads that have met on one communicator. Calls can only overtake one another within a sequence,
/// which stands for a peer, and for messages also for a tag.
#[derive(Default)]
pub struct Crossings(BTreeMap<u64, VecDeque<Meeting>>);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Meeting {
    own: Thread,
    theirs: Thread,
}

impl Thread {
    pub const BITS: u32 = 24;

    /// `number` rises in the order in which the threads of this name were made, or is zero.
    pub fn new(name: &str, number: u32) -> Self {
        let name_hash = (hash(name.as_bytes()) >> (u64::BITS - Self::BITS + SERIAL_BITS)) as u32;
        let (serial, shown) = match number {
            0 => (0, format!("'{name}'")),
            _ => ((number - 1) % LAST_SERIAL + 1, format!("'{name}' number {number}")),
        };
        let thread = Self(name_hash << SERIAL_BITS | serial);
        let mut names = lock(&NAMES);
        if names.len() > MOST_KEPT {
            names.clear();
        }
        names.insert(thread.0, shown);
        thread
    }

    /// Whether other threads may share its name.
    #[inline]
    pub fn is_numbered(self) -> bool {
        self.serial() != 0
    }

    fn name(self) -> u32 {
        self.0 >> SERIAL_BITS
    }

    #[inline]
    fn serial(self) -> u32 {
        self.0 & LAST_SERIAL
    }

    fn is_older_than(self, other: Self) -> bool {
        let steps = (other.serial() + LAST_SERIAL - self.serial()) % LAST_SERIAL;
        let is_sibling = self.name() == other.name() && self.is_numbered() && other.is_numbered();
        is_sibling && (1..LAST_SERIAL / 4).contains(&steps)
    }
}

impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match lock(&NAMES).get(&self.0) {
            _ if *self == Self::default() => write!(f, "the main thread"),
            Some(name) => write!(f, "thread {name}"),
            None => write!(f, "another thread"),
        }
    }
}

impl Crossings {
    /// Records that a call of this rank's thread `own` met one of a peer's thread `theirs`.
    #[inline]
    pub fn meet(&mut self, sequence: u64, own: Thread, theirs: Thread) -> Result<()> {
        if own == theirs && !own.is_numbered() {
            return Ok(());
        }
        self.record(sequence, Meeting { own, theirs })
    }

    #[cold]
    fn record(&mut self, sequence: u64, meeting: Meeting) -> Result<()> {
        if self.0.len() > MOST_KEPT {
            self.0.clear();
        }
        let earlier = self.0.entry(sequence).or_default();
        if earlier.front() == Some(&meeting) {
            return Ok(());
        }
        if meeting.swaps_names(earlier) || earlier.iter().any(|&other| meeting.swaps_ages(other)) {
            let Meeting { own, theirs } = meeting;
            return Err(Error::Mismatch(format!(
                "threads took their turns in different orders on the ranks, so calls were combined that do \
                 not belong together: here it is the turn of {own}, but on a peer that of {theirs}. Give \
                 each thread a communicator of its own, or make all calls from one thread"
            )));
        }
        earlier.retain(|&other| other != meeting);
        earlier.push_front(meeting);
        earlier.truncate(REMEMBERED);
        Ok(())
    }
}

impl Meeting {
    fn is_unlike(self) -> bool {
        self.own.name() != self.theirs.name()
    }

    fn swaps_names(self, earlier: &VecDeque<Self>) -> bool {
        let unlike = || earlier.iter().filter(|other| other.is_unlike());
        self.is_unlike()
            && unlike().any(|other| other.theirs.name() == self.own.name())
            && unlike().any(|other| other.own.name() == self.theirs.name())
    }

    fn swaps_ages(self, other: Self) -> bool {
        let crosses =
            |a: Self, b: Self| a.own.is_older_than(b.own) && b.theirs.is_older_than(a.theirs);
        crosses(self, other) || crosses(other, self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index of the call that is refused, given each call's thread on two ranks: a letter for
    /// a name, or a digit for the number of a thread that shares its name.
    fn refused(own: &str, theirs: &str) -> Option<usize> {
        let mut crossings = Crossings::default();
        let thread = |symbol: char| match symbol.to_digit(10) {
            Some(number) => Thread::new("worker", number),
            None => Thread::new(&symbol.to_string(), 0),
        };
        let mut calls = own.chars().zip(theirs.chars());
        calls.position(|(own, theirs)| crossings.meet(0, thread(own), thread(theirs)).is_err())
    }

    #[test]
    fn threads_that_overtake_one_another_are_refused() {
        assert_eq!(refused("ab", "ba"), Some(1));
        assert_eq!(refused("mmaabb", "mmbbaa"), Some(4));
        assert_eq!(refused("abc", "bca"), Some(2));
        assert_eq!(refused("12", "21"), Some(1));
        assert_eq!(refused("12", "32"), Some(1));
        assert_eq!(refused("21", "78"), Some(1));
    }

    #[test]
    fn ranks_may_use_different_threads() {
        assert_eq!(refused("abab", "abab"), None);
        assert_eq!(refused("mwmw", "mmmm"), None);
        assert_eq!(refused("mmmm", "mwmw"), None);
        assert_eq!(refused("bcde", "abcd"), None);
        assert_eq!(refused("abcd", "bcde"), None);
        assert_eq!(refused("123123", "234234"), None);
        assert_eq!(refused("1212", "3333"), None);
    }
}
