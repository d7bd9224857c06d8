//! The rules by which two ranks pass parcels of bytes through shared memory.
//!
//! Each rank has a lane to the other: a ring of slots that it fills in turn. A slot begins with a notice,
//! whose store releases the parcel. The receiver counts the parcels that it has taken, which frees their slots.
//!
//! A parcel lies in its slot, or in a block. A block belongs to whoever was last sent it, who writes its own
//! next parcel there. Those cache lines are already on its core, so they cross between the cores once and not
//! twice. A rank that already holds its share of the blocks gives the block back, so each has its share
//! once both lanes are empty.
//!
//! A *loan* is a parcel that lets the receiver read the sender's own memory. The sender may withdraw it until the
//! receiver has begun, and the receiver then skips it. A receiver that has begun may *invite* the sender to write part
//! of the message into the receiver's memory. The sender's next parcel then says that it has finished with that.

use std::sync::atomic::Ordering::{Acquire, Release};

use smallvec::SmallVec;

use super::protocol::Word;

/// What a notice has in place of a block's number.
const IN_SLOT: u8 = u8::MAX;
const LOAN: u8 = u8::MAX - 1;

/// The words of one lane. All start as zero.
pub trait Lane {
    const SLOTS: u64;
    /// How many blocks each rank holds at rest.
    const SHARE: usize;

    fn notice(&self, slot: usize) -> &impl Word;
    /// How many parcels the receiver has finished with.
    fn taken(&self) -> &impl Word;
    /// The receiver flips a block's bit to give it back.
    fn returned(&self) -> &impl Word;
    /// The number of the last loan that was begun or withdrawn. Whoever raises it first has decided which.
    fn settled(&self) -> &impl Word;
    /// The number of the last loan whose receiver has made an invitation. Its store releases that.
    fn invited(&self) -> &impl Word;

    /// For the receiver of the loan with this number, while it reads that.
    fn invite(&self, loan: u64) {
        self.invited().set(loan, Release);
    }
}

/// Where a parcel lies. Blocks are numbered through both lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub slot: usize,
    pub block: Option<u8>,
    pub length: usize,
    pub is_loan: bool,
}

/// What one rank knows of its own lane and of the other's.
pub struct End {
    sent: u64,
    received: u64,
    /// Its own lane's words, as it last read them.
    known_taken: u64,
    known_returned: u64,
    /// What it last wrote to the other lane's `returned`.
    returned: u64,
    /// The last is the most likely to be in its cache.
    held: SmallVec<[u8; 16]>,
}

impl End {
    /// `side` is 0 for one of the ranks, and 1 for the other.
    pub fn new<L: Lane>(side: usize) -> Self {
        let held = (side * L::SHARE..(side + 1) * L::SHARE).map(|block| block as u8).collect();
        Self { sent: 0, received: 0, known_taken: 0, known_returned: 0, returned: 0, held }
    }

    /// Whether at least so many of its own slots are free.
    #[inline]
    pub fn has_slots<L: Lane>(&mut self, own: &L, count: u64) -> bool {
        let most_in_use = L::SLOTS - count;
        if self.sent - self.known_taken > most_in_use {
            self.known_taken = own.taken().get(Acquire);
        }
        self.sent - self.known_taken <= most_in_use
    }

    #[inline]
    pub fn has_block(&mut self, own: &impl Lane) -> bool {
        if self.held.is_empty() {
            self.collect(own);
        }
        !self.held.is_empty()
    }

    #[inline]
    pub fn next_slot<L: Lane>(&self) -> usize {
        (self.sent % L::SLOTS) as usize
    }

    /// Has `fill` write a parcel, and publishes that. A slot must be free, and a block too if it is `in_block`.
    #[inline]
    pub fn send<L: Lane>(
        &mut self,
        own: &L,
        length: usize,
        in_block: bool,
        fill: impl FnOnce(Place),
    ) {
        let block = if in_block { Some(self.held.pop().expect("it holds a block")) } else { None };
        self.publish(
            own,
            Place { slot: self.next_slot::<L>(), block, length, is_loan: false },
            fill,
        );
    }

    /// The same for a loan, which lies in its slot. It is over once the lane is empty.
    pub fn lend<L: Lane>(&mut self, own: &L, length: usize, fill: impl FnOnce(Place)) {
        let place = Place { slot: self.next_slot::<L>(), block: None, length, is_loan: true };
        self.publish(own, place, fill);
    }

    /// Ends the loan that was its last parcel. Gives false if it is too late for that.
    pub fn withdraw(&mut self, own: &impl Lane) -> bool {
        own.settled().raise(self.sent) < self.sent
    }

    /// Whether there is an invitation for the loan that was its last parcel.
    pub fn is_invited(&self, own: &impl Lane) -> bool {
        own.invited().get(Acquire) == self.sent
    }

    /// The number of the other's next parcel.
    #[inline]
    pub fn next_received(&self) -> u64 {
        self.received + 1
    }

    /// Shows `read` the other's next parcel, if that has come, and then frees its place. `read` also learns
    /// whether the parcel's block goes back to the sender.
    #[inline]
    pub fn receive<L: Lane, T>(
        &mut self,
        [own, theirs]: [&L; 2],
        read: impl FnOnce(Place, bool) -> T,
    ) -> Option<T> {
        let slot = (self.received % L::SLOTS) as usize;
        let notice = theirs.notice(slot).get(Acquire);
        let number = self.next_received();
        if (notice >> 32) as u32 != number as u32 {
            return None;
        }
        let (block, is_loan) = match notice as u8 {
            IN_SLOT => (None, false),
            LOAN => (None, true),
            block => (Some(block), false),
        };
        if is_loan && theirs.settled().raise(number) >= number {
            self.free_slot(theirs);
            return None;
        }
        let goes_back = block.is_some() && self.holds_share(own);
        let length = (notice as u32 >> 8) as usize;
        let value = read(Place { slot, block, length, is_loan }, goes_back);
        match block {
            Some(block) if goes_back => {
                self.returned ^= 1 << block;
                theirs.returned().set(self.returned, Release);
            }
            Some(block) => self.held.push(block),
            None => {}
        }
        self.free_slot(theirs);
        Some(value)
    }

    #[inline]
    fn publish(&mut self, own: &impl Lane, place: Place, fill: impl FnOnce(Place)) {
        assert!(self.has_slots(own, 1) && place.length <= usize::from(u16::MAX) << 8);
        fill(place);
        self.sent += 1;
        let home = place.block.unwrap_or(if place.is_loan { LOAN } else { IN_SLOT });
        // The number tells this notice from the one that the slot had before, even once it wraps.
        let notice = self.sent << 32 | (place.length as u64) << 8 | u64::from(home);
        own.notice(place.slot).set(notice, Release);
    }

    #[inline]
    fn free_slot(&mut self, theirs: &impl Lane) {
        self.received += 1;
        theirs.taken().set(self.received, Release);
    }

    /// A rank that has never sent holds its share, so this does not touch a lane that was never used.
    #[inline]
    fn holds_share<L: Lane>(&mut self, own: &L) -> bool {
        if self.held.len() < L::SHARE {
            self.collect(own);
        }
        self.held.len() >= L::SHARE
    }

    /// Takes the blocks that the other has given back.
    #[inline]
    fn collect(&mut self, own: &impl Lane) {
        let returned = own.returned().get(Acquire);
        let mut flipped = returned ^ std::mem::replace(&mut self.known_returned, returned);
        while flipped != 0 {
            self.held.push(flipped.trailing_zeros() as u8);
            flipped &= flipped - 1;
        }
    }
}

#[cfg(test)]
mod tests;
