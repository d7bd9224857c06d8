//! The rules by which two ranks pass parcels of bytes through shared memory.
//!
//! Each rank has a lane to the other: a ring of slots that it fills in turn. A slot begins with a notice,
//! whose store releases the parcel. The receiver counts the parcels that it has taken, which frees their slots.
//!
//! A parcel lies in its slot, or in a block. A block belongs to whoever was last sent it, who writes its own
//! next parcel there. Those cache lines are already on its core, so they cross between the cores once and not
//! twice. A rank that already holds its share of the blocks gives the block back, so each has its share
//! once both lanes are empty.

use std::sync::atomic::Ordering::{Acquire, Release};

use smallvec::SmallVec;

use super::protocol::Word;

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
}

/// Where a parcel lies. Blocks are numbered through both lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub slot: usize,
    pub block: Option<u8>,
    pub length: usize,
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
        assert!(self.has_slots(own, 1) && length <= usize::from(u16::MAX) << 8);
        let block = if in_block { Some(self.held.pop().expect("it holds a block")) } else { None };
        let slot = self.next_slot::<L>();
        fill(Place { slot, block, length });
        self.sent += 1;
        // The number tells this notice from the one that the slot had before, even once it wraps.
        let notice = self.sent << 32 | (length as u64) << 8 | u64::from(block.unwrap_or(u8::MAX));
        own.notice(slot).set(notice, Release);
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
        if (notice >> 32) as u32 != (self.received + 1) as u32 {
            return None;
        }
        let block = Some(notice as u8).filter(|&block| block != u8::MAX);
        let goes_back = block.is_some() && self.holds_share(own);
        let value = read(Place { slot, block, length: (notice as u32 >> 8) as usize }, goes_back);
        match block {
            Some(block) if goes_back => {
                self.returned ^= 1 << block;
                theirs.returned().set(self.returned, Release);
            }
            Some(block) => self.held.push(block),
            None => {}
        }
        self.received += 1;
        theirs.taken().set(self.received, Release);
        Some(value)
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
