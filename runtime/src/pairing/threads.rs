//! Notices threads that take their turns on a communicator in one order here and in another on a peer.
//!
//! Ranks need not use threads of the same names: one may communicate from a worker, and the others from
//! their main threads. But when this rank's thread A meets a peer's B, and this rank's B meets the
//! peer's A, the two have raced, and each has got the other's partner.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::error::{Error, Result};
use crate::intern::hash;

/// Threads that raced meet again soon, so only the latest are remembered.
const REMEMBERED: usize = 64;
/// A program may use a new thread or a new tag for each of a million steps.
const MOST_KEPT: usize = 4096;

static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());

/// The host's thread that asked for a call, as a hash of its name. The default is the main one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thread(pub u32);

/// The unlike threads that have met on one communicator. Calls can only overtake one another within a
/// lane, which stands for a peer, and for messages also for a tag.
#[derive(Default)]
pub struct Crossings(BTreeMap<u64, VecDeque<Meeting>>);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Meeting {
    own: Thread,
    theirs: Thread,
}

impl Thread {
    pub const BITS: u32 = 24;

    pub fn named(name: &str) -> Self {
        let number = (hash(name.as_bytes()) >> (u64::BITS - Self::BITS)) as u32;
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        if names.len() > MOST_KEPT {
            names.clear();
        }
        names.insert(number, name.into());
        Self(number)
    }
}

impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.lock().unwrap_or_else(PoisonError::into_inner).get(&self.0) {
            _ if *self == Self::default() => write!(f, "the main thread"),
            Some(name) => write!(f, "thread '{name}'"),
            None => write!(f, "another thread"),
        }
    }
}

impl Crossings {
    /// Records that a call of this rank's thread `own` met one of a peer's thread `theirs`.
    #[inline]
    pub fn meet(&mut self, lane: u64, own: Thread, theirs: Thread) -> Result<()> {
        if own == theirs { Ok(()) } else { self.meet_unlike(lane, own, theirs) }
    }

    #[cold]
    fn meet_unlike(&mut self, lane: u64, own: Thread, theirs: Thread) -> Result<()> {
        if self.0.len() > MOST_KEPT {
            self.0.clear();
        }
        let earlier = self.0.entry(lane).or_default();
        let was_theirs = earlier.iter().any(|meeting| meeting.theirs == own);
        let was_own = earlier.iter().any(|meeting| meeting.own == theirs);
        if was_theirs && was_own {
            return Err(Error::Mismatch(format!(
                "threads took their turns in different orders on the ranks, so calls were combined that do \
                 not belong together: here it is the turn of {own}, but on a peer that of {theirs}. Give \
                 each thread a communicator of its own, or make all calls from one thread"
            )));
        }
        if !earlier.contains(&Meeting { own, theirs }) {
            earlier.push_front(Meeting { own, theirs });
            earlier.truncate(REMEMBERED);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index of the call that is refused, given a letter for each call's thread on two ranks.
    fn refused(own: &str, theirs: &str) -> Option<usize> {
        let mut crossings = Crossings::default();
        let thread = |letter: char| Thread::named(&letter.to_string());
        let mut calls = own.chars().zip(theirs.chars());
        calls.position(|(own, theirs)| crossings.meet(0, thread(own), thread(theirs)).is_err())
    }

    #[test]
    fn threads_that_overtake_one_another_are_refused() {
        assert_eq!(refused("ab", "ba"), Some(1));
        assert_eq!(refused("mmaabb", "mmbbaa"), Some(4));
        assert_eq!(refused("abc", "bca"), Some(2));
    }

    #[test]
    fn ranks_may_use_different_threads() {
        assert_eq!(refused("abab", "abab"), None);
        assert_eq!(refused("mwmw", "mmmm"), None);
        assert_eq!(refused("mmmm", "mwmw"), None);
        assert_eq!(refused("bcde", "abcd"), None);
        assert_eq!(refused("abcd", "bcde"), None);
    }
}
