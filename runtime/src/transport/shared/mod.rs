//! Collectives through memory that the ranks of one node share.

#[forbid(unsafe_code)]
mod blocks;
#[forbid(unsafe_code)]
mod collectives;
mod protocol;
#[forbid(unsafe_code)]
mod reductions;
mod region;
mod remote;
mod segment;
mod setup;
#[forbid(unsafe_code)]
mod single_copy;
#[forbid(unsafe_code)]
mod wait;

pub use collectives::{Layout, choose, run};
pub use reductions::one_shot_of_all;
pub use region::CAPACITY;
pub use segment::{Exchange, Segment};
pub use setup::{Nodes, open};
