//! Splits loops that do several things, so that the one that sums can be raised.

use hlolink_dialect::ir::{Op, Val, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{Operation, ValueLike};

use super::COUNTED_LOOPS;
use super::body::is_pure;
use crate::kernel::func::unit::{MAIN, Unit, parameters};
use crate::kernel::func::{cost, memory};

pub fn within<'c>(unit: &Unit<'c>, parent: Op<'c>) {
    for op in structure::blocks(parent).flat_map(structure::ops).collect::<Vec<_>>() {
        if distribute(unit, op).is_none() {
            within(unit, op);
        }
    }
}

/// Gives each statement of some loops a copy of them, if one sums in memory. That takes the zeroing of a
/// result, and what is done with it afterwards, out of the way.
fn distribute<'c>(unit: &Unit<'c>, outer: Op<'c>) -> Option<()> {
    let is_loop =
        |op: Op<'c>| COUNTED_LOOPS.contains(&structure::name(op)) && op.result_count() == 0;
    let is_statement = |&op: &Op<'c>| is_loop(op) || structure::name(op) == "memref.store";
    let (mut statements, mut indices) = (vec![outer], Vec::new());
    while let [only] = statements[..] {
        is_loop(only).then_some(())?;
        indices.extend(parameters(only));
        statements =
            structure::blocks(only).flat_map(structure::ops).filter(is_statement).collect();
    }
    (statements.iter().any(|&op| sums_in_memory(op))
        && are_trips_apart(unit.function(MAIN), outer, &indices))
    .then_some(())?;
    check_loads_are_fresh(outer, &statements)?;

    let all = structure::descendants(outer);
    for &kept in &statements {
        let copy = structure::insert_before(outer, Operation::clone(&outer));
        let copies = all.iter().zip(structure::descendants(copy));
        let others: Vec<_> =
            copies.filter(|(op, _)| **op != kept && statements.contains(op)).collect();
        others.into_iter().for_each(|(_, other)| unit.rewriter.erase(other));
    }
    unit.rewriter.erase(outer);
    Some(())
}

/// Whether a loop of constant length stores to one element on all of its trips.
fn sums_in_memory(op: Op<'_>) -> bool {
    let stays = |store: Op<'_>| !structure::operands(store)[2..].contains(&parameters(op)[0]);
    structure::name(op) == "scf.for"
        && cost::of(op).is_some()
        && structure::find_all(op, &["memref.store"]).into_iter().any(stays)
}

/// Whether the loops only compute, load and store, and trips with other values of these indices never touch an
/// element that is written.
fn are_trips_apart<'c>(main: Op<'c>, outer: Op<'c>, indices: &[Val<'c>]) -> bool {
    const STRUCTURE: [&str; 6] =
        ["memref.load", "memref.store", "scf.for", "scf.parallel", "scf.reduce", "scf.yield"];
    let all = structure::descendants(outer);
    let accesses: Vec<_> = all.iter().filter_map(|&op| memory::accessed(op)).collect();
    let is_apart = |store: Op<'c>| {
        let Some((stored, place)) = memory::accessed(store) else { return false };
        let dims: Option<Vec<_>> =
            indices.iter().map(|index| place.iter().position(|one| one == index)).collect();
        let Some(dims) = dims
            .filter(|_| memory::is_buffer(main, stored) && !memory::has_layout(stored.r#type()))
        else {
            return false;
        };
        accesses.iter().all(|(other, at)| match *other == stored {
            true => dims.iter().all(|&dim| at[dim] == place[dim]),
            false => {
                memory::root(*other) != stored && memory::is_buffer(main, memory::root(*other))
            }
        })
    };
    all.iter().all(|&op| is_pure(op) || STRUCTURE.contains(&structure::name(op)))
        && structure::find_all(outer, &["memref.store"]).into_iter().all(is_apart)
}

/// Checks that all stores are in the statements, and that none of those uses what was loaded from written
/// memory before an earlier one ran.
fn check_loads_are_fresh<'c>(outer: Op<'c>, statements: &[Op<'c>]) -> Option<()> {
    let stores = structure::find_all(outer, &["memref.store"]);
    let written: Vec<_> = stores.iter().map(|&store| structure::operands(store)[1]).collect();
    let beside: Vec<_> = structure::ops(statements[0].block()?).collect();
    let is_within = |op: Op<'c>| {
        beside.contains(&op) || structure::ancestors(op).any(|one| statements.contains(&one))
    };
    let touches_written =
        |op: Op<'c>| structure::operands(op).iter().any(|operand| written.contains(operand));
    structure::descendants(outer)
        .into_iter()
        .all(|op| !touches_written(op) || is_within(op))
        .then_some(())?;

    let (mut fresh, mut stale) = (Vec::new(), Vec::new());
    for op in beside.iter().copied() {
        let used: Vec<_> = [vec![op], structure::descendants(op)]
            .concat()
            .into_iter()
            .flat_map(structure::operands)
            .collect();
        (!used.iter().any(|value| stale.contains(value))).then_some(())?;
        if statements.contains(&op) {
            stale.append(&mut fresh);
        } else if used.iter().any(|value| written.contains(value) || fresh.contains(value)) {
            fresh.extend(structure::results(op));
        }
    }
    Some(())
}
