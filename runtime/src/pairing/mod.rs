//! Makes sure that the calls which ranks combine belong together.

#![forbid(unsafe_code)]

mod description;
mod ledger;
mod monitor;
mod names;
mod stamp;
mod threads;

pub use description::{Description, ONE_SIDED_DERIVATIVE, derivative_role};
pub use monitor::Monitored;
pub use names::{Names, RankName};
pub use stamp::Stamp;
pub use threads::{Crossings, Thread};
