//! Rounds on the shared memory, by the rules in [`super::protocol`].

use std::sync::atomic::Ordering;

use super::protocol;
use super::region::{Area, CAPACITY, INLINE, Region, Slot};
use super::wait::Waiter;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::memory::{LINE, Writes, give_up_lines, pause_before_first_look, prefetch_to_write};
use crate::pairing::{Crossings, Description, Stamp, Thread};
use crate::text;
use crate::transport::blocks::parts;
use crate::transport::request::Request;
use crate::transport::route::OnNode;

/// Data this long has left its core's cache before it is sent.
const UNCACHED: usize = 4 << 20;

pub struct Segment {
    region: Region,
    /// This rank's place among those of the node, and what messages call each of them.
    rank: usize,
    names: Vec<String>,
    round: u64,
    waiter: Waiter,
    crossings: Crossings,
}

/// The rounds of one collective.
pub struct Exchange<'a> {
    segment: &'a mut Segment,
    pub request: &'a Request<'a>,
    purpose: Purpose,
    stamp: Stamp,
}

/// What a call's rounds are for. Each has a stamp of its own, so no rank takes a vote for data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The call, by its request's route.
    Call,
    /// The call, by an algorithm that a trial has put in that route's place.
    Rival(OnNode),
    /// A question of a trial.
    Vote,
}

/// What every rank published in a round.
pub struct Round<'a> {
    segment: &'a Segment,
    length: usize,
}

impl Segment {
    /// # Safety
    /// The region must be new, and `rank` the caller's own place in it.
    pub unsafe fn new(region: Region, rank: usize, names: Vec<String>, waiter: Waiter) -> Self {
        Self { region, rank, names, round: 0, waiter, crossings: Crossings::default() }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.names.len()
    }

    /// Whether the ranks outnumber the cores that they may run on.
    pub fn is_crowded(&self) -> bool {
        self.waiter.is_crowded
    }

    #[inline]
    pub fn begin<'a>(&'a mut self, request: &'a Request<'a>, thread: Thread) -> Exchange<'a> {
        self.begin_for(Purpose::Call, request, thread)
    }

    #[inline(always)]
    pub fn begin_for<'a>(
        &'a mut self,
        purpose: Purpose,
        request: &'a Request<'a>,
        thread: Thread,
    ) -> Exchange<'a> {
        let stamp = Stamp::new(purpose.signature_of(request), thread);
        Exchange { segment: self, request, purpose, stamp }
    }

    /// Tells the peers why. The first of them to fail may end the job before this rank can print that.
    pub fn leave(&mut self, reason: &str) {
        let farewell = &self.area(self.rank).farewell.0;
        if !farewell.has_left.load(Ordering::Relaxed) {
            // SAFETY: no peer reads the reason before the flag is set.
            text::write(&reason, unsafe { &mut *farewell.reason.get() });
            farewell.has_left.store(true, Ordering::Release);
        }
    }

    #[inline]
    fn area(&self, rank: usize) -> &Area {
        &self.region.areas()[rank]
    }

    #[inline]
    fn slot(&self, rank: usize) -> &Slot {
        &self.area(rank).slots[protocol::slot(self.round)]
    }

    /// Where a rank puts `length` bytes in this round.
    #[inline]
    fn bytes(&self, rank: usize, length: usize) -> *mut [u8] {
        assert!(length <= CAPACITY);
        let start = match (length, protocol::payload(rank, self.size(), self.round)) {
            (..=INLINE, _) => self.slot(rank).inline.get().cast(),
            (_, (area, slot)) => self.area(area).slots[slot].payload.0.get().cast(),
        };
        std::ptr::slice_from_raw_parts_mut(start, length)
    }

    /// Runs a round, and tells whether all ranks make the same call.
    #[inline]
    fn round(&mut self, stamp: Stamp, length: usize, fill: impl FnOnce(&mut [u8])) -> Result<bool> {
        self.round += 1;
        let own = self.slot(self.rank);
        // SAFETY: every rank has published the round before, so no other still reads these bytes. If
        // that round had failed, the session would have refused this call.
        fill(unsafe { &mut *self.bytes(self.rank, length) });
        own.flags.publish(self.round, stamp.0);
        pause_before_first_look();

        let mut all_agree = true;
        let rank = self.rank;
        for peer in (0..self.size()).filter(|&peer| peer != rank) {
            let slot = self.slot(peer);
            let has_published = || slot.flags.has_published(self.round);
            let farewell = &self.area(peer).farewell.0;
            if !self.waiter.until(has_published, || farewell.has_left.load(Ordering::Acquire))? {
                // SAFETY: the peer has left, so it has written its reason for good.
                let reason = text::read(unsafe { &*farewell.reason.get() });
                return Err(Error::Abandoned { peer: self.names[peer].clone(), reason });
            }
            let theirs = Stamp(slot.flags.signature());
            if theirs == stamp && !stamp.thread().is_numbered() {
                continue;
            }
            if theirs.is_same_call(stamp) {
                self.crossings.meet(peer as u64, stamp.thread(), theirs.thread())?;
            } else {
                all_agree = false;
            }
        }
        // What this rank writes next is its own again. Taking those lines now hides half of a hand-over.
        if self.size() == 2 && length > INLINE {
            let theirs = self.bytes(1 - self.rank, length).cast::<u8>();
            (0..length.min(32 * LINE))
                .step_by(LINE)
                .for_each(|at| prefetch_to_write(theirs.wrapping_add(at)));
        }
        prefetch_to_write(
            std::ptr::from_ref(&self.area(self.rank).slots[protocol::slot(self.round + 1)]).cast(),
        );
        Ok(all_agree)
    }
}

