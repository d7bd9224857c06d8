//! Chooses a collective's algorithm. It sees nothing that differs between ranks.

use std::sync::LazyLock;

use super::shared::Segment;
use crate::error::{Error, Result};

pub enum Algorithm<'a> {
    Mpi,
    /// Every rank reads all of every other's data.
    OneShot(&'a mut Segment),
    /// Each rank reduces one part, and the others read that.
    TwoShot(&'a mut Segment),
}

#[derive(Clone, Copy)]
enum Plan {
    Mpi,
    OneShot,
    TwoShot,
}

/// One shot waits once and two shots wait twice, but one shot reads `ranks - 1` whole messages. With
/// two ranks that is no more than two shots read.
const MOST_ONE_SHOT_READ: usize = 16 << 10;

#[inline]
pub fn allreduce(segment: Option<&mut Segment>, bytes: usize) -> Result<Algorithm<'_>> {
    let forced = forced()?;
    let Some(segment) = segment else { return Ok(Algorithm::Mpi) };
    let is_small = segment.size() == 2 || bytes * (segment.size() - 1) <= MOST_ONE_SHOT_READ;
    Ok(match forced.unwrap_or(if is_small { Plan::OneShot } else { Plan::TwoShot }) {
        Plan::Mpi => Algorithm::Mpi,
        Plan::OneShot => Algorithm::OneShot(segment),
        Plan::TwoShot => Algorithm::TwoShot(segment),
    })
}

/// The plan that `HLOLINK_PLAN` names.
#[inline]
fn forced() -> Result<Option<Plan>> {
    static FORCED: LazyLock<Result<Option<Plan>>> = LazyLock::new(|| {
        match std::env::var_os("HLOLINK_PLAN").unwrap_or_default().to_string_lossy().as_ref() {
            "" => Ok(None),
            "mpi" => Ok(Some(Plan::Mpi)),
            "one-shot" => Ok(Some(Plan::OneShot)),
            "two-shot" => Ok(Some(Plan::TwoShot)),
            other => Err(Error::Unavailable(format!(
                "HLOLINK_PLAN is '{other}'; the plans are mpi, one-shot and two-shot"
            ))),
        }
    });
    FORCED.as_ref().copied().map_err(Clone::clone)
}
