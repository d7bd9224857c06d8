//! Replaces each of StableHLO's collectives by `mpi` ops.

use hlolink_dialect::ir::{Error, Val, types};
use hlolink_grid::Axis;
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use super::grid::Grid;
use super::kind::Kind;
use super::site::{Operands, Site};
use super::{messages, ragged, reductions};
use crate::stablehlo::dims_of;

pub fn replace<'c>(site: &Site<'_, 'c>) -> Result<(), Error<'c>> {
    let Some(kind) = Kind::of(site.op) else { return Ok(()) };
    let results = match kind {
        Kind::AllGather => blocks(site, "mpi.allgather", &[("axis", "all_gather_dim")])?,
        Kind::AllToAll => {
            let axes = [("split_axis", "split_dimension"), ("concat_axis", "concat_dimension")];
            blocks(site, "mpi.alltoall", &axes)?
        }
        Kind::RaggedAllToAll => vec![ragged::all_to_all(site)?],
        Kind::Broadcast => broadcast(site)?,
        Kind::AllReduce => reductions::all_reduce(site)?,
        Kind::Reduce => reductions::reduce(site)?,
        Kind::ReduceScatter => reductions::reduce_scatter(site)?,
        Kind::Permute => messages::permute(site)?,
        Kind::Send => messages::send(site)?,
        Kind::Recv => messages::recv(site)?,
        Kind::PartitionId => id(site, Axis::Partitions),
        Kind::ReplicaId => id(site, Axis::Replicas),
    };
    site.rewriter.replace(site.op, &results);
    Ok(())
}

fn blocks<'c>(
    site: &Site<'_, 'c>,
    name: &str,
    axes: &[(&'static str, &str)],
) -> Result<Vec<Val<'c>>, Error<'c>> {
    let pairs = site.tensors()?.into_iter().zip(site.result_types());
    let named = site.attributes(axes)?;
    Ok(pairs.map(|(tensor, result)| site.make(name, &[tensor], result, &named)).collect())
}

/// Unless it is dynamic, each group's root is its first rank. A rank in no group gets zeros.
fn broadcast<'c>(site: &Site<'_, 'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
    let (at, Operands { tensors, roots }) = (site.at(), site.tensors_and_roots()?);
    let mut groups = site.listed()?;
    let mut is_member = vec![0; site.grid.ranks().unwrap_or(0) as usize];
    groups.iter().flatten().flatten().for_each(|&rank| is_member[rank as usize] = 1);
    let outsiders = (0..).zip(&is_member).filter(|(_, is_member)| **is_member == 0);
    groups.iter_mut().for_each(|all| all.extend(outsiders.clone().map(|(rank, _)| vec![rank])));
    let named = site.groups(groups)?;
    let own_membership = is_member.contains(&0).then(|| site.own_entry(&is_member));

    let broadcast = |(index, &tensor): (usize, &Val<'c>)| {
        let mut operands = vec![tensor];
        operands.extend(roots.get(index));
        let Some(membership) = own_membership else {
            return site.make("mpi.bcast", &operands, tensor.r#type(), &named);
        };
        // An outsider is a group of one, whose root is 0.
        if let Some(root) = operands.get_mut(1) {
            *root = at.binary("multiply", *root, membership);
        }
        let result = site.make("mpi.bcast", &operands, tensor.r#type(), &named);
        let zeros = at.convert(at.filled(&dims_of(tensor), 0), tensor.r#type());
        let bit = types::tensor(&[], types::integer(site.op.context(), 1));
        at.select(at.convert(membership, bit), result, zeros)
    };
    Ok(tensors.iter().enumerate().map(broadcast).collect())
}

fn id<'c>(site: &Site<'_, 'c>, axis: Axis) -> Vec<Val<'c>> {
    let at = site.at();
    let id = match *site.grid {
        Grid::Open(own) if own == axis => site.rank(),
        Grid::Open(_) => at.filled(&[], 0),
        Grid::Known { partitions, .. } => {
            let name = if axis == Axis::Replicas { "divide" } else { "remainder" };
            at.binary(name, site.rank(), at.filled(&[], partitions))
        }
    };
    site.result_types().into_iter().map(|result| at.convert(id, result)).collect()
}
