//! Communication: the session, its communicators, their collectives and their messages.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod communicator;
mod context;
mod device_routes;
pub mod ending;
mod fused;
mod groups;
mod layouts;
pub mod meeting_point;
pub mod messages;
mod on_device;
mod packed;
mod planner;
pub mod process;
mod quickest;
mod registry;
mod root;
mod session;
mod state;
mod trials;
mod uneven;
mod waits;
mod watchdog;

pub use communicator::Communicator;
pub use packed::packable_runs;
pub use root::Root;
