//! Communication: the session, its communicators, their collectives and their messages.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

#[forbid(unsafe_code)]
mod communicator;
#[forbid(unsafe_code)]
mod context;
#[forbid(unsafe_code)]
mod device_routes;
#[forbid(unsafe_code)]
pub mod ending;
#[forbid(unsafe_code)]
mod fused;
#[forbid(unsafe_code)]
mod groups;
#[forbid(unsafe_code)]
pub mod messages;
#[forbid(unsafe_code)]
mod on_device;
#[forbid(unsafe_code)]
mod planner;
#[forbid(unsafe_code)]
pub mod process;
#[forbid(unsafe_code)]
mod registry;
#[forbid(unsafe_code)]
mod root;
#[forbid(unsafe_code)]
mod session;
#[forbid(unsafe_code)]
mod state;
mod watchdog;

pub use communicator::Communicator;
pub use root::Root;
