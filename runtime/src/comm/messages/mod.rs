//! Point-to-point messages.
//!
//! Matching is done here and not by MPI's tags. That lets groups share the world's communicator, gives
//! tags their whole range under every MPI, and lets a receiver name a sender that disagrees with it.
//! A short message travels with its envelope, and a long one straight after it.

#![forbid(unsafe_code)]

mod channel;
mod device;
mod envelope;
mod inbox;
mod mailbox;
mod matcher;
mod wanted;

pub use channel::{Channel, Incoming, Outgoing, Peers};
pub(super) use mailbox::Mailbox;
pub use wanted::Arrival;
