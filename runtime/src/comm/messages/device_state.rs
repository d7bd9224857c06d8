//! What a mailbox keeps for its messages on a device.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::envelope::{Envelope, Label};
use super::requests::Handle;
use crate::device::{Chunks, Lease, SideStream};
use crate::transport::nccl::Nccl;

#[derive(Default)]
pub struct DeviceState {
    /// How many calls have made proposals.
    pub proposals: u64,
    /// How often in a row a call has waited for a peer's proposal in vain, by a hash of its site and its peers.
    pub misses: HashMap<u64, u64>,
    /// By peer: the communicator of the two, or `None` if they have found that they cannot have one.
    pub pairs: BTreeMap<usize, Option<Nccl>>,
    /// For the copies of `isend` and `irecv`.
    pub side: Option<Arc<SideStream>>,
    /// From the oldest on. All later messages wait for them.
    pub downloads: VecDeque<Download>,
}

/// An `isend` whose data is on its way to the host.
pub struct Download {
    pub handle: Handle,
    pub to: usize,
    pub envelopes: Vec<Envelope>,
    pub label: Label,
    /// The short tensors, one after another. Their copy comes first.
    pub lease: Lease,
    /// For each tensor, its chunks if it is long.
    pub chunks: Vec<Option<Chunks>>,
}
