//! Turns each long `scf.parallel` that has results into a tree of loops that have none.

use hlolink_dialect::ir::{Block, Op, Val, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, ValueLike};

use super::tree::{self, Tree};
use super::{code, threads};
use crate::build;
use crate::kernel::func::flatten::flatten;
use crate::kernel::func::unit::{MAIN, Unit};
use crate::kernel::func::{cost, memory, reductions};

/// One thread does this much in the time that further launches would take.
const MOST_SERIAL_COST: u64 = 1024;

pub fn split_all(unit: &Unit<'_>) {
    for op in threads::outer_loops(unit.function(MAIN)) {
        if op.result_count() == 0 {
            continue;
        }
        match obstacle(op) {
            Some(obstacle) => unit.remark(op, format!("runs on one thread: {obstacle}")),
            None => split(unit, op),
        }
    }
}

fn obstacle(op: Op<'_>) -> Option<&'static str> {
    let (_, end) = body_and_end(op);
    if cost::of(op).is_some_and(|cost| cost <= MOST_SERIAL_COST) {
        Some("it takes only microseconds")
    } else if structure::results(op).into_iter().any(memory::is_memref) {
        Some("it reduces memrefs")
    } else if !has_own_combiners(op) {
        Some("its scf.reduce uses a value of the trip that is not an operand")
    } else if threads::need_the_heap(&[op]) && !structure::blocks(end).all(is_commutative) {
        Some("each trip takes memory from the heap")
    } else {
        None
    }
}

fn split<'c>(unit: &Unit<'c>, op: Op<'c>) {
    let term_cost = cost::of(op).zip(threads::trips(op)).map(|(cost, trips)| cost / trips.max(1));
    let op = flatten(unit, op);
    let (body, end) = body_and_end(op);
    let combine =
        |anchor, earlier: &[Val<'c>], later: &[Val<'c>]| combine(unit, op, anchor, earlier, later);
    let tree = Tree {
        unit,
        rows: 1,
        rows_are_neighbours: false,
        types: structure::results(op).iter().map(ValueLike::r#type).collect(),
        combine: &combine,
        is_commutative: structure::blocks(end).all(is_commutative),
    };
    let term = |anchor, _, trip| build::inline_copy(anchor, body, &[trip], &unit.rewriter);
    let last = tree.build(op, cost::ranges(op)[0][1], term_cost, &term);
    let totals = tree.total(op, &last, unit.index(op, 0), &structure::operands(op)[3..]);
    unit.remark(op, tree::SHARED);
    unit.rewriter.replace(op, &totals);
}

/// Replaces a parallel loop by a serial one. It must have its [own combiners](has_own_combiners).
pub fn serialise<'c>(unit: &Unit<'c>, op: Op<'c>) {
    let op = flatten(unit, op);
    let initial = &structure::operands(op)[3..];
    let results = code::repeat(op, cost::ranges(op)[0], initial, |end, trip, so_far| {
        let terms = build::inline_copy(end, body_and_end(op).0, &[trip], &unit.rewriter);
        combine(unit, op, end, so_far, &terms)
    });
    unit.rewriter.replace(op, &results);
}

/// Whether the regions of a loop's `scf.reduce` use nothing of a trip, and so can be copied elsewhere.
pub fn has_own_combiners<'c>(op: Op<'c>) -> bool {
    let (body, end) = body_and_end(op);
    let is_of_a_trip = |value: Val<'c>| match structure::definition(value) {
        Some(maker) => maker.block() == Some(body),
        None => structure::arguments(body).contains(&value),
    };
    !structure::descendants(end).into_iter().flat_map(structure::operands).any(is_of_a_trip)
}

/// Copies the regions of a loop's `scf.reduce` to the front of `anchor`.
fn combine<'c>(
    unit: &Unit<'c>,
    op: Op<'c>,
    anchor: Op<'c>,
    earlier: &[Val<'c>],
    later: &[Val<'c>],
) -> Vec<Val<'c>> {
    let mut joined = Vec::new();
    for (at, combiner) in structure::blocks(body_and_end(op).1).enumerate() {
        joined.extend(build::inline_copy(
            anchor,
            combiner,
            &[earlier[at], later[at]],
            &unit.rewriter,
        ));
    }
    joined
}

fn body_and_end(op: Op<'_>) -> (Block<'_>, Op<'_>) {
    let body = structure::blocks(op).next().expect("the loop is valid");
    (body, body.terminator().expect("the loop is valid"))
}

/// Whether a region of an `scf.reduce` is one op that is known not to mind the order of its operands.
fn is_commutative(combiner: Block<'_>) -> bool {
    let [op, end] = structure::ops(combiner).collect::<Vec<_>>()[..] else { return false };
    let name = structure::name(op);
    (reductions::takes_any_order(op)
        || reductions::ROUNDING_FOLDS.contains(&name)
        || name == "complex.add")
        && structure::arguments(combiner)
            .iter()
            .all(|argument| structure::operands(op).contains(argument))
        && structure::operands(end) == structure::results(op)
}
