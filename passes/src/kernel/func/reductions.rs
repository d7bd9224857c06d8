//! Lets an `scf.parallel` that reduces be vectorised, and be shared among threads.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Op, Val, attributes, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Operation, TypeLike, ValueLike};

use super::cost;
use super::trips::{narrow, trip_count};
use super::unit::{Outcome, Unit, parameters};
use crate::build;

/// A CPU cuts a loop's first dimension into so many blocks. That does not depend on the threads, so neither does the result.
const RUNS: usize = 64;
/// The reductions whose result depends on their order.
pub const ROUNDING_FOLDS: [&str; 2] = ["arith.addf", "arith.mulf"];

/// `scf.reduce` promises no order, but LLVM must be told so.
pub fn allow_any_order(module: Op<'_>) {
    for reduce in structure::find_all(module, &["scf.reduce"]) {
        for op in structure::find_all(reduce, &ROUNDING_FOLDS) {
            let is_strict = attributes::get(op, "fastmath")
                .is_none_or(|flags| flags.to_string().contains("none"));
            let loose =
                attributes::parse(op.context(), "#arith.fastmath<reassoc>").filter(|_| is_strict);
            loose.into_iter().for_each(|flags| attributes::set(op, "fastmath", flags));
        }
    }
}

/// Whether an op's `fastmath` has this flag.
pub fn allows(op: Op<'_>, flag: &str) -> bool {
    let flags = attributes::get(op, "fastmath").map(|flags| flags.to_string()).unwrap_or_default();
    flags.contains(flag) || flags.contains("<fast>")
}

/// Whether a fold by this op of `arith` may take its terms in any order.
pub fn takes_any_order(op: Op<'_>) -> bool {
    match structure::name(op).strip_prefix("arith.") {
        Some("addf" | "mulf") => allows(op, "reassoc"),
        Some("addi" | "muli") => attributes::get(op, "overflowFlags")
            .is_none_or(|flags| flags.to_string().contains("none")),
        Some("andi" | "ori" | "xori") => true,
        Some(name) => {
            (name.starts_with("max") || name.starts_with("min")) && op.operand_count() == 2
        }
        None => false,
    }
}

