//! The memory that the ranks of a node share: a file in `/dev/shm`, with an area for each rank.
//!
//! It has a name only while the ranks open it, and its pages go when the last of them unmaps it. MPI's own
//! windows would each take a context, and could only be freed by all ranks at once.

use std::cell::UnsafeCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use tempfile::NamedTempFile;

use super::protocol::Flags;
use crate::error::Result;
use crate::mpi::Comm;
use crate::text;

const FOLDER: &str = "/dev/shm";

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

pub struct Region(MmapRaw);

impl Region {
    /// Gives memory to all the ranks or to none. They must be on one node, and all call this.
    pub fn open(comm: &Comm) -> Result<Option<Self>> {
        let (rank, size) = comm.place()?;
        // Dropping it takes the name away.
        let created = if rank == 0 { create(size * size_of::<Area>()).ok() } else { None };
        let path = created.as_ref().map_or(&[][..], |file| file.path().as_os_str().as_bytes());
        let path = comm.bcast_vec(path.into(), 0, libc::PATH_MAX as usize)?;
        let region = Self::map(OsStr::from_bytes(&path), rank).ok();
        Ok(if comm.all(region.is_some())? { region } else { None })
    }

    /// In the order of the ranks.
    #[inline]
    pub fn areas(&self) -> &[Area] {
        // SAFETY: a mapping begins a page, a new file is all zeros, and only `Area`s are ever put in it.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<Area>())
        }
    }

    fn map(path: &OsStr, rank: usize) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        // Touching a page that cannot be had would raise SIGBUS. Each rank's pages also lie near its core.
        let bytes = size_of::<Area>() as u64;
        fallocate(&file, FallocateFlags::empty(), rank as u64 * bytes, bytes)?;
        MmapRaw::map_raw(&file).map(Self)
    }
}

fn create(bytes: usize) -> io::Result<NamedTempFile> {
    // MPI takes pages here as it goes, and crashes if there are none. A size of zero means no limit.
    let space = statvfs(FOLDER)?;
    if space.f_blocks > 0 && space.f_bavail.saturating_mul(space.f_frsize) < 2 * bytes as u64 {
        return Err(io::ErrorKind::StorageFull.into());
    }
    let file = tempfile::Builder::new().prefix("hlolink-").rand_bytes(16).tempfile_in(FOLDER)?;
    file.as_file().set_len(bytes as u64)?;
    Ok(file)
}
