//! Finds the caller's place in a call's `groups`, or in a list of ranks.

#![forbid(unsafe_code)]

use std::collections::HashSet;

use hlolink_contract::Scope;

use crate::error::{Error, Result};
use crate::mpi::Job;

/// The caller's group, unless that is just the world.
#[inline]
pub fn proper_group<'a>(job: &Job, scope: Scope<'a>) -> Result<Option<&'a [i64]>> {
    let Scope::Groups { ranks, sizes } = scope else { return Ok(None) };
    let (_, group) = own_group(job, ranks, sizes)?;
    Ok((!group.iter().copied().eq(0..job.size as i64)).then_some(group))
}

/// The caller's rank in its group, and that group's ranks in the world.
pub fn own_group<'a>(job: &Job, mut ranks: &'a [i64], sizes: &[i64]) -> Result<(usize, &'a [i64])> {
    if ranks.len() != job.size {
        return Err(Error::Mismatch(format!(
            "its groups hold {} ranks, but the world has {}",
            ranks.len(),
            job.size
        )));
    }
    let groups = sizes.iter().map_while(|&size| ranks.split_off(..size as usize));
    groups
        .filter(|group| group.iter().all(|&rank| (rank as usize) < job.size))
        .find_map(|group| Some((group.iter().position(|&rank| rank == job.rank as i64)?, group)))
        .ok_or_else(|| Error::Malformed("the call's groups do not partition the world".into()))
}

/// Checks that these are distinct ranks of the world, with the caller among them.
pub fn members(job: &Job, ranks: &[i32]) -> Result<Vec<usize>> {
    let members: Vec<usize> = ranks.iter().map(|&rank| rank as usize).collect();
    let valid: HashSet<usize> = members.iter().copied().filter(|&rank| rank < job.size).collect();
    if valid.len() != members.len() || !valid.contains(&job.rank) {
        return Err(Error::Mismatch(format!(
            "the ranks {ranks:?} must be distinct, below {}, and include this rank",
            job.size
        )));
    }
    Ok(members)
}
