//! Records what ties the ranks' files together: their communicators, and their clocks at common moments.

#![forbid(unsafe_code)]

use std::hash::{BuildHasher, RandomState};

use hlolink_contract::Reduction;
use hlolink_trace::{Meeting, Record};

use super::clock::now;
use super::recorder;
use crate::error::Result;
use crate::mpi::Comm;

/// The first round waits for the last rank, and any may be slowed by chance. The quickest one counts.
const ROUNDS: usize = 8;

/// Records a new root: the world, or a communicator that the host has registered under a name. Every rank of
/// it must call this, and one that is alone needs no `comm`.
pub fn set_up(comm: Option<&Comm>, name: Option<&str>) -> Result<()> {
    let id = meet(comm)?;
    if let Some(name) = name {
        let (rank, _) = comm.map_or(Ok((0, 1)), Comm::place)?;
        let record = Record::Registered { name: name.into(), id, rank: rank as u32 };
        recorder::with(|recorder| recorder.write(&record));
    }
    Ok(())
}

/// Has the ranks compare their clocks, and gives a random number that they share.
pub fn meet(comm: Option<&Comm>) -> Result<u64> {
    let own = [RandomState::new().hash_one(std::process::id())];
    let mut id = own;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        id = own;
        let entered = now();
        comm.map_or(Ok(()), |comm| comm.allreduce(&mut id, Reduction::Sum))?;
        rounds.push([entered, now()]);
    }
    let [id] = id;
    recorder::with(|recorder| recorder.write(&Record::Meeting(Meeting { id, rounds })));
    Ok(id)
}

pub fn alias(alias: &str, name: &str) {
    recorder::with(|recorder| {
        recorder.write(&Record::Aliased { alias: alias.into(), name: name.into() })
    });
}
