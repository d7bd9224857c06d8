//! A collective's groups and pairs, in ranks of the world.

use std::collections::HashSet;

use hlolink_contract::Scope;
use hlolink_grid::{Grid, Groups, Mesh, MeshAxis, Mode, Peers};

use crate::proto::instruction::Groups as Listed;
use crate::proto::{AxisReference, DeviceAssignment, Group, Instruction, MeshGroups};
use crate::{Fault, Job};

/// Where a module runs, which may be on some of the job's ranks, and in any order.
pub struct Placement {
    grid: Grid,
    /// The rank of each flattened id.
    ranks: Vec<i64>,
    world_size: usize,
}

/// Groups that hold each rank of the world once.
pub struct Partition {
    /// The collective's own groups come first. Each other rank is then a group by itself.
    ranks: Vec<i64>,
    sizes: Vec<i64>,
    /// How many groups are the collective's own.
    own_groups: usize,
    /// How many of the module's ranks are in none of those.
    left_out: usize,
}

impl Placement {
    pub fn new(devices: &DeviceAssignment, job: &Job) -> Result<Self, Fault> {
        let replicas = devices.replica_count;
        let mut ranks = Vec::new();
        for replica in 0..replicas as usize {
            for partition in &devices.partitions {
                let device = partition.device_ids.get(replica);
                let rank = device.and_then(|device| job.ranks_of_devices.get(device));
                ranks.push(*rank.ok_or("is compiled for a device that no rank of this job has")?);
            }
        }
        if ranks.is_empty() {
            return Err("is compiled for no particular devices".into());
        }
        if HashSet::<_>::from_iter(&ranks).len() < ranks.len() {
            return Err("is compiled for several devices of one rank".into());
        }
        let grid = Grid { replicas: replicas.into(), partitions: devices.partitions.len() as i64 };
        Ok(Self { grid, ranks, world_size: job.size })
    }

    pub fn groups(&self, collective: &Instruction) -> Result<Partition, Fault> {
        let listed = listed_groups(collective).ok_or("has groups that hlolink cannot read")?;
        let groups = self.grid.groups(mode(collective), &listed);
        let groups = self.in_ranks(groups.map_err(|fault| fault.to_string())?);

        let mut ranks = groups.concat();
        let members = HashSet::<i64>::from_iter(ranks.iter().copied());
        if members.len() < ranks.len() || groups.iter().any(Vec::is_empty) {
            return Err("has an empty group, or a device in two groups".into());
        }
        let mut sizes = Vec::from_iter(groups.iter().map(|group| group.len() as i64));
        for rank in (0..self.world_size as i64).filter(|rank| !members.contains(rank)) {
            ranks.push(rank);
            sizes.push(1);
        }
        let left_out = self.ranks.len() - members.len();
        Ok(Partition { ranks, sizes, own_groups: groups.len(), left_out })
    }

    pub fn peers(&self, permute: &Instruction) -> Result<Peers, Fault> {
        let listed = Vec::from_iter(permute.pairs.iter().map(|one| vec![one.source, one.target]));
        let pairs = self.grid.flatten(mode(permute), &listed).map_err(|fault| fault.to_string())?;
        Peers::of(&self.in_ranks(pairs), self.world_size).map_err(|fault| fault.to_string())
    }

    fn in_ranks(&self, mut groups: Groups) -> Groups {
        for id in groups.iter_mut().flatten() {
            *id = self.ranks[*id as usize];
        }
        groups
    }
}

impl Partition {
    pub fn scope(&self) -> Scope<'_> {
        if self.sizes.len() == 1 && self.ranks.is_sorted() {
            return Scope::World;
        }
        Scope::Groups { ranks: &self.ranks, sizes: &self.sizes }
    }

    /// The number of ranks in each of the collective's groups, if it [`Self::is_even`].
    pub fn size(&self) -> i64 {
        self.sizes[0]
    }

    pub fn is_even(&self) -> bool {
        self.sizes[..self.own_groups].iter().all(|&size| size == self.size())
    }

    pub fn leaves_out_a_device(&self) -> bool {
        self.left_out > 0
    }

    /// The permutation in which the members of its groups send to themselves, and no other rank sends.
    pub fn members_to_themselves(&self) -> Peers {
        let members: i64 = self.sizes[..self.own_groups].iter().sum();
        let mut table = vec![-1; self.ranks.len()];
        for &rank in &self.ranks[..members as usize] {
            table[rank as usize] = rank;
        }
        Peers { destinations: table.clone(), sources: table }
    }
}

fn mode(collective: &Instruction) -> Mode {
    let spans_grid = matches!(&*collective.opcode, "all-reduce" | "all-gather" | "reduce-scatter");
    Mode::of(spans_grid, collective.channel_id > 0, collective.has_global_ids)
}

fn listed_groups(collective: &Instruction) -> Option<Groups> {
    let ids_of = |groups: &[Group]| groups.iter().map(|group| group.ids.clone()).collect();
    match &collective.groups {
        None => Some(ids_of(&collective.old_groups)),
        Some(Listed::GroupList(list)) => Some(ids_of(&list.groups)),
        Some(Listed::IotaGroups(iota)) => {
            let order = iota.order.iter().map(|&axis| axis as usize);
            let ids = transposed_iota(&iota.dimensions, order)?;
            let size = usize::try_from(iota.group_size).ok().filter(|&size| size > 0)?;
            Some(ids.chunks(size).map(<[i64]>::to_vec).collect())
        }
        Some(Listed::MeshGroups(groups)) => along_mesh_axes(groups),
    }
}

fn along_mesh_axes(MeshGroups { mesh, axes, .. }: &MeshGroups) -> Option<Groups> {
    let ids = match mesh.iota.as_ref() {
        Some(iota) => {
            transposed_iota(&iota.dimensions, iota.order.iter().map(|&axis| axis as usize))?
        }
        None => mesh.ids.clone(),
    };
    let axis = |axis: &AxisReference| MeshAxis {
        index: axis.index as usize,
        part: axis.part.as_ref().map(|part| [part.before, part.size]),
    };
    let sizes = mesh.axes.iter().map(|axis| axis.size).collect();
    Mesh::new(sizes, ids)?.groups(&Vec::from_iter(axes.iter().map(axis)))
}

fn transposed_iota(dimensions: &[i64], order: impl Iterator<Item = usize>) -> Option<Vec<i64>> {
    Mesh::new(dimensions.to_vec(), Vec::new())?.transposed(&Vec::from_iter(order))
}
