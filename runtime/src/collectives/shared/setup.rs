//! Sets up the shared memory, or has all ranks agree to do without.

use hlolink_contract::{DType, Op, Reduction};
use rustix::fs::{Access, access, statvfs};

use super::direct::Remote;
use super::segment::{Area, CAPACITY, Segment};
use super::wait::Waiter;
use crate::error::Result;
use crate::memory::LINE;
use crate::mpi::Comm;

const PAGE: usize = 4096;
/// MPI aligns a rank's share only to a word.
const SHARE: usize = size_of::<Area>().next_multiple_of(PAGE) + PAGE;

impl Segment {
    /// Gives each rank's node, and the memory of this rank's unless it is alone there. If any node
    /// cannot have its memory, every rank counts as a node of its own. Every rank must call this.
    pub fn open(comm: Comm) -> Result<(Vec<usize>, Option<Self>)> {
        let (rank, size) = comm.place()?;
        let nodes = comm.nodes()?;
        let members: Vec<_> = (0..size).filter(|&peer| nodes[peer] == nodes[rank]).collect();
        let segment = match members.len() {
            1 => None,
            all if all == size => Self::on_node(comm, members.clone())?,
            _ => Self::on_node(
                comm.subset(&Vec::from_iter(members.iter().map(|&peer| peer as i64)))?,
                members.clone(),
            )?,
        };
        Ok(if comm.all(segment.is_some() || members.len() == 1)? {
            (nodes, segment)
        } else {
            ((0..size).collect(), None)
        })
    }

    fn on_node(comm: Comm, members: Vec<usize>) -> Result<Option<Self>> {
        let (rank, size) = comm.place()?;
        // Some algorithms give each rank a cache line of every slot. Where a window fails on one rank
        // alone, the others can hang inside MPI, so ask first.
        if !comm.all(size <= CAPACITY / LINE && has_room(size * SHARE))? {
            return Ok(None);
        }
        let areas = comm.allocate_shared(SHARE).ok().map(|shares| {
            let align =
                |share: *mut u8| share.wrapping_add(share.align_offset(PAGE)).cast::<Area>();
            shares.into_iter().map(align).collect::<Vec<_>>()
        });
        // SAFETY: this rank's share is its own, and has a page to spare for aligning the `Area`.
        let areas = areas.filter(|areas| unsafe { claim(areas[rank]) });
        // This also keeps any rank from reading an area before its owner has zeroed it.
        let (true, Some(areas)) = (comm.all(areas.is_some())?, areas) else { return Ok(None) };
        let waiter = Waiter { comm, is_crowded: size > cores(comm)? };
        // SAFETY: every rank has zeroed its area. Each maps whole pages, so all align a share alike.
        // The window lasts until MPI ends, after which the session makes no call.
        let mut segment = unsafe {
            Self::new(areas.into_iter().map(|area| &*area).collect(), rank, members, waiter)
        };
        segment.can_copy_once = can_copy_once(comm, size)?;
        Ok(Some(segment))
    }
}

/// Tries it. Containers and security modules forbid it, or give a process id another meaning.
fn can_copy_once(comm: Comm, size: usize) -> Result<bool> {
    // Each rank offers the very bytes of its offer.
    let mut own = [0; size_of::<Remote>()];
    let offer = Remote::of(&raw mut own);
    let offered = bytemuck::bytes_of(&offer);
    own.copy_from_slice(offered);
    let mut all = vec![0; size * offered.len()];
    comm.move_blocks(Op::Allgather, offered, &mut all, 0)?;
    let offers = || all.chunks(offered.len());
    // Ranks in two containers can have one id and one address, and each would then reach itself.
    let is_unique = offers().filter(|&known| known == offered).count() == 1;
    let reaches = |offer: &[u8]| {
        let (remote, mut found) =
            (bytemuck::pod_read_unaligned::<Remote>(offer), [0; 2 * size_of::<u64>()]);
        remote.read(0, &mut found).is_ok() && found == offer && remote.write(0, &found).is_ok()
    };
    let works = comm.all(is_unique && offers().all(reaches));
    std::hint::black_box(&mut own);
    works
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
///
/// # Safety
/// The area must be mapped and begin a page, and nobody else may use it yet.
unsafe fn claim(area: *mut Area) -> bool {
    // SAFETY: the caller's promise. All zeros is an `Area`.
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
