//! Which transport and algorithm a call takes.

#![forbid(unsafe_code)]

use std::sync::Arc;

use hlolink_plans::Schedule;
use strum::{Display, IntoStaticStr};

/// For data in the host's memory.
#[derive(Clone)]
pub enum Route {
    Mpi,
    Shared(OnNode),
    Plan(Arc<Prepared>),
}

/// For data on a device.
#[derive(Clone, Copy, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum DeviceRoute {
    Nccl,
    /// MPI gets the device's addresses.
    Direct,
    /// It is copied to the host, and takes a [`Route`] from there.
    Staged,
}

/// The algorithms for one node that have code of their own. They serve any number of ranks.
///
/// It fills a word, since copying a [`Route`] with padding in it stalls a short call.
#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[repr(usize)]
#[strum(serialize_all = "kebab-case")]
pub enum OnNode {
    /// Through shared memory, each rank reads what it needs of the others' data.
    OneShot,
    /// For an allreduce or a reduce: each rank reduces one part, and the others read that.
    TwoShot,
    /// The kernel copies from one rank's buffer to another's.
    SingleCopy,
    /// One shot, in which the sender's writes bypass its cache.
    PastCache,
}

/// A plan, as one rank of one communicator runs it.
pub struct Prepared {
    pub name: String,
    pub id: u64,
    pub schedule: Schedule,
}

impl Route {
    pub fn name(&self) -> &str {
        match self {
            Self::Mpi => "mpi",
            Self::Shared(algorithm) => algorithm.into(),
            Self::Plan(prepared) => &prepared.name,
        }
    }

    /// What the ranks compare.
    #[inline]
    pub fn id(&self) -> u64 {
        match self {
            Self::Mpi => 0,
            Self::Shared(algorithm) => 1 + *algorithm as u64,
            Self::Plan(prepared) => prepared.id,
        }
    }
}
