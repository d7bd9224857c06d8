//! Records this process's calls in a file of the folder that `HLOLINK_TRACE` names.
//!
//! `common/trace` defines the records and merges the files. Nothing here runs unless that variable is set.

mod calls;
mod clock;
mod file;
mod meetings;
mod recorder;

pub use calls::{begin, end, failed, received, sent};
pub use meetings::{alias, meet, set_up};
pub use recorder::open;
