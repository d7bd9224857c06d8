//! Gives the trips of an `scf.parallel` to threads, so that neighbours make neighbouring trips.

use hlolink_contract::Launch;
use hlolink_dialect::ir::{Op, Val, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Operation, ValueLike};

use super::code::{self, Test};
use crate::build;
use crate::kernel::func::unit::{Outcome, Unit, parameters};
use crate::kernel::func::{allocations, cost, memory};

/// The threads of a block.
pub const MOST: u32 = 256;
pub const ONE: Launch = Launch { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
pub const WARP: u64 = 32;
/// Enough to fill the largest GPU. It is for loops whose length the data decides, and for reductions.
pub const ENOUGH_THREADS: u64 = 1 << 18;
/// With one short trip a thread, too few loads are in flight to reach the memory's bandwidth.
const TRIPS_IN_FLIGHT: u64 = 4;
pub const MOST_SHORT_COST: u64 = 64;

const THREAD: &str = "llvm.nvvm.read.ptx.sreg.tid.x";
const BLOCK: &str = "llvm.nvvm.read.ptx.sreg.ctaid.x";

/// The trips of all of a loop's dimensions together, unless the data decides.
pub fn trips(op: Op<'_>) -> Option<u64> {
    let multiply = |all: u64, range| Some(all.saturating_mul(cost::trips(range)?));
    cost::ranges(op).into_iter().try_fold(1, multiply)
}

/// The parallel loops in an op that lie in no other there.
pub fn outer_loops(op: Op<'_>) -> Vec<Op<'_>> {
    structure::find_outermost(op, &|op| structure::name(op) == "scf.parallel")
}

/// Whether a thread that runs these loops may call `malloc`. The heap is too small for many such threads.
pub fn need_the_heap(loops: &[Op<'_>]) -> bool {
    let mut room = Some(allocations::GPU_STACK_BYTES);
    for &op in loops {
        for maker in structure::find_all(op, &memory::ALLOCATIONS) {
            let memref = structure::results(maker)[0];
            let stays = allocations::stays_in_its_block(maker, &memory::users(op, memref));
            let bytes = allocations::bytes(memref.r#type()).filter(|_| stays);
            room = room.zip(bytes).and_then(|(room, bytes)| room.checked_sub(bytes));
        }
    }
    room.is_none()
}

/// The number of the thread in its block, in front of `anchor`.
pub fn thread<'c>(unit: &Unit<'c>, anchor: Op<'c>) -> Outcome<'c, Val<'c>> {
    read_register(unit, anchor, THREAD)
}

fn read_register<'c>(unit: &Unit<'c>, anchor: Op<'c>, name: &str) -> Outcome<'c, Val<'c>> {
    unit.absorb(&unit.sibling(&format!("func.func private @{name}() -> i32"))?);
    let number = unit.call(anchor, name, &[], unit.r#type("i32"));
    Ok(build::value(anchor, "arith.index_castui", &[number], unit.r#type("index"), &[]))
}

/// Replaces a flattened loop that has no results by one thread's share of it.
pub fn share<'c>(unit: &Unit<'c>, op: Op<'c>) -> Outcome<'c, Launch> {
    let range = cost::ranges(op)[0];
    let (known, total) = (cost::trips(range), range[1]);
    // Each copy of a trip would take more of the stack.
    let is_short = cost::of_outer_trip(op).is_some_and(|cost| cost <= MOST_SHORT_COST)
        && structure::find_all(op, &memory::ALLOCATIONS).is_empty();
    let each = if is_short && known.is_some_and(|trips| trips > ENOUGH_THREADS) {
        TRIPS_IN_FLIGHT
    } else {
        1
    };
    let trips = known.unwrap_or(ENOUGH_THREADS).max(1);
    let threads = trips.min(MOST.into()).next_multiple_of(WARP);
    let blocks = trips.div_ceil(threads * each).min(i32::MAX as u64);

    let (thread, block) = (thread(unit, op)?, read_register(unit, op, BLOCK)?);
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
        let [whole, partial] = [Test::AtMost, Test::Above]
            .map(|test| code::when(end, code::compare(end, test, stop, total)));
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

/// Copies one trip of a flattened loop to the front of `anchor`.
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
