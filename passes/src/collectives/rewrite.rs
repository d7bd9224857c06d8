//! Replaces each of StableHLO's collectives by `mpi` ops.

use hlolink_contract::Reduction;
use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use hlolink_grid::{Axis, PERMUTE_TAG, Peers, REDUCERS};
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, Type, ValueLike};

use super::grid::Grid;
use crate::build;
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;

pub const OPS: [&str; 8] = [
    "stablehlo.all_gather",
    "stablehlo.all_reduce",
    "stablehlo.all_to_all",
    "stablehlo.collective_broadcast",
    "stablehlo.collective_permute",
    "stablehlo.partition_id",
    "stablehlo.reduce_scatter",
    "stablehlo.replica_id",
];

pub fn replace<'c>(
    op: Op<'c>,
    grid: &Grid,
    symbols: &Symbols<'c>,
    rewriter: &Rewriter,
) -> Result<(), Error<'c>> {
    let site = Site { op, grid, symbols };
    let results = match structure::name(op).trim_start_matches("stablehlo.") {
        "replica_id" => site.id(Axis::Replicas),
        "partition_id" => site.id(Axis::Partitions),
        _ if op.operand_count() != op.result_count() => {
            return Err(Error::new(op, "must have a result for each operand, and no dynamic root"));
        }
        "collective_permute" => site.permute()?,
        "collective_broadcast" => site.broadcast()?,
        "all_gather" => site.collective("mpi.allgather", &[("axis", "all_gather_dim")])?,
        "all_to_all" => site.collective(
            "mpi.alltoall",
            &[("split_axis", "split_dimension"), ("concat_axis", "concat_dimension")],
        )?,
        "reduce_scatter" => {
            site.collective("mpi.reduce_scatter", &[("axis", "scatter_dimension")])?
        }
        _ => site.collective("mpi.allreduce", &[])?,
    };
    rewriter.replace(op, &results);
    Ok(())
}

struct Site<'a, 'c> {
    op: Op<'c>,
    grid: &'a Grid,
    symbols: &'a Symbols<'c>,
}

type Named<'c> = Vec<(&'static str, Attribute<'c>)>;

