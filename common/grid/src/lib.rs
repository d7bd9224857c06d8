//! What the collectives of HLO and of StableHLO have in common: their groups, pairs and reducers.
//!
//! A module runs on a grid of replicas by partitions. A place in it has the *flattened id*
//! `replica * partitions + partition`.

#![forbid(unsafe_code)]

mod mesh;

use hlolink_contract::Reduction;

pub use self::mesh::{Mesh, MeshAxis};

/// No machine has more devices, and a list of this many ids is still small.
pub const MOST_RANKS: i64 = 1 << 20;

/// A permutation's messages must not match those of a `send` in the same program.
pub const PERMUTE_TAG: i64 = i32::MAX as i64;

/// Each op that a reducer may consist of, by the name that HLO and StableHLO both give it.
pub const REDUCERS: [(&str, Reduction); 7] = [
    ("add", Reduction::Sum),
    ("multiply", Reduction::Prod),
    ("minimum", Reduction::Min),
    ("maximum", Reduction::Max),
    ("and", Reduction::And),
    ("or", Reduction::Or),
    ("xor", Reduction::Xor),
];

pub type Groups = Vec<Vec<i64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub replicas: i64,
    pub partitions: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Replicas,
    Partitions,
}

/// What an op's ids are, as StableHLO's specification names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Cross(Axis),
    CrossReplicaAndPartition,
    FlattenedIds,
}

/// Each rank's peers in a permutation. A rank that has none has -1.
#[derive(Debug, PartialEq, Eq)]
pub struct Peers {
    pub destinations: Vec<i64>,
    pub sources: Vec<i64>,
}

/// A fault of an op. Its text follows the op's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("names the id {id}, but there are {count}")]
    UnknownId { id: i64, count: i64 },
    #[error("must have pairs in which no source and no target comes twice")]
    Pairs,
}

pub fn reduction_of(op: &str) -> Option<Reduction> {
    REDUCERS.iter().find(|(name, _)| *name == op).map(|&(_, reduction)| reduction)
}

impl Mode {
    /// `spans_grid` is true for the ops that can: all-reduce, all-gather and reduce-scatter.
    pub fn of(spans_grid: bool, has_channel: bool, has_global_ids: bool) -> Self {
        if has_global_ids {
            Self::FlattenedIds
        } else if !has_channel {
            Self::Cross(Axis::Replicas)
        } else if spans_grid {
            Self::CrossReplicaAndPartition
        } else {
            Self::Cross(Axis::Partitions)
        }
    }
}

impl Grid {
    /// An op's groups in flattened ids. An op that lists none has one group of all its ids.
    pub fn groups(self, mode: Mode, listed: &[Vec<i64>]) -> Result<Groups, Error> {
        if listed.is_empty() {
            return self.flatten(mode, &[(0..self.count(mode)).collect()]);
        }
        self.flatten(mode, listed)
    }

    /// Groups or pairs in flattened ids.
    pub fn flatten(self, mode: Mode, listed: &[Vec<i64>]) -> Result<Groups, Error> {
        let count = self.count(mode);
        if let Some(&id) = listed.iter().flatten().find(|id| !(0..count).contains(id)) {
            return Err(Error::UnknownId { id, count });
        }
        Ok(listed.iter().flat_map(|ids| self.copies(mode, ids)).collect())
    }

    fn count(self, mode: Mode) -> i64 {
        match mode {
            Mode::Cross(Axis::Replicas) | Mode::CrossReplicaAndPartition => self.replicas,
            Mode::Cross(Axis::Partitions) => self.partitions,
            Mode::FlattenedIds => self.replicas * self.partitions,
        }
    }

    /// The groups that one list of ids stands for.
    fn copies(self, mode: Mode, ids: &[i64]) -> Groups {
        let place = |replica: i64, partition: i64| replica * self.partitions + partition;
        let in_partition = |partition| Vec::from_iter(ids.iter().map(|&id| place(id, partition)));
        let in_replica = |replica| Vec::from_iter(ids.iter().map(|&id| place(replica, id)));
        match mode {
            Mode::Cross(Axis::Replicas) => (0..self.partitions).map(in_partition).collect(),
            Mode::Cross(Axis::Partitions) => (0..self.replicas).map(in_replica).collect(),
            Mode::CrossReplicaAndPartition => {
                vec![(0..self.partitions).flat_map(in_partition).collect()]
            }
            Mode::FlattenedIds => vec![ids.to_vec()],
        }
    }
}

impl Peers {
    /// Each pair is a source and a target, both below `ranks`.
    pub fn of(pairs: &[Vec<i64>], ranks: usize) -> Result<Self, Error> {
        let mut destinations = vec![-1; ranks];
        let mut sources = vec![-1; ranks];
        for pair in pairs {
            let &[source, target] = &pair[..] else { return Err(Error::Pairs) };
            if destinations[source as usize] >= 0 || sources[target as usize] >= 0 {
                return Err(Error::Pairs);
            }
            destinations[source as usize] = target;
            sources[target as usize] = source;
        }
        Ok(Self { destinations, sources })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRID: Grid = Grid { replicas: 2, partitions: 3 };

    #[test]
    fn each_mode_gives_the_groups_of_the_specification() {
        let groups = |mode| GRID.groups(mode, &[vec![1, 0]]).unwrap();
        assert_eq!(groups(Mode::Cross(Axis::Replicas)), [[3, 0], [4, 1], [5, 2]]);
        assert_eq!(groups(Mode::Cross(Axis::Partitions)), [[1, 0], [4, 3]]);
        assert_eq!(groups(Mode::CrossReplicaAndPartition), [[3, 0, 4, 1, 5, 2]]);
        assert_eq!(groups(Mode::FlattenedIds), [[1, 0]]);
    }

    #[test]
    fn no_list_means_all_ids() {
        assert_eq!(GRID.groups(Mode::FlattenedIds, &[]).unwrap(), [[0, 1, 2, 3, 4, 5]]);
    }

    #[test]
    fn a_permutation_has_each_target_once() {
        let peers = Peers::of(&[vec![0, 2]], 3).unwrap();
        assert_eq!(peers, Peers { destinations: vec![2, -1, -1], sources: vec![-1, -1, 0] });
        assert_eq!(Peers::of(&[vec![0, 2], vec![1, 2]], 3), Err(Error::Pairs));
    }
}
