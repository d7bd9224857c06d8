//! A file in `/dev/shm` that all the ranks of a node have mapped.
//!
//! It has a name only while the ranks open it, and its pages go when the last of them unmaps it. MPI's own
//! windows would each take a context, and could only be freed by all ranks at once.
//!
//! Touching a page that cannot be had raises SIGBUS, so each is reserved before it is used.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use tempfile::NamedTempFile;

use crate::error::Result;
use crate::mpi::Comm;

const FOLDER: &str = "/dev/shm";

/// It starts as all zeros.
pub struct Mapping(MmapRaw);

impl Mapping {
    /// Gives `bytes` to all the ranks or to none, and reserves the caller's `own` part of them. The ranks
    /// must be on one node, and all call this with equally long parts.
    pub fn open(comm: &Comm, bytes: usize, own: Range<usize>) -> Result<Option<Self>> {
        let (rank, size) = comm.place()?;
        // Dropping it takes the name away.
        let created = if rank == 0 { create(bytes, size * own.len()).ok() } else { None };
        let path = created.as_ref().map_or(&[][..], |file| file.path().as_os_str().as_bytes());
        let path = comm.bcast_vec(path.into(), 0, libc::PATH_MAX as usize)?;
        let mapping = Self::map(OsStr::from_bytes(&path), own).ok();
        Ok(if comm.all(mapping.is_some())? { mapping } else { None })
    }

    #[inline]
    pub fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len())
    }

    /// Reserves a further part, as so many ranks may be doing at this moment.
    ///
    /// # Safety
    /// No rank may have used the part yet, or use it before this returns.
    pub unsafe fn reserve(&self, part: Range<usize>, ranks: usize) -> io::Result<()> {
        assert!(part.end <= self.0.len());
        check_room(ranks * part.len())?;
        // SAFETY: the part is within the mapping, and the caller has it to itself.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(self.0.as_mut_ptr().add(part.start), part.len())
        };
        // The kernel's writes fail with an error and no signal. Keeping the file open to allocate through
        // it would cost each communicator a descriptor.
        File::open("/dev/zero")?.read_exact(bytes)
    }

    fn map(path: &OsStr, own: Range<usize>) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if !own.is_empty() {
            fallocate(&file, FallocateFlags::empty(), own.start as u64, own.len() as u64)?;
        }
        MmapRaw::map_raw(&file).map(Self)
    }
}

fn create(bytes: usize, reserved: usize) -> io::Result<NamedTempFile> {
    check_room(reserved)?;
    // A longer file would raise SIGXFSZ.
    let most = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    if most.is_some_and(|most| most < bytes as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = tempfile::Builder::new().prefix("hlolink-").rand_bytes(16).tempfile_in(FOLDER)?;
    file.as_file().set_len(bytes as u64)?;
    Ok(file)
}

/// MPI takes pages here as it goes, and crashes if there are none. So as many are left as are taken.
fn check_room(bytes: usize) -> io::Result<()> {
    let space = statvfs(FOLDER)?;
    // A size of zero means no limit.
    if space.f_blocks > 0 && space.f_bavail.saturating_mul(space.f_frsize) < 2 * bytes as u64 {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}
