//! Finds, starts and calls MPI.

mod collectives;
mod comm;
mod device;
mod job;
mod launcher;
mod library;
mod messages;
mod span;

pub use comm::{Comm, MOST_BYTES};
pub use device::{is_cuda_aware, serves_device};
pub use job::{Job, abort, exit_at_once, job, rank_prefix, started_job};
pub use span::Span;
