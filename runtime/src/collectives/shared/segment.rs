//! The shared memory, and rounds on it by the rules in [`super::protocol`].

use std::cell::UnsafeCell;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use super::protocol::{self, Flags};
use super::wait::Waiter;
use crate::collectives::select::UNCACHED;
use crate::collectives::{Request, parts, text};
use crate::error::{Error, Result};
use crate::memory::{LINE, prefetch_to_write};
use crate::pairing::{Crossings, Description, Stamp, Thread};

/// The most bytes that one round carries for a rank.
pub const CAPACITY: usize = 256 << 10;

/// What fits in the flag's own cache line, and so arrives with it.
const INLINE: usize = 48;

/// One rank's part of the shared memory. All zeros is its first state.
#[repr(C)]
pub struct Area {
    slots: [Slot; 2],
    farewell: Line<Farewell>,
}

/// Written once, when a rank will make no further call.
#[repr(C)]
struct Farewell {
    /// Its store releases the reason.
    has_left: AtomicBool,
    reason: UnsafeCell<[u8; text::LENGTH]>,
}

/// Processors fetch cache lines in pairs.
#[repr(C, align(128))]
struct Line<T>(T);

#[repr(C)]
struct Slot {
    flags: Flags,
    inline: UnsafeCell<[u8; INLINE]>,
    payload: Line<UnsafeCell<[u8; CAPACITY]>>,
}

// SAFETY: the protocol keeps a write to a cell apart from every read of it.
unsafe impl Sync for Area {}

pub struct Segment {
    areas: Vec<&'static Area>,
    /// This rank's place among those of the node, and the communicator's rank for each of them.
    rank: usize,
    members: Vec<usize>,
    pub(super) can_copy_once: bool,
    round: u64,
    waiter: Waiter,
    crossings: Crossings,
}

/// The rounds of one collective.
pub struct Exchange<'a> {
    segment: &'a mut Segment,
    pub request: &'a Request<'a>,
    stamp: Stamp,
}

/// What every rank published in a round.
pub struct Round<'a> {
    segment: &'a Segment,
    length: usize,
}

impl Segment {
    /// # Safety
    /// Every rank must pass the same zeroed areas, in rank order, and use them through this type alone.
    pub unsafe fn new(
        areas: Vec<&'static Area>,
        rank: usize,
        members: Vec<usize>,
        waiter: Waiter,
    ) -> Self {
        Self {
            areas,
            rank,
            members,
            can_copy_once: false,
            round: 0,
            waiter,
            crossings: Crossings::default(),
        }
    }

    pub fn size(&self) -> usize {
        self.areas.len()
    }

    /// Whether every rank may read and write the others' own memory.
    pub fn can_copy_once(&self) -> bool {
        self.can_copy_once
    }

    /// Whether the ranks outnumber the cores that they may run on.
    pub fn is_crowded(&self) -> bool {
        self.waiter.is_crowded
    }

