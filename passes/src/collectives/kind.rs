//! Tells which ops talk to other devices, and which of those have a mapping to MPI.

use hlolink_dialect::ir::{Op, attributes, structure};
use melior::ir::Attribute;

use crate::custom_call;

/// An op that `--stablehlo-collectives-to-mpi` replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AllGather,
    AllReduce,
    AllToAll,
    Broadcast,
    Permute,
    RaggedAllToAll,
    Reduce,
    ReduceScatter,
    Send,
    Recv,
    PartitionId,
    ReplicaId,
}

/// How the names of StableHLO's and MHLO's ops begin, if they depend on other devices.
const PREFIXES: [&str; 7] = [
    "all_",
    "collective_",
    "cross-replica-",
    "ragged_all_",
    "reduce_scatter",
    "partition_id",
    "replica_id",
];

impl Kind {
    pub fn of(op: Op<'_>) -> Option<Self> {
        Some(match structure::name(op) {
            "stablehlo.all_gather" => Self::AllGather,
            "stablehlo.all_reduce" => Self::AllReduce,
            "stablehlo.all_to_all" => Self::AllToAll,
            "stablehlo.collective_broadcast" => Self::Broadcast,
            "stablehlo.collective_permute" => Self::Permute,
            "stablehlo.collective_reduce" => Self::Reduce,
            "stablehlo.reduce_scatter" => Self::ReduceScatter,
            "stablehlo.send" if !is_host_transfer(op) => Self::Send,
            "stablehlo.recv" if !is_host_transfer(op) => Self::Recv,
            "stablehlo.partition_id" => Self::PartitionId,
            "stablehlo.replica_id" => Self::ReplicaId,
            "mhlo.ragged_all_to_all" => Self::RaggedAllToAll,
            _ if custom_call::target_name(op) == Some("ragged_all_to_all") => Self::RaggedAllToAll,
            _ => return None,
        })
    }

    /// Whether it lists pairs of a source and a target, and not groups.
    pub fn has_pairs(self) -> bool {
        matches!(self, Self::Permute | Self::Send | Self::Recv)
    }
}

/// Whether what the op gives depends on which devices there are. It need not have a [`Kind`].
pub fn spans_devices(op: Op<'_>) -> bool {
    let by_name = match structure::name(op).split_once('.') {
        Some(("stablehlo" | "mhlo", "send" | "recv")) => !is_host_transfer(op),
        Some(("stablehlo" | "mhlo", name)) => PREFIXES.iter().any(|start| name.starts_with(start)),
        _ => false,
    };
    by_name || Kind::of(op).is_some()
}

/// An attribute of such an op. One that is a custom call holds its own in `backend_config`.
pub fn attribute<'c>(op: Op<'c>, name: &str) -> Option<Attribute<'c>> {
    attributes::get(op, name)
        .or_else(|| attributes::entry(attributes::get(op, "backend_config")?, name))
}

fn is_host_transfer(op: Op<'_>) -> bool {
    attributes::get(op, "is_host_transfer").and_then(attributes::as_bool) == Some(true)
}
