//! StableHLO's grid of replicas by partitions, and the groups that an op makes of it.
//!
//! A process's rank is its flattened id: `replica * partitions + partition`.

use hlolink_dialect::ir::{Error, Op, attributes};
use hlolink_grid::{Axis, Groups, MOST_RANKS, Mode};

use super::kind::{self, Kind};
use super::mesh::{self, Mesh};
use crate::symbols::Symbols;

pub enum Grid {
    Known {
        replicas: i64,
        partitions: i64,
    },
    /// The module says nothing of its size. All ranks lie along this axis.
    Open(Axis),
}

impl Grid {
    /// The module's attributes give it. Without them it has one axis, as long as the ops' ids need.
    pub fn of<'c>(
        module: Op<'c>,
        ops: &[Op<'c>],
        symbols: &Symbols<'c>,
    ) -> Result<Self, Error<'c>> {
        let stated = ["mhlo.num_replicas", "mhlo.num_partitions"]
            .map(|name| attributes::get(module, name).and_then(attributes::as_number));
        let [replicas, partitions] = if stated == [None; 2] {
            let has_partitions = ops.iter().any(|&op| mode(op) == Mode::Cross(Axis::Partitions));
            let axis = if has_partitions { Axis::Partitions } else { Axis::Replicas };
            let listed = ops.iter().map(|&op| ids(op, symbols)).collect::<Result<Vec<_>, _>>()?;
            match listed.concat().concat().into_iter().max().map(|last| last.saturating_add(1)) {
                None => return Ok(Self::Open(axis)),
                Some(count) if has_partitions => [1, count],
                Some(count) => [count, 1],
            }
        } else {
            stated.map(|count| count.unwrap_or(1))
        };
        match replicas.checked_mul(partitions) {
            Some(..=MOST_RANKS) if replicas > 0 && partitions > 0 => {
                Ok(Self::Known { replicas, partitions })
            }
            _ => Err(Error::new(
                module,
                format!(
                    "has {replicas} replicas of {partitions} partitions; there may be 1 to {MOST_RANKS} in all"
                ),
            )),
        }
    }

    pub fn ranks(&self) -> Option<i64> {
        match *self {
            Self::Known { replicas, partitions } => Some(replicas * partitions),
            Self::Open(_) => None,
        }
    }

    /// An op's groups or pairs, in ranks. `None` stands for one group of all, however many they are.
    pub fn groups<'c>(
        &self,
        op: Op<'c>,
        symbols: &Symbols<'c>,
    ) -> Result<Option<Groups>, Error<'c>> {
        let (mode, ids) = (mode(op), ids(op, symbols)?);
        let grid = match *self {
            Self::Known { replicas, partitions } => hlolink_grid::Grid { replicas, partitions },
            Self::Open(own) if !matches!(mode, Mode::Cross(axis) if axis != own) => {
                return Ok(None);
            }
            Self::Open(_) => {
                return Err(Error::new(
                    op,
                    "needs the module to have 'mhlo.num_replicas' and 'mhlo.num_partitions'",
                ));
            }
        };
        let groups = if Kind::of(op).is_some_and(Kind::has_pairs) {
            grid.flatten(mode, &ids)
        } else {
            grid.groups(mode, &ids)
        };
        groups.map(Some).map_err(|fault| Error::new(op, fault.to_string()))
    }
}

/// The number of an op's channel. It has none unless that is above 0.
pub fn channel(op: Op<'_>) -> i64 {
    let handle = attributes::get(op, "channel_handle").and_then(mesh::first_number);
    handle.or_else(|| attributes::as_number(kind::attribute(op, "channel_id")?)).unwrap_or(0)
}

fn mode(op: Op<'_>) -> Mode {
    let has_channel = channel(op) > 0;
    let has_global_ids = attributes::get(op, "use_global_device_ids").is_some();
    match Kind::of(op) {
        Some(Kind::PartitionId) => Mode::Cross(Axis::Partitions),
        Some(Kind::AllGather | Kind::AllReduce | Kind::Reduce | Kind::ReduceScatter) => {
            Mode::of(true, has_channel, has_global_ids)
        }
        _ => Mode::of(false, has_channel, has_global_ids),
    }
}

/// The ids as the op lists them, without the -1 that pads a short group.
fn ids<'c>(op: Op<'c>, symbols: &Symbols<'c>) -> Result<Groups, Error<'c>> {
    let Some(value) =
        kind::attribute(op, "replica_groups").or(attributes::get(op, "source_target_pairs"))
    else {
        return Ok(Vec::new());
    };
    let groups = match attributes::as_i64_tensor(value) {
        Some((_, ids)) if ids.is_empty() => Some(Vec::new()),
        Some((dims, ids)) => (dims.len() == 2).then(|| {
            let rows = ids
                .chunks(dims[1] as usize)
                .map(|row| Vec::from_iter(row.iter().copied().filter(|&id| id != -1)));
            rows.filter(|row| !row.is_empty()).collect()
        }),
        None => Mesh::in_attribute(op, value, symbols).and_then(|mesh| mesh.groups(value)),
    };
    groups.ok_or_else(|| {
        Error::new(
            op,
            format!("has groups that are neither a table of ids nor axes of a known mesh: {value}"),
        )
    })
}
