//! Gives another pipeline's tiles static shapes, by giving the last and shorter one code of its own.

use std::collections::HashSet;

use hlolink_dialect::ir::{Id, Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{Operation, TypeLike, ValueLike};

use super::COUNTED_LOOPS;
use crate::kernel::func::cost;
use crate::kernel::func::unit::{Outcome, Unit, parameters};

/// Each doubles the code of the loops within it.
const MOST_PEELED: usize = 3;

pub fn run<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    let mut peeled = Vec::new();
    for op in structure::find_all(unit.module(), &["linalg.generic"]) {
        let indices = indices_behind_shapes(op);
        let around = structure::ancestors(op).filter(|&outer| {
            COUNTED_LOOPS.contains(&structure::name(outer)) && outer.result_count() == 0
        });
        let mut dims = Vec::new();
        for outer in around {
            let is_behind =
                |&(_, index): &(usize, Val<'c>)| indices.contains(&structure::value_id(index));
            let depth = structure::ancestors(outer).count();
            dims.extend(
                parameters(outer)
                    .into_iter()
                    .enumerate()
                    .filter(is_behind)
                    .map(|(dim, _)| (depth, outer, dim)),
            );
        }
        if dims.len() <= MOST_PEELED {
            dims.retain(|one| !peeled.contains(one));
            peeled.extend(dims);
        }
    }
    if peeled.is_empty() {
        return Ok(());
    }
    // From the inside out, so that a copy of a loop has the copies within it.
    peeled.sort_by_key(|&(depth, ..)| std::cmp::Reverse(depth));
    let mut copies: Vec<(Op<'c>, Op<'c>)> = Vec::new();
    for (_, op, dim) in peeled {
        let parts: Vec<_> =
            copies.iter().filter(|copy| copy.0 == op).map(|copy| copy.1).chain([op]).collect();
        copies.extend(parts.into_iter().filter_map(|part| Some((op, peel(unit, part, dim)?))));
    }
    unit.run("canonicalize,int-range-optimizations,canonicalize,cse")
}

/// The values that a `linalg` op's sizes are computed from, if a minimum is among them.
fn indices_behind_shapes(op: Op<'_>) -> HashSet<Id> {
    let is_dynamic = |value: &Val<'_>| {
        types::memref_shape(value.r#type()).is_some_and(|(dims, _)| dims.iter().any(|&dim| dim < 0))
    };
    let mut pending: Vec<_> = structure::operands(op)
        .into_iter()
        .filter(is_dynamic)
        .map(|value| (value, false))
        .collect();
    let (mut seen, mut found) = (HashSet::new(), HashSet::new());
    while let Some((value, is_limited)) = pending.pop() {
        if !seen.insert((structure::value_id(value), is_limited)) {
            continue;
        }
        match structure::definition(value) {
            Some(maker) => {
                let is_limited = is_limited || structure::name(maker).starts_with("arith.min");
                pending.extend(
                    structure::operands(maker).into_iter().map(|operand| (operand, is_limited)),
                );
            }
            None => found.extend(is_limited.then(|| structure::value_id(value))),
        }
    }
    found
}

/// Moves the last trip along one dimension into a copy of the loop, and gives that.
fn peel<'c>(unit: &Unit<'c>, op: Op<'c>, dim: usize) -> Option<Op<'c>> {
    let ranges = cost::ranges(op);
    let trips = i64::try_from(cost::trips(ranges[dim])?).ok().filter(|&trips| trips > 1)?;
    let [lower, _, step] = ranges[dim].map(cost::constant);
    ranges[dim][0].r#type().is_index().then_some(())?;
    attributes::get(op, "unsignedCmp").is_none().then_some(())?;
    let last = lower? + (trips - 1) * step?;
    // The bounds are tight, so that upstream's analysis finds each index's true range.
    let [before_last, last, end] =
        [last - step? + 1, last, last + 1].map(|bound| unit.index(op, bound));
    let copy = structure::insert_before(op.next_in_block()?, Operation::clone(&op));
    let mut operands = structure::operands(op);
    operands[ranges.len() + dim] = before_last;
    structure::set_operands(op, &operands);
    [operands[dim], operands[ranges.len() + dim]] = [last, end];
    structure::set_operands(copy, &operands);
    Some(copy)
}
