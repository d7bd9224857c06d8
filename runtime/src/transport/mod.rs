//! The ways in which a collective's data travels.
//!
//! Each transport matches [`hlolink_contract::Collective`] with no wildcard arm, so a new op does not
//! compile until each says what it does with it. MPI's match is in its adapter.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod blocks;
pub mod mpi;
pub mod nccl;
pub mod plans;
mod request;
mod route;
pub mod shared;
pub mod staging;
mod uneven;

pub use blocks::{BlockWork, Blocks, Work};
pub use request::Request;
pub use route::{DeviceRoute, OnNode, Prepared, Route};
pub use uneven::{UnevenLayout, UnevenWork};
