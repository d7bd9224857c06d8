//! Collectives through memory that the ranks of one node share.

pub mod allreduce;
mod segment;
mod setup;
mod wait;

pub use segment::Segment;
