//! Chooses a collective's algorithm. It sees nothing that differs between ranks.

use hlolink_contract::Op;
use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Plan {
    Mpi,
    /// Through shared memory, each rank reads what it needs of the others' data.
    OneShot,
    /// For an allreduce or a reduce: each rank reduces one part, and the others read that.
    TwoShot,
}

/// One shot waits once and two shots wait twice, but one shot reads `ranks - 1` whole messages. With
/// two ranks that is no more than two shots read.
const MOST_ONE_SHOT_READ: usize = 16 << 10;

/// Past this, data between a root and several ranks is left to MPI, which can copy it once and not twice.
const MOST_ONE_WAY: usize = 4 << 10;

/// Data this long has left its core's cache before it is sent.
pub const UNCACHED: usize = 4 << 20;

/// `bytes` is what goes from one rank to another.
#[inline]
pub fn on_one_node(op: Op, ranks: usize, bytes: usize) -> Plan {
    match op {
        Op::Allreduce | Op::Reduce if ranks > 2 && bytes * (ranks - 1) > MOST_ONE_SHOT_READ => {
            Plan::TwoShot
        }
        Op::Scan if ranks > 2 && bytes * (ranks - 1) > MOST_ONE_SHOT_READ => Plan::Mpi,
        Op::Bcast | Op::Gather | Op::Scatter if ranks > 2 && bytes > MOST_ONE_WAY => Plan::Mpi,
        // The root has its own block to copy too, so it gains most from a single copy.
        Op::Gather if bytes >= UNCACHED => Plan::Mpi,
        _ => Plan::OneShot,
    }
}
