//! What a nest computes on each trip: ops with no effect, which stay where they were found and are copied.

use std::collections::HashMap;

use hlolink_contract::{DType, Kind};
use hlolink_dialect::ir::{Op, Val, structure, types};
use melior::ir::{Operation, TypeLike, ValueLike};

use crate::kernel::func::reductions::takes_any_order;
use crate::kernel::func::{cost, memory};

#[derive(Clone, Default)]
pub struct Body<'c> {
    /// The value that each input gives it.
    pub inputs: Vec<Val<'c>>,
    /// The values that are an output's old element, each with that output's number.
    pub olds: Vec<(Val<'c>, usize)>,
    /// The values that are a loop's index, each with that loop's number.
    pub indices: Vec<(Val<'c>, usize)>,
    pub ops: Vec<Op<'c>>,
    /// Each output's new element.
    pub results: Vec<Val<'c>>,
}

/// Whether an op only computes numbers from numbers.
pub fn is_pure(op: Op<'_>) -> bool {
    const PREFIXES: [&str; 6] = ["affine.apply", "arith.", "complex.", "index.", "math.", "ub."];
    PREFIXES.iter().any(|prefix| structure::name(op).starts_with(prefix))
        && !structure::operands(op).into_iter().any(memory::is_memref)
}

impl<'c> Body<'c> {
    /// In simple operations.
    pub fn cost(&self) -> i64 {
        let is_free = |op: Op<'c>| ["arith.constant", "arith.extf"].contains(&structure::name(op));
        let costs = self.ops.iter().filter(|&&op| !is_free(op)).filter_map(|&op| cost::of(op));
        costs.sum::<u64>().max(1) as i64
    }

    /// Whether it can work on vectors of its operands' elements.
    pub fn has_vector_form(&self) -> bool {
        let is_plain = |value: Val<'c>| {
            let kind = types::dtype(value.r#type()).map(DType::kind);
            value.r#type().is_index() || matches!(kind, Some(Kind::Float | Kind::Signed))
        };
        let has_form = |&op: &Op<'c>| {
            let values = [structure::operands(op), structure::results(op)].concat();
            ["affine.", "arith.", "math."]
                .iter()
                .any(|prefix| structure::name(op).starts_with(prefix))
                && values.iter().all(|&value| is_plain(value) || value.r#type().is_integer())
        };
        // A vector of `i1` is packed in memory.
        self.inputs.iter().chain(&self.results).all(|&value| is_plain(value))
            && self.ops.iter().all(has_form)
    }

    /// The op that folds a term into each output, if all of them may take their terms in any order.
    pub fn combiners(&self) -> Option<Vec<Op<'c>>> {
        let uses = |value: Val<'c>| {
            let operands = self.ops.iter().flat_map(|&op| structure::operands(op));
            operands.chain(self.results.iter().copied()).filter(|&used| used == value).count()
        };
        let combiner = |(output, &result): (usize, &Val<'c>)| {
            let op = structure::definition(result).filter(|op| self.ops.contains(op))?;
            let olds = self.olds.iter().filter(|old| old.1 == output).map(|old| old.0);
            let [old] = olds.collect::<Vec<_>>()[..] else { return None };
            let is_fold =
                structure::operands(op).contains(&old) && uses(old) == 1 && uses(result) == 1;
            (is_fold && takes_any_order(op)).then_some(op)
        };
        self.results.iter().enumerate().map(combiner).collect()
    }

    /// Copies it in front of `anchor`, and gives the results.
    pub fn copy(
        &self,
        anchor: Op<'c>,
        arguments: &[Val<'c>],
        mut index: impl FnMut(usize) -> Val<'c>,
    ) -> Vec<Val<'c>> {
        let (inputs, outputs) = arguments.split_at(self.inputs.len());
        let pairs = self.inputs.iter().copied().zip(inputs.iter().copied());
        let pairs = pairs.chain(self.olds.iter().map(|&(old, output)| (old, outputs[output])));
        let pairs = pairs.chain(self.indices.iter().map(|&(old, dim)| (old, index(dim))));
        let mut copies: HashMap<_, _> =
            pairs.map(|(old, new)| (structure::value_id(old), new)).collect();
        for &op in &self.ops {
            let copy = structure::insert_before(anchor, Operation::clone(&op));
            let own = |old| copies.get(&structure::value_id(old)).copied().unwrap_or(old);
            let operands: Vec<_> = structure::operands(op).into_iter().map(own).collect();
            structure::set_operands(copy, &operands);
            copies.extend(
                structure::results(op)
                    .into_iter()
                    .map(structure::value_id)
                    .zip(structure::results(copy)),
            );
        }
        self.results
            .iter()
            .map(|&old| copies.get(&structure::value_id(old)).copied().unwrap_or(old))
            .collect()
    }
}
