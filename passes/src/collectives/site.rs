//! One op that is being replaced, and what its replacement needs to know of the grid.

use hlolink_dialect::ir::{Error, Op, Val, attributes, structure};
use hlolink_grid::Groups;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, Type, ValueLike};

use super::grid::Grid;
use crate::build;
use crate::rewriter::Rewriter;
use crate::stablehlo::Before;
use crate::symbols::Symbols;

pub struct Site<'a, 'c> {
    pub op: Op<'c>,
    pub grid: &'a Grid,
    pub symbols: &'a Symbols<'c>,
    pub rewriter: &'a Rewriter,
}

pub type Named<'c> = Vec<(&'static str, Attribute<'c>)>;

/// The operands of a collective.
pub struct Operands<'c> {
    /// One for each result.
    pub tensors: Vec<Val<'c>>,
    /// With `has_dynamic_root`, a root for each tensor. Otherwise it is empty.
    pub roots: Vec<Val<'c>>,
}

impl<'c> Site<'_, 'c> {
    pub fn at(&self) -> Before<'c> {
        Before(self.op)
    }

    pub fn result_types(&self) -> Vec<Type<'c>> {
        structure::types(&structure::results(self.op))
    }

    /// The operands of an op that has no root.
    pub fn tensors(&self) -> Result<Vec<Val<'c>>, Error<'c>> {
        if self.op.operand_count() != self.op.result_count() {
            return Err(Error::new(self.op, "must have a result for each operand"));
        }
        Ok(structure::operands(self.op))
    }

    /// The operands of an op that has a root.
    pub fn tensors_and_roots(&self) -> Result<Operands<'c>, Error<'c>> {
        let flag = attributes::get(self.op, "has_dynamic_root");
        if !flag.is_some_and(|flag| attributes::as_bool(flag).unwrap_or(true)) {
            return Ok(Operands { tensors: self.tensors()?, roots: Vec::new() });
        }
        let (at, count) = (self.at(), self.op.result_count());
        let expected = at.integers(&[count as i64]);
        let mut tensors = structure::operands(self.op);
        match tensors.pop() {
            Some(list) if list.r#type() == expected && tensors.len() == count => {
                let root = |index| at.entry(list, at.filled(&[], index));
                Ok(Operands { tensors, roots: (0..count as i64).map(root).collect() })
            }
            _ => Err(Error::new(
                self.op,
                format!(
                    "must have an operand for each result, and then '{expected}' for the roots"
                ),
            )),
        }
    }

    /// The op's groups or pairs, in ranks. `None` stands for one group of all.
    pub fn listed(&self) -> Result<Option<Groups>, Error<'c>> {
        self.grid.groups(self.op, self.symbols)
    }

    /// The attributes of an `mpi` op on the old one's groups. `axes` pairs each of the new op's axes with
    /// the old one's name for it.
    pub fn attributes(&self, axes: &[(&'static str, &str)]) -> Result<Named<'c>, Error<'c>> {
        let mut named = self.groups(self.listed()?)?;
        for &(ours, theirs) in axes {
            let axis = attributes::get(self.op, theirs);
            named.push((
                ours,
                axis.ok_or_else(|| Error::new(self.op, format!("lacks '{theirs}'")))?,
            ));
        }
        Ok(named)
    }

    /// Groups are given even where they are the world, so that the runtime checks the number of ranks.
    pub fn groups(&self, groups: Option<Groups>) -> Result<Named<'c>, Error<'c>> {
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

    /// The attributes of an `mpi` op on all ranks.
    pub fn world(&self) -> Named<'c> {
        self.groups(self.grid.ranks().map(|ranks| vec![(0..ranks).collect()])).unwrap_or_default()
    }

    pub fn rank(&self) -> Val<'c> {
        self.make("mpi.comm_rank", &[], self.at().integers(&[]), &self.world())
    }

    /// The table's entry at the caller's rank.
    pub fn own_entry(&self, table: &[i64]) -> Val<'c> {
        self.at().entry(self.at().list(table), self.rank())
    }

    pub fn make(
        &self,
        name: &str,
        operands: &[Val<'c>],
        result: Type<'c>,
        named: &[(&str, Attribute<'c>)],
    ) -> Val<'c> {
        build::value(self.op, name, operands, result, named)
    }
}
