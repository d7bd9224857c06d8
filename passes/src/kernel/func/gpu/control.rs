//! Decides which serial loops and branches the host runs as launches, and readies them for that.
//!
//! The host never waits for the device, so it can only repeat launches a known number of times.

use hlolink_dialect::ir::{Op, Val, attributes, structure};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use super::code::{self, Test};
use super::{block, linalg, reduce, threads};
use crate::kernel::func::unit::{MAIN, Unit, parameters};
use crate::kernel::func::{cost, memory};

/// One block does this much in the time that a few launches take.
const MOST_BLOCK_COST: u64 = 1 << 16;
/// The host repeats launches at most so often for loops that one block could do as fast.
const MOST_NEEDLESS_REPEATS: i64 = 1024;
/// A parallel loop of so few trips gives way to a loop within it that has `FEWEST_INNER_TRIPS`.
const MOST_OUTER_TRIPS: u64 = 32;
const FEWEST_INNER_TRIPS: u64 = 1 << 14;

/// Whether the op is a parallel loop, or has one in it.
pub fn holds_parallel_loop(op: Op<'_>) -> bool {
    structure::name(op) == "scf.parallel" || !threads::outer_loops(op).is_empty()
}

/// Makes a parallel loop of a few trips serial, if that frees the threads for a long one in it.
pub fn serialise_short_loops(unit: &Unit<'_>) {
    let is_long = |op| match structure::name(op) {
        "scf.parallel" => threads::trips(op).is_some_and(|trips| trips >= FEWEST_INNER_TRIPS),
        "linalg.generic" => linalg::has_threads(unit, op, FEWEST_INNER_TRIPS),
        _ => false,
    };
    for op in threads::outer_loops(unit.function(MAIN)) {
        let is_short = threads::trips(op).is_some_and(|trips| trips <= MOST_OUTER_TRIPS);
        let body = || structure::blocks(op).flat_map(structure::ops);
        if is_short
            && body().any(is_long)
            && reduce::has_own_combiners(op)
            && !threads::need_the_heap(&[op])
        {
            unit.remark(
                op,
                "its few trips run in turn, so that threads can share the loops in them",
            );
            reduce::serialise(unit, op);
        }
    }
}

/// The trips of an `scf.for`, if the host is to repeat its launches. It already repeats the loop itself so often.
pub fn trips_on_host(op: Op<'_>, repeats: i64) -> Option<i64> {
    if attributes::get(op, "unsignedCmp").is_some() {
        return None;
    }
    let trips = i64::try_from(cost::trips(cost::ranges(op)[0])?).ok()?;
    let loops = threads::outer_loops(op);
    // A block would give loops that need the heap to one thread.
    let is_cheap =
        repeats.saturating_mul(trips) <= MOST_NEEDLESS_REPEATS || threads::need_the_heap(&loops);
    let is_plain = op.result_count() == 0 && !loops.is_empty();
    (is_plain && is_cheap || is_worth_launches(op)).then_some(trips)
}

/// Whether a loop or a branch has more work than suits one block, and launches can hand its results on.
pub fn is_worth_launches(op: Op<'_>) -> bool {
    let outgrows_a_block = |&op: &Op<'_>| {
        threads::trips(op).is_none_or(|trips| trips > block::MOST_THREADS)
            && cost::of(op).is_none_or(|cost| cost > MOST_BLOCK_COST)
    };
    let loops = threads::outer_loops(op);
    loops.iter().any(outgrows_a_block)
        && !loops.iter().any(|&op| threads::need_the_heap(&[op]))
        && buffers(op).is_some()
}

/// What must hold for each block of an `scf.if` or an `scf.index_switch` to run, computed in front of it.
pub fn conditions<'c>(unit: &Unit<'c>, op: Op<'c>) -> Vec<Val<'c>> {
    let (subject, always) = (structure::operands(op)[0], unit.constant(op, "true"));
    let Some(cases) = attributes::get(op, "cases").and_then(attributes::as_i64_array) else {
        return vec![subject, unit.apply(op, "arith.xori", &[subject, always])];
    };
    let test = |test, case| code::compare(op, test, subject, unit.index(op, case));
    let is_other = cases.iter().fold(always, |so_far, &case| {
        unit.apply(op, "arith.andi", &[so_far, test(Test::Unequal, case)])
    });
    // The default's region comes first.
    [is_other].into_iter().chain(cases.iter().map(|&case| test(Test::Equal, case))).collect()
}

/// Has a loop or a branch hand on a number in place of each memref, as when it swaps two buffers. Any launch can
/// then select the buffer by that number.
pub fn number_buffers<'c>(unit: &Unit<'c>, op: Op<'c>) {
    let buffers = buffers(op).unwrap_or_default();
    let numbers: Vec<_> = (0..buffers.len()).map(|number| unit.index(op, number as i64)).collect();
    for giver in givers(op) {
        let number =
            |value| buffers.iter().position(|&one| one == value).map_or(value, |at| numbers[at]);
        structure::set_operands(
            giver,
            &structure::operands(giver).into_iter().map(number).collect::<Vec<_>>(),
        );
    }
    let renumber = |value: Val<'c>, anchor: Op<'c>| {
        let mut candidates =
            buffers.iter().zip(&numbers).filter(|pair| pair.0.r#type() == value.r#type());
        let Some((&first, &placeholder)) = candidates.next() else { return };
        let mut tests = Vec::new();
        let selected = candidates.fold(first, |others, (&buffer, &number)| {
            let is_it = code::compare(anchor, Test::Equal, placeholder, number);
            tests.extend(structure::definition(is_it).map(|test| (test, number)));
            code::select(anchor, is_it, buffer, others)
        });
        let yields: Vec<_> =
            givers(op).into_iter().map(|giver| (giver, structure::operands(giver))).collect();
        structure::replace_uses(value, selected);
        // Those hand on the number itself.
        yields.iter().for_each(|(giver, operands)| structure::set_operands(*giver, operands));
        value.set_type(placeholder.r#type());
        tests
            .into_iter()
            .for_each(|(test, number)| structure::set_operands(test, &[value, number]));
    };
    let first =
        structure::blocks(op).flat_map(structure::ops).next().expect("a block has a terminator");
    parameters(op).into_iter().for_each(|carried| renumber(carried, first));
    let next = op.next_in_block().expect("a terminator follows");
    structure::results(op).into_iter().for_each(|result| renumber(result, next));
}

/// The memrefs that a loop or a branch hands on. Gives `None` if one is made within it.
fn buffers(op: Op<'_>) -> Option<Vec<Val<'_>>> {
    let mut buffers = Vec::new();
    for value in givers(op)
        .into_iter()
        .flat_map(structure::operands)
        .filter(|&value| memory::is_memref(value))
    {
        if structure::definition(value).is_some_and(|maker| {
            structure::ancestors(maker).any(|around| structure::id(around) == structure::id(op))
        }) {
            return None;
        }
        if !parameters(op).contains(&value) && !buffers.contains(&value) {
            buffers.push(value);
        }
    }
    Some(buffers)
}

/// The ops whose operands become the results of a loop or a branch: itself, and the ends of its blocks.
fn givers(op: Op<'_>) -> Vec<Op<'_>> {
    [op].into_iter()
        .chain(structure::blocks(op).filter_map(|block| structure::ops(block).last()))
        .collect()
}
