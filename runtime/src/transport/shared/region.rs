//! The memory for the collectives of a node's ranks, with an area for each rank.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;

use super::mapping::Mapping;
use super::protocol::Flags;
use crate::error::Result;
use crate::mpi::Comm;
use crate::text;

/// The most bytes that one round carries for a rank.
pub const CAPACITY: usize = 256 << 10;

/// What fits in the flag's own cache line, and so arrives with it.
pub const INLINE: usize = 48;

/// One rank's part of the shared memory. All zeros is its first state.
#[repr(C, align(4096))]
pub struct Area {
    pub slots: [Slot; 2],
    pub farewell: Line<Farewell>,
}

/// Written once, when a rank will make no further call.
#[repr(C)]
pub struct Farewell {
    /// Its store releases the reason.
    pub has_left: AtomicBool,
    pub reason: UnsafeCell<[u8; text::LENGTH]>,
}

/// Processors fetch cache lines in pairs.
#[repr(C, align(128))]
pub struct Line<T>(pub T);

#[repr(C)]
pub struct Slot {
    pub flags: Flags,
    pub inline: UnsafeCell<[u8; INLINE]>,
    pub payload: Line<UnsafeCell<[u8; CAPACITY]>>,
}

// SAFETY: the protocol keeps a write to a cell apart from every read of it.
unsafe impl Sync for Area {}

pub struct Region(Mapping);

impl Region {
    /// Gives memory to all the ranks or to none. They must be on one node, and all call this.
    pub fn open(comm: &Comm) -> Result<Option<Self>> {
        let (rank, size) = comm.place()?;
        // Each rank reserves its own area, whose pages then lie near its core.
        let own = rank * size_of::<Area>()..(rank + 1) * size_of::<Area>();
        Ok(Mapping::open(comm, size * size_of::<Area>(), own)?.map(Self))
    }

    /// In the order of the ranks.
    #[inline]
    pub fn areas(&self) -> &[Area] {
        let bytes = self.0.bytes();
        // SAFETY: a mapping begins a page, a new one is all zeros, and only `Area`s are ever put in it.
        unsafe { std::slice::from_raw_parts(bytes.cast(), bytes.len() / size_of::<Area>()) }
    }
}