impl Purpose {
    #[inline(always)]
    fn signature_of(self, request: &Request<'_>) -> u64 {
        match self {
            Self::Call => request.signature(),
            Self::Vote => mix(request.signature(), 1),
            Self::Rival(algorithm) => mix(request.signature(), 2 + algorithm as u64),
        }
    }
}

impl Exchange<'_> {
    /// The caller's rank, and the number of ranks.
    pub fn place(&self) -> (usize, usize) {
        (self.segment.rank, self.segment.size())
    }

    /// The other ranks. Each caller begins with the one after its own, which spreads the load.
    pub fn peers(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let (rank, size) = self.place();
        (rank + 1..size).chain(0..rank)
    }

    /// What messages call a rank.
    pub fn name(&self, rank: usize) -> &str {
        &self.segment.names[rank]
    }

    /// How a rank is to fill its slot.
    #[inline]
    pub fn writes(&self) -> Writes {
        if self.purpose == Purpose::Rival(OnNode::PastCache) {
            Writes::PastCache
        } else {
            Writes::ToCache
        }
    }

    /// The best length of a round. Short ones stay in the cache, but with more ranks than cores each
    /// costs a task switch, and where the ranks' work differs each makes one wait for the other.
    pub fn step(&self) -> usize {
        let is_long_one_way = || {
            self.request.call.op.has_root()
                && self.request.shape.is_some_and(|shape| shape.bytes() >= UNCACHED)
        };
        let is_cached = self.writes() == Writes::ToCache;
        if is_cached && !self.segment.is_crowded() && !is_long_one_way() {
            64 << 10
        } else {
            CAPACITY
        }
    }

    /// Has `fill` write this rank's `length` bytes, and waits for everyone's. All pass the same length.
    #[inline]
    pub fn round(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> Result<Round<'_>> {
        match self.segment.round(self.stamp, length, fill)? {
            true => Ok(Round { segment: self.segment, length }),
            false => Err(self.disagreement().unwrap_or_else(|error| error)),
        }
    }

    /// A round with no data, which only compares the ranks' calls.
    #[inline]
    pub fn meet(&mut self) -> Result<()> {
        self.round(0, |_| {}).map(drop)
    }

    /// A round in which each rank says yes or no. Gives the first rank that said no.
    pub fn first_against(&mut self, is_for: bool) -> Result<Option<usize>> {
        let (rank, size) = self.place();
        let round = self.round(1, |slot| slot[0] = is_for.into())?;
        let is_against =
            |&voter: &usize| if voter == rank { !is_for } else { round.of(voter) == [0] };
        Ok((0..size).find(is_against))
    }

    /// A round in which this rank has nothing to publish.
    #[inline]
    pub fn listen(&mut self, length: usize) -> Result<Round<'_>> {
        // Of two ranks, the peer takes this payload's lines into its cache next.
        let is_traded =
            self.segment.size() == 2 && length > INLINE && self.writes() == Writes::ToCache;
        self.round(length, |slot| {
            if is_traded {
                give_up_lines(slot);
            }
        })
    }

    /// Every rank has seen some other call, so all of them meet in more rounds to describe theirs, unless
    /// the calls differ only in a trial's rival.
    #[cold]
    fn disagreement(&mut self) -> Result<Error> {
        let (rank, size) = self.place();
        let without_rival = match self.purpose {
            Purpose::Call | Purpose::Rival(_) => Purpose::Call,
            Purpose::Vote => Purpose::Vote,
        };
        let signature = without_rival.signature_of(self.request).to_ne_bytes();
        let round = self.say(&signature)?;
        let Some(peer) = (0..size).find(|&peer| peer != rank && round.of(peer) != signature) else {
            return Ok(Error::RivalRefused);
        };
        let mut own = self.request.describe().to_bytes();
        let round = self.say(&own.len().to_ne_bytes())?;
        let length_of = |other| match other == rank {
            true => own.len(),
            false => bytemuck::pod_read_unaligned(round.of(other)),
        };
        let longest = (0..size).map(length_of).max().unwrap_or(0);
        // JSON may end in spaces.
        own.resize(longest, b' ');
        let mut theirs = Vec::new();
        for part in parts(longest, CAPACITY) {
            theirs.extend(self.say(&own[part])?.of(peer));
        }
        let theirs = Description::from_bytes(&theirs);
        Ok(self.request.describe().disagreement(&self.name(rank), &self.name(peer), &theirs))
    }

    /// A round that belongs to no call.
    fn say(&mut self, bytes: &[u8]) -> Result<Round<'_>> {
        self.segment.round(Stamp(0), bytes.len(), |slot| slot.copy_from_slice(bytes))?;
        Ok(Round { segment: self.segment, length: bytes.len() })
    }
}

impl Round<'_> {
    /// The bytes that a peer published, or with more than two ranks, that any rank did.
    #[inline]
    pub fn of(&self, rank: usize) -> &[u8] {
        // Of two ranks, the peer may already be writing over this rank's own payload.
        assert!(rank != self.segment.rank || self.segment.size() > 2);
        // SAFETY: the rank has published this round. No peer writes these bytes again until this rank
        // has published the next, which the borrow of the segment rules out for now.
        unsafe { &*self.segment.bytes(rank, self.length) }
    }
}