    #[inline]
    pub fn begin<'a>(&'a mut self, request: &'a Request<'a>, thread: Thread) -> Exchange<'a> {
        Exchange { stamp: Stamp::new(request.signature(), thread), segment: self, request }
    }

    /// Tells the peers why. The first of them to fail may end the job before this rank can print that.
    pub fn leave(&mut self, reason: &dyn Display) {
        let farewell = &self.areas[self.rank].farewell.0;
        if !farewell.has_left.load(Ordering::Relaxed) {
            // SAFETY: no peer reads the reason before the flag is set.
            text::write(reason, unsafe { &mut *farewell.reason.get() });
            farewell.has_left.store(true, Ordering::Release);
        }
    }

    #[inline]
    fn slot(&self, rank: usize) -> &'static Slot {
        &self.areas[rank].slots[protocol::slot(self.round)]
    }

    /// Where a rank puts `length` bytes in this round.
    #[inline]
    fn bytes(&self, rank: usize, length: usize) -> *mut [u8] {
        assert!(length <= CAPACITY);
        let start = match (length, protocol::payload(rank, self.size(), self.round)) {
            (..=INLINE, _) => self.slot(rank).inline.get().cast(),
            (_, (area, slot)) => self.areas[area].slots[slot].payload.0.get().cast(),
        };
        std::ptr::slice_from_raw_parts_mut(start, length)
    }

    /// Runs a round, and gives the first rank that makes another call.
    #[inline]
    fn round(
        &mut self,
        request: &Request<'_>,
        stamp: Stamp,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Option<usize>> {
        self.round += 1;
        let own = self.slot(self.rank);
        // SAFETY: every rank has published the round before, so no other still reads these bytes. If
        // that round had failed, the session would have refused this call.
        fill(unsafe { &mut *self.bytes(self.rank, length) });
        own.flags.publish(self.round, stamp.0);

        let mut dissenter = None;
        let rank = self.rank;
        for peer in (0..self.size()).filter(|&peer| peer != rank) {
            let slot = self.slot(peer);
            let has_published = || slot.flags.has_published(self.round);
            let farewell = &self.areas[peer].farewell.0;
            if !self.waiter.until(has_published, || farewell.has_left.load(Ordering::Acquire))? {
                // SAFETY: the peer has left, so it has written its reason for good.
                let reason = text::read(unsafe { &*farewell.reason.get() });
                return Err(Error::Abandoned { peer: request.name(self.members[peer]), reason });
            }
            let theirs = Stamp(slot.flags.signature());
            if theirs == stamp && !stamp.thread().is_numbered() {
                continue;
            }
            if theirs.is_same_call(stamp) {
                self.crossings.meet(peer as u64, stamp.thread(), theirs.thread())?;
            } else {
                dissenter = dissenter.or(Some(peer));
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
            std::ptr::from_ref(&self.areas[self.rank].slots[protocol::slot(self.round + 1)]).cast(),
        );
        Ok(dissenter)
    }
}

impl Exchange<'_> {
    /// The caller's rank, and the number of ranks.
    pub fn place(&self) -> (usize, usize) {
        (self.segment.rank, self.segment.size())
    }

    /// The best length of a round. Short ones stay in the cache, but with more ranks than cores each
    /// costs a task switch, and where the ranks' work differs each makes one wait for the other.
    pub fn step(&self) -> usize {
        let is_long_one_way = || {
            self.request.call.op.has_root()
                && self.request.shape.is_some_and(|shape| shape.bytes() >= UNCACHED)
        };
        if self.segment.is_crowded() || is_long_one_way() { CAPACITY } else { 64 << 10 }
    }

    /// Has `fill` write this rank's `length` bytes, and waits for everyone's. All pass the same length.
    #[inline]
    pub fn round(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> Result<Round<'_>> {
        match self.segment.round(self.request, self.stamp, length, fill)? {
            None => Ok(Round { segment: self.segment, length }),
            Some(peer) => Err(self.disagreement(peer).unwrap_or_else(|error| error)),
        }
    }

    /// A round in which this rank has nothing to publish.
    #[inline]
    pub fn listen(&mut self, length: usize) -> Result<Round<'_>> {
        // Of two ranks, the peer writes this payload next. Taking a line that this core has written is
        // much quicker for it than invalidating one that both cores hold.
        let is_traded = self.segment.size() == 2 && length > INLINE;
        self.round(length, |slot| {
            slot.iter_mut().step_by(LINE).take_while(|_| is_traded).for_each(|byte| *byte = 0)
        })
    }

    /// Every rank has seen some other call, so all of them meet in more rounds to describe theirs.
    #[cold]
    fn disagreement(&mut self, peer: usize) -> Result<Error> {
        let (rank, size) = self.place();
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
        let [rank, peer] = [rank, peer].map(|rank| self.segment.members[rank]);
        Ok(self.request.disagreement(rank, peer, &Description::from_bytes(&theirs)))
    }

    /// A round that belongs to no call.
    fn say(&mut self, bytes: &[u8]) -> Result<Round<'_>> {
        self.segment
            .round(self.request, Stamp(0), bytes.len(), |slot| slot.copy_from_slice(bytes))?;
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
