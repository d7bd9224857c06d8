//! The default choice of a collective's algorithm. It sees nothing that differs between ranks.

use hlolink_contract::Op;
use hlolink_plans::Schedule;
use strum::IntoStaticStr;

/// How a call runs.
#[derive(Clone, Copy)]
pub enum Route {
    Mpi,
    Shared(OnNode),
    Scheduled(&'static Prepared),
}

/// The algorithms for one node that have code of their own. They serve every op, and any number of ranks.
#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum OnNode {
    /// Through shared memory, each rank reads what it needs of the others' data.
    OneShot,
    /// For an allreduce or a reduce: each rank reduces one part, and the others read that.
    TwoShot,
    /// The kernel copies from one rank's buffer to another's.
    SingleCopy,
}

/// A plan, as one rank of one communicator runs it.
pub struct Prepared {
    pub name: String,
    pub id: u64,
    pub schedule: Schedule,
}

/// What all ranks of a communicator know about where they are.
#[derive(Clone, Copy)]
pub struct Layout {
    pub ranks: usize,
    /// The most on any node that share memory.
    pub ranks_per_node: usize,
    pub can_copy_once: bool,
}

/// One shot waits once and two shots wait twice, but one shot reads `ranks - 1` whole messages. With
/// two ranks that is no more than two shots read.
const MOST_ONE_SHOT_READ: usize = 16 << 10;

/// Past this, data between a root and several ranks is left to MPI, which can copy it once and not twice.
const MOST_ONE_WAY: usize = 4 << 10;

/// Data this long has left its core's cache before it is sent.
pub const UNCACHED: usize = 4 << 20;

/// From here on, sparing a copy is worth a system call and a second wait, where data flows one way. Where
/// every rank both sends and receives, two copies through the cache are faster than the kernel's one.
const LEAST_SINGLE_COPY: usize = 32 << 10;

/// `bytes` is what goes from one rank to another, and `is_whole` tells whether those lie in one piece.
#[inline]
pub fn on_one_node(op: Op, layout: Layout, bytes: usize, is_whole: bool) -> Route {
    let ranks = layout.ranks;
    Route::Shared(match op {
        Op::Allreduce | Op::Reduce if ranks > 2 && bytes * (ranks - 1) > MOST_ONE_SHOT_READ => {
            OnNode::TwoShot
        }
        Op::Scan if ranks > 2 && bytes * (ranks - 1) > MOST_ONE_SHOT_READ => return Route::Mpi,
        Op::Bcast | Op::Gather | Op::Scatter
            if bytes >= LEAST_SINGLE_COPY && is_whole && layout.can_copy_once =>
        {
            OnNode::SingleCopy
        }
        Op::Bcast | Op::Gather | Op::Scatter if ranks > 2 && bytes > MOST_ONE_WAY => {
            return Route::Mpi;
        }
        _ => OnNode::OneShot,
    })
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpi => "mpi",
            Self::Shared(algorithm) => algorithm.into(),
            Self::Scheduled(prepared) => &prepared.name,
        }
    }

    /// What the ranks compare.
    #[inline]
    pub fn id(self) -> u64 {
        match self {
            Self::Mpi => 0,
            Self::Shared(algorithm) => 1 + algorithm as u64,
            Self::Scheduled(prepared) => prepared.id,
        }
    }
}