impl<'c> Site<'_, 'c> {
    /// `axes` pairs each of the new op's axes with the old one's name for it.
    fn collective(
        &self,
        name: &str,
        axes: &[(&'static str, &str)],
    ) -> Result<Vec<Val<'c>>, Error<'c>> {
        let op = self.op;
        let mut named = self.groups(self.grid.groups(op, self.symbols)?)?;
        for &(ours, theirs) in axes {
            named.push((
                ours,
                attributes::get(op, theirs)
                    .ok_or_else(|| Error::new(op, format!("lacks '{theirs}'")))?,
            ));
        }
        let (mut operands, results) =
            (structure::operands(op), structure::types(&structure::results(op)));
        if op.region_count() > 0 {
            named.push((
                "reduction",
                attributes::string(op.context(), &self.reduction()?.to_string()),
            ));
            // The results have the reducer's element type, which may be wider than the operands'.
            for (operand, &result) in operands.iter_mut().zip(&results) {
                let wide = types::shape(result)
                    .and_then(|(_, element)| types::with_element(operand.r#type(), element));
                *operand = self.convert(*operand, wide.unwrap_or(operand.r#type()));
            }
        }
        Ok(match name {
            "mpi.allreduce" => {
                structure::results(build::insert(op, name, &operands, &results, &named))
            }
            _ => operands
                .iter()
                .zip(results)
                .map(|(&operand, result)| self.make(name, &[operand], result, &named))
                .collect(),
        })
    }

    fn reduction(&self) -> Result<Reduction, Error<'c>> {
        let recognise = || {
            let block = structure::blocks(self.op).next()?;
            let (&[a, b], &[step, end]) =
                (&structure::arguments(block)[..], &Vec::from_iter(structure::ops(block))[..])
            else {
                return None;
            };
            let is_plain = [[a, b], [b, a]].iter().any(|pair| structure::operands(step) == pair)
                && structure::operands(end) == structure::results(step);
            let name = structure::name(step).strip_prefix("stablehlo.").filter(|_| is_plain)?;
            hlolink_grid::reduction_of(name)
        };
        recognise().ok_or_else(|| {
            Error::new(self.op, format!("has a reducer that no MPI reduction matches; it must be one {} of its two arguments", REDUCERS.map(|(name, _)| name).join(", ")))
        })
    }

    /// A rank that no pair sends to gets zeros, as it does from the peer -1.
    fn permute(&self) -> Result<Vec<Val<'c>>, Error<'c>> {
        let (op, ranks) = (self.op, self.grid.ranks());
        let pairs = self.grid.groups(op, self.symbols)?.unwrap_or_default();
        let peers = Peers::of(&pairs, ranks.unwrap_or(1) as usize)
            .map_err(|fault| Error::new(op, fault.to_string()))?;
        let mut named = self.groups(ranks.map(|ranks| vec![(0..ranks).collect()]))?;
        named.extend(
            ["send_tag", "recv_tag"]
                .map(|name| (name, attributes::int(op.context(), 64, PERMUTE_TAG))),
        );
        let [to, from] = [peers.destinations, peers.sources].map(|table| self.own_entry(&table));
        Ok(structure::operands(op)
            .into_iter()
            .map(|operand| {
                self.make("mpi.sendrecv", &[operand, to, from], operand.r#type(), &named)
            })
            .collect())
    }

    /// Each group's first rank is its root. A rank in no group gets zeros.
    fn broadcast(&self) -> Result<Vec<Val<'c>>, Error<'c>> {
        let (op, mut groups) = (self.op, self.grid.groups(self.op, self.symbols)?);
        let mut is_member = vec![0; self.grid.ranks().unwrap_or(0) as usize];
        groups.iter().flatten().flatten().for_each(|&rank| is_member[rank as usize] = 1);
        let outsiders = (0..)
            .zip(&is_member)
            .filter(|(_, is_member)| **is_member == 0)
            .map(|(rank, _)| vec![rank]);
        groups.iter_mut().for_each(|groups| groups.extend(outsiders.clone()));
        let named = self.groups(groups)?;
        let broadcast = |operand: Val<'c>| {
            let r#type = operand.r#type();
            let result = self.make("mpi.bcast", &[operand], r#type, &named);
            if !is_member.contains(&0) {
                return result;
            }
            let (bit, dims) = (
                types::integer(op.context(), 1),
                types::shape(r#type).map(|shape| shape.0).unwrap_or_default(),
            );
            let zeros = self.convert(self.numbers(&dims, "0"), r#type);
            let keeps = self.convert(self.own_entry(&is_member), types::tensor(&[], bit));
            self.make("stablehlo.select", &[keeps, result, zeros], r#type, &[])
        };
        Ok(structure::operands(op).into_iter().map(broadcast).collect())
    }

    fn id(&self, axis: Axis) -> Vec<Val<'c>> {
        let id = match *self.grid {
            Grid::Open(own) if own == axis => self.rank(),
            Grid::Open(_) => self.numbers(&[], "0"),
            Grid::Known { partitions, .. } => {
                let (rank, name) = (
                    self.rank(),
                    if axis == Axis::Replicas { "stablehlo.divide" } else { "stablehlo.remainder" },
                );
                self.make(
                    name,
                    &[rank, self.numbers(&[], &partitions.to_string())],
                    rank.r#type(),
                    &[],
                )
            }
        };
        structure::results(self.op)
            .into_iter()
            .map(|result| self.convert(id, result.r#type()))
            .collect()
    }

    /// Groups are given even where they are the world, so that the runtime checks the number of ranks.
    fn groups(&self, groups: Option<Vec<Vec<i64>>>) -> Result<Named<'c>, Error<'c>> {
        let (Some(groups), context) = (groups, self.op.context()) else { return Ok(Vec::new()) };
        let mut all = groups.concat();
        all.sort_unstable();
        if !all.into_iter().eq(0..self.grid.ranks().unwrap_or(0)) {
            return Err(Error::new(self.op, "must have each process in exactly one of its groups"));
        }
        let list = |group: &Vec<i64>| {
            attributes::list(
                context,
                &Vec::from_iter(group.iter().map(|&rank| attributes::int(context, 64, rank))),
            )
        };
        Ok(vec![("groups", attributes::list(context, &Vec::from_iter(groups.iter().map(list))))])
    }

    fn rank(&self) -> Val<'c> {
        let world = self.groups(self.grid.ranks().map(|ranks| vec![(0..ranks).collect()]));
        self.make("mpi.comm_rank", &[], self.integers(&[]), &world.unwrap_or_default())
    }

    /// The table's entry at the caller's rank.
    fn own_entry(&self, table: &[i64]) -> Val<'c> {
        let all = self.numbers(&[table.len() as i64], &format!("{table:?}"));
        let sizes = [("slice_sizes", attributes::i64_array(self.op.context(), &[1]))];
        let own =
            self.make("stablehlo.dynamic_slice", &[all, self.rank()], self.integers(&[1]), &sizes);
        self.make("stablehlo.reshape", &[own], self.integers(&[]), &[])
    }

    fn integers(&self, dims: &[i64]) -> Type<'c> {
        types::tensor(dims, types::integer(self.op.context(), 32))
    }

    fn numbers(&self, dims: &[i64], values: &str) -> Val<'c> {
        let dims: Vec<_> = dims.iter().map(|&dim| dim.max(0)).collect();
        let value = attributes::parse(
            self.op.context(),
            &format!("dense<{values}> : {}", self.integers(&dims)),
        );
        build::constant(self.op, value.expect("hlolink wrote the attribute"))
    }

    fn convert(&self, value: Val<'c>, r#type: Type<'c>) -> Val<'c> {
        if value.r#type() == r#type {
            value
        } else {
            self.make("stablehlo.convert", &[value], r#type, &[])
        }
    }

    fn make(
        &self,
        name: &str,
        operands: &[Val<'c>],
        result: Type<'c>,
        named: &[(&str, Attribute<'c>)],
    ) -> Val<'c> {
        build::value(self.op, name, operands, result, named)
    }
}
