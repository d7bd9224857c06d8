//! How a call sends its long letters through a lane. A receiver takes them in any manner.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::time::Instant;

use super::parcel::Letter;
use super::wanted::Wanted;
use crate::comm::trials::Trials;
use crate::hash::{hash, mix};
use crate::memory::{Filling, Writes};

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// `None` for the usual way.
    rival: Option<Rival>,
    /// Whether it offers to write half of what it lends.
    pub offers_help: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rival {
    /// What is usually lent is copied twice, and the other way round.
    Opposite,
    /// It is copied twice, and the first copy bypasses the cache.
    PastCache,
}

impl Manner {
    /// Each sender holds its own trials.
    #[inline(never)]
    pub fn of(
        site: &str,
        letters: &[Letter<'_>],
        wanted: &[Wanted<'_>],
        trials: &mut Trials,
    ) -> Self {
        let add =
            |kind, letter: &Letter<'_>| mix(mix(kind, letter.to as u64), letter.envelope.bytes);
        let kind = letters.iter().fold(hash(site.as_bytes()), add);
        // Where data goes both ways, each rank writes lines that are already in its cache.
        let rivals: &[_] = if wanted.is_empty() {
            &[Rival::Opposite, Rival::PastCache]
        } else {
            &[Rival::Opposite]
        };
        let Ok(rival) = trials.rival_for(kind, rivals, Instant::now, Ok::<_, Infallible>);
        Self { rival, offers_help: has_one_peer(letters, wanted) }
    }

    pub fn lends(self, bytes: usize) -> bool {
        match self.rival {
            None => is_usually_lent(bytes),
            Some(Rival::Opposite) => !is_usually_lent(bytes),
            Some(Rival::PastCache) => false,
        }
    }

    #[inline]
    pub fn writes(self) -> Writes {
        if self.rival == Some(Rival::PastCache) { Writes::PastCache } else { Writes::ToCache }
    }
}

/// Usually the kernel copies a message of middling length once, and others are copied twice, through the lane's blocks.
///
/// A shorter one would stay in the receiver's cache, and the sender's next write to it would have to take each
/// line back from there. A longer one's second copy bypasses the cache, which the kernel's does not.
/// Unlike a collective's, this rule suits AMD's processors too.
fn is_usually_lent(bytes: usize) -> bool {
    bytes >= 1 << 20 && !Filling::Usual.bypasses_cache(bytes)
}

/// Whether a call sends to one rank, and receives from no other. It is then idle while that rank only receives.
fn has_one_peer(letters: &[Letter<'_>], wanted: &[Wanted<'_>]) -> bool {
    let Some(peer) = letters.first().map(|letter| letter.to) else { return false };
    letters.iter().all(|letter| letter.to == peer)
        && wanted.iter().all(|wanted| wanted.pattern.from == Some(peer))
}
