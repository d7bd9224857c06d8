//! Estimates how long code takes, in simple operations.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Op, Val, attributes, structure};

use super::unit::parameters;

pub const LOOPS: [&str; 3] = ["scf.for", "scf.parallel", "scf.while"];

/// The bounds of one dimension of a loop: lower, upper and step.
pub type Range<'c> = [Val<'c>; 3];

/// Gives `None` where the data decides.
pub fn of(op: Op<'_>) -> Option<u64> {
    match structure::name(op) {
        "scf.for" | "scf.parallel" => {
            Some(trips(ranges(op)[0])?.saturating_mul(of_outer_trip(op)?))
        }
        "scf.while" | "cf.br" | "cf.cond_br" | "cf.switch" => None,
        name if name.starts_with("math.") || name.starts_with("complex.") => Some(20),
        _ => of_contents(op),
    }
}

/// One trip along the first dimension of an `scf.for` or `scf.parallel`.
pub fn of_outer_trip(op: Op<'_>) -> Option<u64> {
    ranges(op)[1..]
        .iter()
        .try_fold(of_contents(op)?, |cost, &range| Some(cost.saturating_mul(trips(range)?)))
}

/// The dimensions of an `scf.for` or `scf.parallel`.
pub fn ranges(op: Op<'_>) -> Vec<Range<'_>> {
    let (operands, rank) = (
        structure::operands(op),
        if structure::name(op) == "scf.for" { 1 } else { parameters(op).len() },
    );
    (0..rank).map(|dim| [0, 1, 2].map(|bound| operands[bound * rank + dim])).collect()
}

fn of_contents(op: Op<'_>) -> Option<u64> {
    structure::blocks(op)
        .flat_map(structure::ops)
        .try_fold(1u64, |sum, nested| Some(sum.saturating_add(of(nested)?)))
}

/// The integer that a value is known to be, if 64 bits can hold it.
pub fn constant(value: Val<'_>) -> Option<i64> {
    let op = structure::definition(value).filter(|&op| structure::name(op) == "arith.constant")?;
    attributes::as_any_int(attributes::get(op, "value")?)
}

/// The trips of one dimension, if its bounds are constants.
pub fn trips(range: Range<'_>) -> Option<u64> {
    let [Some(lower), Some(upper), Some(step @ 1..)] = range.map(constant) else { return None };
    Some((upper.saturating_sub(lower).max(0) as u64).div_ceil(step as u64))
}