/// Rewrites a loop with results as one with none, which stores each block's, and a short one that
/// reduces those. Gives both, or `None` if it knows no neutral value for a reduction.
pub fn split<'c>(unit: &Unit<'c>, op: Op<'c>) -> Outcome<'c, Option<[Op<'c>; 2]>> {
    let (mut operands, results) = (structure::operands(op), structure::results(op));
    let initial = operands.split_off(operands.len() - results.len());
    let end = structure::blocks(op)
        .next()
        .and_then(|block| block.terminator())
        .expect("the loop is valid");
    let neutral = |(combiner, &initial)| neutral(unit, op, combiner, initial);
    let Some(neutrals) =
        structure::blocks(end).zip(&initial).map(neutral).collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };

    let [zero, one, blocks] = [0, 1, RUNS as i64].map(|number| unit.index(op, number));
    let over_blocks = |initial: &[Val<'c>]| parallel_loop(op, [zero, blocks, one], initial);
    let list = |result: &Val<'c>| {
        let r#type = unit.r#type(&format!("memref<{RUNS}x{}>", result.r#type()));
        unit.allocate(op, "memref.alloca", r#type)
    };
    let lists: Vec<_> = results.iter().map(list).collect();
    let trips = trip_count(unit, op, cost::ranges(op)[0]);
    let (shared, block, shared_end) = over_blocks(&[]);

    let (total, index, placeholder) = over_blocks(&initial);
    let load = |(&list, result): (&Val<'c>, &Val<'c>)| {
        build::value(placeholder, "memref.load", &[list, index], result.r#type(), &[])
    };
    let parts: Vec<_> = lists.iter().zip(&results).map(load).collect();
    structure::set_operands(structure::insert_before(placeholder, Operation::clone(&end)), &parts);
    unit.rewriter.erase(placeholder);
    results
        .iter()
        .zip(structure::results(total))
        .for_each(|(&old, new)| structure::replace_uses(old, new));

    structure::move_before(op, shared_end);
    structure::set_operands(op, &[operands, neutrals].concat());
    let edge = |block| {
        unit.apply(op, "arith.divui", &[unit.apply(op, "arith.muli", &[block, trips]), blocks])
    };
    narrow(unit, op, [edge(block), edge(unit.apply(op, "arith.addi", &[block, one]))]);
    for (&result, &list) in results.iter().zip(&lists) {
        build::insert(shared_end, "memref.store", &[result, list, parameters(shared)[0]], &[], &[]);
    }
    Ok(Some([shared, total]))
}

/// An empty `scf.parallel` of one dimension in front of `anchor`, with its index and its terminator.
pub fn parallel_loop<'c>(
    anchor: Op<'c>,
    range: cost::Range<'c>,
    initial: &[Val<'c>],
) -> (Op<'c>, Val<'c>, Op<'c>) {
    let sizes = attributes::i32_array(anchor.context(), &[1, 1, 1, initial.len() as i32]);
    let (operands, results) = ([&range, initial].concat(), structure::types(initial));
    let (op, end) = build::with_body(
        anchor,
        "scf.parallel",
        &operands,
        &results,
        &[("operandSegmentSizes", sizes)],
        "scf.reduce",
    );
    let body = end.block().expect("it was made in a block");
    (op, body.add_argument(range[0].r#type(), anchor.location()), end)
}

/// A value that each block can start from without changing the total.
fn neutral<'c>(
    unit: &Unit<'c>,
    anchor: Op<'c>,
    combiner: hlolink_dialect::ir::Block<'c>,
    initial: Val<'c>,
) -> Option<Val<'c>> {
    let r#type = initial.r#type();
    let [op, end] = structure::ops(combiner).collect::<Vec<_>>()[..] else { return None };
    let is_plain = structure::arguments(combiner)
        .iter()
        .all(|argument| structure::operands(op).contains(argument))
        && structure::operands(end) == structure::results(op)
        && (r#type.is_integer() || r#type.is_index() || r#type.is_float());
    if is_plain { neutral_of(unit, anchor, op, initial) } else { None }
}

/// The same for a combiner that is this one op.
pub fn neutral_of<'c>(
    unit: &Unit<'c>,
    anchor: Op<'c>,
    op: Op<'c>,
    initial: Val<'c>,
) -> Option<Val<'c>> {
    let r#type = initial.r#type();
    let number = match structure::name(op).strip_prefix("arith.")? {
        "addf" => "-0.0",
        "mulf" => "1.0",
        "addi" | "xori" => "0",
        "muli" => "1",
        // These may take the initial value any number of times.
        name if name == "andi"
            || name == "ori"
            || name.starts_with("max")
            || name.starts_with("min") =>
        {
            return Some(initial);
        }
        _ => return None,
    };
    Some(unit.constant(anchor, &format!("{number} : {type}")))
}

/// Makes a reducing `scf.parallel` within another an `scf.for`. One thread runs it either way.
pub fn carry_sums<'c>(unit: &Unit<'c>, op: Op<'c>) -> Option<()> {
    let is_inner = structure::name(op.parent_operation()?) == "scf.parallel";
    (is_inner && op.result_count() > 0 && parameters(op).len() == 1).then_some(())?;
    let results = structure::types(&structure::results(op));
    let (serial, end) =
        build::with_body(op, "scf.for", &structure::operands(op), &results, &[], "scf.yield");
    let (block, index) = (end.block()?, parameters(op)[0]);
    structure::replace_uses(index, block.add_argument(index.r#type(), op.location()));
    let mut ops: Vec<_> = structure::blocks(op).flat_map(structure::ops).collect();
    let reduce = ops.pop()?;
    ops.into_iter().for_each(|inner| structure::move_before(inner, end));
    let mut sums = Vec::new();
    for (combiner, term) in structure::blocks(reduce).zip(structure::operands(reduce)) {
        let old = block.add_argument(term.r#type(), op.location());
        sums.extend(build::inline_copy(end, combiner, &[old, term], &unit.rewriter));
    }
    structure::set_operands(end, &sums);
    unit.rewriter.replace(op, &structure::results(serial));
    Some(())
}
