//! Point-to-point messages.
//!
//! Matching is done here and not by MPI's tags. That lets groups share the world's communicator, gives
//! tags their whole range under every MPI, and lets a receiver name a sender that disagrees with it.
//!
//! Each message has an envelope, and one call's envelopes for a peer travel together in parcels. A rank's
//! parcels to a peer keep their order, whether shared memory or MPI carries them.

#![forbid(unsafe_code)]

mod backlog;
mod carriers;
mod channel;
mod device;
mod device_requests;
mod device_state;
mod envelope;
mod inbox;
mod mailbox;
mod manner;
mod matcher;
mod nonblocking;
mod pairs;
mod parcel;
mod party;
mod post;
mod posted;
mod progress;
mod proposals;
mod receiving;
mod reducing;
mod rendezvous;
mod requests;
mod rounds;
mod sending;
mod staged;
mod transfer;
mod waiting;
mod wanted;

pub use carriers::Carrier;
pub(super) use carriers::Carriers;
pub use channel::{Channel, Incoming, Outgoing};
pub use device::DeviceTransfer;
pub(super) use mailbox::Mailbox;
pub(super) use progress::Progress;
pub use wanted::Arrival;
