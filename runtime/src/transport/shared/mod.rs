//! Collectives and messages through memory that the ranks of one node share.

mod blocks;
mod collectives;
mod lanes;
mod links;
mod loans;
mod mapping;
mod protocol;
mod reductions;
mod region;
mod remote;
mod segment;
mod setup;
mod single_copy;
mod wait;

pub use collectives::{LEAST_TRIED, Layout, choose, rivals, run, run_uneven};
pub use links::{Link, Links, MOST_BUFFERED, MOST_IN_PARCEL, Part};
pub use loans::SecondHalf;
pub use reductions::one_shot_of_all;
pub use region::CAPACITY;
pub use remote::REMEDY;
pub use segment::{Exchange, Purpose, Segment};
pub use setup::{Nodes, open, open_links};
pub use wait::Waiter;
