//! Finds, starts and calls MPI.

mod collectives;
mod comm;
mod departure;
mod exit;
mod family;
mod job;
mod launcher;
mod library;
mod loader;
mod messages;
mod pending;
mod processes;
mod search;
mod span;

pub use collectives::serves_device;
pub use comm::Comm;
pub use departure::{Departure, announce, meet};
pub use exit::{at_exit, exit_at_once};
pub use job::{Hooks, Job, abort, end_job, is_forked, job, rank_prefix, running_job, started_job};
pub use launcher::Launcher;
pub use messages::Sends;
pub use pending::{Pending, patiently};
pub use processes::is_launchers_child;
pub use span::{MOST_BYTES, Span, SpanMut};
