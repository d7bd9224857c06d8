//! Finds, starts and calls MPI.

mod collectives;
mod comm;
mod job;
mod launcher;
mod library;

pub use comm::{Comm, MOST_BYTES};
pub use job::{Job, abort, exit_at_once, job, rank_prefix, started_job};
