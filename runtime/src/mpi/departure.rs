//! Tells a rank that waits to set up a communicator that one of its peers has finished.
//!
//! Until then the two share only the host's communicators, where a message of ours could be taken for one
//! of the host's. So the peer leaves word with the launcher, as a published name.

use std::ffi::{CString, c_int};
use std::fmt;
use std::time::Duration;

use super::comm::{Comm, call};
use super::job::Job;
use super::pending::patiently;
use crate::error::{Error, Result};

/// Each look-up costs the launcher a little, so a long wait makes fewer.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// How a rank leaves, as its peers' messages put it.
#[derive(Clone, Copy)]
pub struct Departure {
    pub status: c_int,
}

/// Leaves word that this rank has finished. Not every launcher keeps names, so that may do nothing.
pub fn announce(job: &Job, departure: Departure) {
    if let Some(world) = job.world() {
        // SAFETY: the caller finishes only while MPI runs, and the name is a C string.
        unsafe { (world.adapter.publish)(name(job.rank as c_int).as_ptr(), departure.status) };
    }
}

/// Returns once every rank of one of the host's communicators has called this. Each watches the rank
/// before it, so if any has finished, one that waits finds out.
pub fn meet(comm: &Comm) -> Result<()> {
    let (rank, size) = comm.place()?;
    let mut previous = 0;
    call!(
        comm,
        "MPI_Group_translate_ranks",
        world_rank,
        ((rank + size - 1) % size) as c_int,
        &mut previous
    )?;
    let mut meeting = comm.start_sum(0)?;
    let mut next_look = SHORTEST_PAUSE;
    patiently(|waited| {
        if meeting.is_done()? {
            return Ok(true);
        }
        if waited < next_look {
            return Ok(false);
        }
        next_look = waited + (waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let mut status = 0;
        // SAFETY: MPI is running, and the name is a C string.
        if !unsafe { (comm.adapter.look_up)(name(previous).as_ptr(), &mut status) } {
            return Ok(false);
        }
        Err(Error::Abandoned {
            peer: format!("rank {previous}"),
            reason: format!(
                "{}, and never set up this communicator, which each of its ranks must do",
                Departure { status }
            ),
        })
    })
}

/// Jobs may share a name service, which PMIx tells apart.
fn name(rank: c_int) -> CString {
    let job = std::env::var("PMIX_NAMESPACE").unwrap_or_default();
    CString::new(format!("hlolink-finished-{job}-{rank}")).unwrap_or_default()
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            0 => write!(f, "it has finished"),
            status => write!(f, "it has exited with status {status}"),
        }
    }
}
