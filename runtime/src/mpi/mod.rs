//! Finds, starts and calls MPI.

mod collectives;
mod comm;
mod departure;
mod device;
mod exit;
mod job;
mod launcher;
mod library;
mod loader;
mod messages;
mod pending;
mod processes;
mod span;

pub use comm::{Comm, MOST_BYTES};
pub use departure::{Departure, announce, meet};
pub use device::{is_cuda_aware, serves_device};
pub use exit::{at_exit, exit_at_once};
pub use job::{Job, abort, end_job, is_forked, job, rank_prefix, running_job, started_job};
pub use launcher::Launcher;
pub use pending::{Pending, patiently};
pub use processes::is_launchers_child;
pub use span::Span;
