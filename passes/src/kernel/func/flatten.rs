//! Joins a parallel loop's dimensions into one.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Op, structure};

use super::trips::trip_count;
use super::unit::{Unit, parameters};
use super::{cost, reductions};

/// Makes an `scf.parallel` one of a single dimension. The last dimension changes fastest, as it does in memory.
pub fn flatten<'c>(unit: &Unit<'c>, op: Op<'c>) -> Op<'c> {
    let ranges = cost::ranges(op);
    let count = |&range| match cost::trips(range).and_then(|trips| trips.try_into().ok()) {
        Some(trips) => unit.index(op, trips),
        None => trip_count(unit, op, range),
    };
    let counts: Vec<_> = ranges.iter().map(count).collect();
    let [zero, one] = [0, 1].map(|number| unit.index(op, number));
    let total = counts.iter().fold(one, |total, &count| {
        match cost::constant(total).zip(cost::constant(count)).and_then(|(a, b)| a.checked_mul(b)) {
            Some(product) => unit.index(op, product),
            None => unit.apply(op, "arith.muli", &[total, count]),
        }
    });
    let initial = &structure::operands(op)[3 * ranges.len()..];
    let (flat, mut rest, placeholder) = reductions::parallel_loop(op, [zero, total, one], initial);
    for (dim, (([lower, _, step], count), old)) in
        ranges.into_iter().zip(counts).zip(parameters(op)).enumerate().rev()
    {
        let apply = |name, a, b| unit.apply(placeholder, name, &[a, b]);
        let trip = if dim == 0 { rest } else { apply("arith.remui", rest, count) };
        rest = apply("arith.divui", rest, count);
        structure::replace_uses(old, apply("arith.addi", lower, apply("arith.muli", trip, step)));
    }
    let body: Vec<_> = structure::blocks(op).flat_map(structure::ops).collect();
    body.into_iter().for_each(|inner| structure::move_before(inner, placeholder));
    unit.rewriter.erase(placeholder);
    unit.rewriter.replace(op, &structure::results(flat));
    flat
}
