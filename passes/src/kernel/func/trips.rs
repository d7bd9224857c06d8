//! Counts a parallel loop's trips, and narrows it to some of them.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Op, Val, structure};

use super::cost::{self, Range};
use super::unit::Unit;

/// Computes a range's trips in front of `anchor`.
pub fn trip_count<'c>(unit: &Unit<'c>, anchor: Op<'c>, [lower, upper, step]: Range<'c>) -> Val<'c> {
    let upper = unit.apply(anchor, "arith.maxsi", &[lower, upper]);
    unit.apply(
        anchor,
        "arith.ceildivui",
        &[unit.apply(anchor, "arith.subi", &[upper, lower]), step],
    )
}

/// Makes an `scf.parallel` run only the trips of its first dimension from one number up to another.
pub fn narrow<'c>(unit: &Unit<'c>, op: Op<'c>, trips: [Val<'c>; 2]) {
    let (mut operands, ranges) = (structure::operands(op), cost::ranges(op));
    let [lower, _, step] = ranges[0];
    let bound =
        |trip| unit.apply(op, "arith.addi", &[lower, unit.apply(op, "arith.muli", &[trip, step])]);
    [operands[0], operands[ranges.len()]] = trips.map(bound);
    structure::set_operands(op, &operands);
}
