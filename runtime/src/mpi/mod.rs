//! Finds, starts and calls MPI.

mod comm;
mod job;
mod launcher;
mod library;

pub use comm::Comm;
pub use job::{Job, abort, job, rank_prefix, started_job};
