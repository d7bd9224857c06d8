//! Sets up the shared memory, or has all ranks agree to do without.

use hlolink_contract::Reduction;

use super::links::Links;
use super::region::{CAPACITY, Region};
use super::remote::Remote;
use super::segment::Segment;
use super::wait::Waiter;
use crate::error::Result;
use crate::memory::LINE;
use crate::mpi::Comm;
use crate::pairing::Names;

/// Which ranks of a communicator share memory.
pub struct Nodes {
    /// For each rank, the first rank of its node.
    pub leaders: Vec<usize>,
    /// The memory of the caller's node, unless it is alone there.
    pub segment: Option<Segment>,
    /// Whether the ranks of the caller's node may read and write one another's own memory.
    pub can_copy_once: bool,
}

impl Nodes {
    /// Each of so many ranks counts as a node of its own.
    pub fn apart(size: usize) -> Self {
        Self { leaders: (0..size).collect(), segment: None, can_copy_once: false }
    }
}

/// If any node cannot have its memory, no ranks share any. Every rank must call this.
pub fn open(comm: &Comm, names: &Names) -> Result<Nodes> {
    let (rank, size) = comm.place()?;
    let leaders = comm.nodes()?;
    let members = on_node_of(rank, &leaders);
    let mut nodes = Nodes { leaders, segment: None, can_copy_once: false };
    // Some algorithms give each rank a cache line of every slot.
    if (2..=CAPACITY / LINE).contains(&members.len()) {
        let node = among(comm, &members)?;
        if let Some(region) = Region::open(&node)? {
            let (place, _) = node.place()?;
            let names = members.iter().map(|&member| names.of(member).to_string()).collect();
            let waiter = Waiter { comm: comm.clone(), is_crowded: members.len() > cores(&node)? };
            // SAFETY: the region was just opened, by these ranks in this order.
            nodes.segment = Some(unsafe { Segment::new(region, place, names, waiter) });
            nodes.can_copy_once = can_copy_once(&node)?;
        }
    }
    let is_served = nodes.segment.is_some() || members.len() == 1;
    Ok(if comm.all(is_served)? { nodes } else { Nodes::apart(size) })
}

/// The links between the caller and the other ranks of its node, if it can have them. Every rank must
/// call this, with what [`open`] found.
pub fn open_links(comm: &Comm, leaders: &[usize], can_copy_once: bool) -> Result<Option<Links>> {
    let (rank, _) = comm.place()?;
    let members = on_node_of(rank, leaders);
    if members.len() == 1 {
        return Ok(None);
    }
    Links::open(&among(comm, &members)?, members, can_copy_once)
}

fn on_node_of(rank: usize, leaders: &[usize]) -> Vec<usize> {
    (0..leaders.len()).filter(|&peer| leaders[peer] == leaders[rank]).collect()
}

fn among(comm: &Comm, members: &[usize]) -> Result<Comm> {
    let (_, size) = comm.place()?;
    if members.len() == size { Ok(comm.clone()) } else { comm.subset(members) }
}

/// Tries it. Containers and security modules forbid it, or give a process id another meaning.
fn can_copy_once(comm: &Comm) -> Result<bool> {
    // Each rank offers the very bytes of its offer.
    let mut own = [0; size_of::<Remote>()];
    let offer = Remote::of(&raw mut own);
    own.copy_from_slice(bytemuck::bytes_of(&offer));
    let offers = comm.allgather(&offer)?;
    // Ranks in two containers can have one id and one address, and each would then reach itself.
    let is_unique = offers.iter().filter(|&&known| known == offer).count() == 1;
    let reaches = |remote: &Remote| {
        let mut found = [0; size_of::<Remote>()];
        remote.read(0, &mut found).is_ok()
            && found == bytemuck::bytes_of(remote)
            && remote.write(0, &found).is_ok()
    };
    let works = comm.all(is_unique && offers.iter().all(reaches));
    std::hint::black_box(&mut own);
    works
}

/// How many cores the ranks may run on between them.
fn cores(comm: &Comm) -> Result<usize> {
    let mut mask = [0u64; 128];
    // SAFETY: the size is the array's. A failure leaves no cores, which only makes waits yield sooner.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    comm.allreduce(&mut mask, Reduction::Or)?;
    Ok(mask.iter().map(|word| word.count_ones() as usize).sum())
}
