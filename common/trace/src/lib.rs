//! The files that `HLOLINK_TRACE` writes, and their merging into one timeline.
//!
//! The runtime writes each process's [`Record`]s in the [`format`]. [`Process::read`] makes calls of them,
//! [`runs`] sorts a folder's processes by run, and [`Timeline::merge`] finds who waited for whom.

#![forbid(unsafe_code)]

mod clocks;
pub mod format;
mod process;
mod record;
mod runs;
mod timeline;

pub use clocks::Alignment;
pub use process::{Call, Ending, Outcome, Process};
pub use record::{Family, Meeting, Message, Origin, Place, Record, Scope, Site, Time};
pub use runs::runs;
pub use timeline::{CallId, Delivery, Timeline};

#[cfg(test)]
mod tests;
