//! Gives the trips of an `scf.parallel` to threads, so that neighbours make neighbouring trips.

use hlolink_contract::Launch;
use hlolink_dialect::ir::{Op, Val, attributes, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Operation, ValueLike};

use crate::build;
use crate::kernel::func::cost;
use crate::kernel::func::flatten::flatten;
use crate::kernel::func::reductions::{self, Cut};
use crate::kernel::func::unit::{Outcome, Unit, parameters};

/// The threads of a block.
pub const MOST: u32 = 256;
pub const ONE: Launch = Launch { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
const WARP: u64 = 32;
/// Enough to fill the largest GPU. It is for loops whose length the data decides, and for reductions.
const ENOUGH_THREADS: u64 = 1 << 18;
/// With one short trip a thread, too few loads are in flight to reach the memory's bandwidth.
const TRIPS_IN_FLIGHT: u64 = 4;
const MOST_SHORT_COST: u64 = 64;
/// One thread reduces this many partial results.
const FAN_IN: u64 = 64;

const THREAD: &str = "llvm.nvvm.read.ptx.sreg.tid.x";
const BLOCK: &str = "llvm.nvvm.read.ptx.sreg.ctaid.x";

/// Rewrites a loop as one of a single dimension, from 0 in steps of 1. If it has results, loops that
/// have none do all but the last of its work.
pub fn prepare<'c>(unit: &Unit<'c>, op: Op<'c>) -> Outcome<'c> {
    let is_short = cost::of(op).is_some_and(|cost| cost <= FAN_IN * MOST_SHORT_COST);
    let mut op = flatten(unit, op);
    let mut parts = cost::trips(cost::ranges(op)[0]).unwrap_or(u64::MAX).min(ENOUGH_THREADS);
    while op.result_count() > 0 && !is_short && parts > 1 {
        let Some([_, total]) = reductions::split(unit, op, Cut::Interleaved(parts as usize))?
        else {
            break;
        };
        (op, parts) = (total, parts.div_ceil(FAN_IN));
    }
    Ok(())
}

/// Replaces a prepared loop that has no results by one thread's share of it.
pub fn share<'c>(unit: &Unit<'c>, op: Op<'c>) -> Outcome<'c, Launch> {
    let (range, context) = (cost::ranges(op)[0], op.context());
    let (known, total) = (cost::trips(range), range[1]);
    let is_short = cost::of_outer_trip(op).is_some_and(|cost| cost <= MOST_SHORT_COST);
    let each = if is_short && known.is_some_and(|trips| trips > ENOUGH_THREADS) {
        TRIPS_IN_FLIGHT
    } else {
        1
    };
    let trips = known.unwrap_or(ENOUGH_THREADS).max(1);
    let threads = trips.min(MOST.into()).next_multiple_of(WARP);
    let blocks = trips.div_ceil(threads * each).min(i32::MAX as u64);

    unit.absorb(&unit.sibling(&format!(
        "func.func private @{THREAD}() -> i32\nfunc.func private @{BLOCK}() -> i32"
    ))?);
    let [thread, block] = [THREAD, BLOCK].map(|name| {
        let number = unit.call(op, name, &[], unit.r#type("i32"));
        build::value(op, "arith.index_castui", &[number], total.r#type(), &[])
    });
    let [width, tile, all] = [threads, threads * each, threads * each * blocks]
        .map(|number| unit.index(op, number as i64));
    let add = |anchor, a, b| unit.apply(anchor, "arith.addi", &[a, b]);
    let repeat = |anchor, range: [Val<'c>; 3]| {
        let (_, end) = build::with_body(anchor, "scf.for", &range, &[], &[], "scf.yield");
        (
            end.block()
                .expect("it was made in a block")
                .add_argument(total.r#type(), op.location()),
            end,
        )
    };
    // A block takes tiles in turn, which is only one unless the data decides.
    let (start, end) = repeat(op, [unit.apply(op, "arith.muli", &[block, tile]), total, all]);
    let (first, stop) = (add(end, start, thread), add(end, start, tile));
    let mut tail = end;
    if each > 1 {
        // A whole tile needs no test between its trips, so their loads can all go first.
        let [whole, partial] = [3, 4].map(|predicate| {
            let predicate = [("predicate", attributes::int(context, 64, predicate))];
            let holds =
                build::insert(end, "arith.cmpi", &[stop, total], &[unit.r#type("i1")], &predicate);
            build::with_body(end, "scf.if", &structure::results(holds), &[], &[], "scf.yield").1
        });
        for trip in 0..each {
            inline(unit, op, add(whole, first, unit.index(whole, (trip * threads) as i64)), whole);
        }
        tail = partial;
    }
    let (index, end) =
        repeat(tail, [first, unit.apply(tail, "arith.minsi", &[stop, total]), width]);
    inline(unit, op, index, end);
    unit.rewriter.erase(op);
    Ok(Launch { grid: [blocks as u32, 1, 1], block: [threads as u32, 1, 1], shared_bytes: 0 })
}

/// Copies one trip of a prepared loop to the front of `anchor`.
fn inline<'c>(unit: &Unit<'c>, op: Op<'c>, index: Val<'c>, anchor: Op<'c>) {
    let copy = structure::insert_before(anchor, Operation::clone(&op));
    structure::replace_uses(parameters(copy)[0], index);
    let inner = body(copy);
    inner[..inner.len() - 1].iter().for_each(|&inner| structure::move_before(inner, anchor));
    unit.rewriter.erase(copy);
}

fn body(op: Op<'_>) -> Vec<Op<'_>> {
    structure::blocks(op).flat_map(structure::ops).collect()
}
