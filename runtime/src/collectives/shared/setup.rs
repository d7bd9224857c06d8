//! Sets up the shared memory, or has all ranks agree to do without.

use hlolink_contract::{DType, Reduction};
use rustix::fs::{Access, access, statvfs};

use super::segment::{Area, CAPACITY, LINE, Segment};
use super::wait::Waiter;
use crate::error::Result;
use crate::mpi::Comm;

const PAGE: usize = 4096;
/// MPI aligns a rank's share only to a word.
const SHARE: usize = size_of::<Area>().next_multiple_of(PAGE) + PAGE;

impl Segment {
    /// `None` if the ranks span nodes, or any of them cannot have the memory. Every rank must call this.
    pub fn open(comm: Comm) -> Result<Option<Self>> {
        let (rank, size) = comm.place()?;
        // Some algorithms give each rank a cache line of every slot.
        let fits = comm.ranks_on_node()? == size && size <= CAPACITY / LINE;
        // Where a window fails on one rank alone, the others can hang inside MPI. So ask first.
        if !comm.all(fits && has_room(size * SHARE))? {
            return Ok(None);
        }
        let areas = comm.allocate_shared(SHARE).ok().map(|shares| {
            let align =
                |share: *mut u8| share.wrapping_add(share.align_offset(PAGE)).cast::<Area>();
            shares.into_iter().map(align).collect::<Vec<_>>()
        });
        // SAFETY: this rank's share is its own, and holds an aligned `Area`.
        let areas = areas.filter(|areas| unsafe { claim(areas[rank]) });
        // This also keeps any rank from reading an area before its owner has zeroed it.
        let (true, Some(areas)) = (comm.all(areas.is_some())?, areas) else { return Ok(None) };
        let waiter = Waiter { comm, is_crowded: size > cores(comm)? };
        // SAFETY: every rank has zeroed its area, and the window lasts until MPI ends, after which
        // `world` makes no call.
        Ok(Some(unsafe { Self::new(areas.into_iter().map(|area| &*area).collect(), rank, waiter) }))
    }
}

/// Whether the folder in which MPI keeps its windows can take one more.
fn has_room(bytes: usize) -> bool {
    const FOLDER: &str = "/dev/shm";
    // MPI adds state of its own.
    let needed = 2 * bytes as u64;
    // A size of zero means no limit.
    let is_free = |space: rustix::fs::StatVfs| {
        space.f_blocks == 0 || space.f_bavail.saturating_mul(space.f_frsize) >= needed
    };
    access(FOLDER, Access::WRITE_OK).is_ok() && statvfs(FOLDER).is_ok_and(is_free)
}

/// Backs an area with pages and zeroes it. Touching a page that cannot be had would raise SIGBUS.
unsafe fn claim(area: *mut Area) -> bool {
    // SAFETY: the caller passes a whole, page-aligned area that nobody else uses yet.
    unsafe {
        let is_backed = libc::madvise(area.cast(), size_of::<Area>(), libc::MADV_POPULATE_WRITE) == 0
            // Linux before 5.14 cannot tell.
            || std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL);
        if is_backed {
            area.write_bytes(0, 1);
        }
        is_backed
    }
}

/// How many cores the ranks may run on between them.
fn cores(comm: Comm) -> Result<usize> {
    let mut mask = [0u64; 128];
    // SAFETY: the size is the array's. A failure leaves no cores, which only makes waits yield sooner.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    comm.allreduce(bytemuck::cast_slice_mut(&mut mask), DType::UI64, Reduction::Or)?;
    Ok(mask.iter().map(|word| word.count_ones() as usize).sum())
}
