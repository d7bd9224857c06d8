//! Writes the few kinds of op that the mapping adds, each in front of an anchor.

use hlolink_dialect::ir::{Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{Block, BlockLike, RegionLike, Type, ValueLike};

use crate::build;
use crate::kernel::func::unit::Unit;
use crate::kernel::func::{cost, memory};

/// The predicates of `arith.cmpi`, for signed numbers.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0,
    Unequal = 1,
    AtMost = 3,
    Above = 4,
}

/// Whether an op neither reads nor writes memory, so that any thread can do it again.
pub fn is_pure(op: Op<'_>) -> bool {
    const DIALECTS: [&str; 5] = ["arith.", "complex.", "index.", "math.", "ub."];
    const QUERIES: [&str; 3] =
        ["memref.dim", "memref.get_global", "memref.extract_strided_metadata"];
    let name = structure::name(op);
    QUERIES.contains(&name)
        || memory::VIEWS.contains(&name)
        || DIALECTS.iter().any(|dialect| name.starts_with(dialect))
}

pub fn compare<'c>(anchor: Op<'c>, test: Test, left: Val<'c>, right: Val<'c>) -> Val<'c> {
    let predicate = [("predicate", attributes::int(anchor.context(), 64, test as i64))];
    build::value(
        anchor,
        "arith.cmpi",
        &[left, right],
        types::integer(anchor.context(), 1),
        &predicate,
    )
}

pub fn is_nan<'c>(anchor: Op<'c>, float: Val<'c>) -> Val<'c> {
    const UNORDERED: i64 = 14;
    let predicate = [("predicate", attributes::int(anchor.context(), 64, UNORDERED))];
    build::value(
        anchor,
        "arith.cmpf",
        &[float, float],
        types::integer(anchor.context(), 1),
        &predicate,
    )
}

pub fn select<'c>(anchor: Op<'c>, condition: Val<'c>, yes: Val<'c>, no: Val<'c>) -> Val<'c> {
    build::value(anchor, "arith.select", &[condition, yes, no], yes.r#type(), &[])
}

pub fn poison<'c>(unit: &Unit<'c>, anchor: Op<'c>, r#type: Type<'c>) -> Val<'c> {
    unit.context().get_or_load_dialect("ub");
    build::value(anchor, "ub.poison", &[], r#type, &[("value", unit.attribute("#ub.poison"))])
}

pub fn load<'c>(anchor: Op<'c>, memref: Val<'c>, indices: &[Val<'c>]) -> Val<'c> {
    let element = types::element(memref.r#type());
    build::value(anchor, "memref.load", &[&[memref], indices].concat(), element, &[])
}

pub fn store<'c>(anchor: Op<'c>, value: Val<'c>, memref: Val<'c>, indices: &[Val<'c>]) {
    build::insert(anchor, "memref.store", &[&[value, memref], indices].concat(), &[], &[]);
}

/// An `scf.if` with no `else`. Gives the end of its block.
pub fn when<'c>(anchor: Op<'c>, condition: Val<'c>) -> Op<'c> {
    build::with_body(anchor, "scf.if", &[condition], &[], &[], "scf.yield").1
}

/// An `scf.if` that gives `yes`, or else what `no` computes in front of the op that it is given.
pub fn unless<'c>(
    anchor: Op<'c>,
    condition: Val<'c>,
    yes: &[Val<'c>],
    no: impl FnOnce(Op<'c>) -> Vec<Val<'c>>,
) -> Vec<Val<'c>> {
    let results = structure::types(yes);
    let (op, end) = build::with_body(anchor, "scf.if", &[condition], &results, &[], "scf.yield");
    structure::set_operands(end, yes);
    let block = op.region(1).expect("it was made with two").append_block(Block::new(&[]));
    let end = block.append_operation(build::make(anchor, "scf.yield", &[], &[], &[], 0));
    structure::set_operands(end, &no(end));
    structure::results(op)
}

/// An `scf.for`. `trip` gets the end of its block, its index and what it carries, and gives what it yields.
pub fn repeat<'c>(
    anchor: Op<'c>,
    range: cost::Range<'c>,
    initial: &[Val<'c>],
    trip: impl FnOnce(Op<'c>, Val<'c>, &[Val<'c>]) -> Vec<Val<'c>>,
) -> Vec<Val<'c>> {
    let (operands, results) = ([&range, initial].concat(), structure::types(initial));
    let (op, end) = build::with_body(anchor, "scf.for", &operands, &results, &[], "scf.yield");
    let arguments = add_arguments(end, &operands[2..]);
    structure::set_operands(end, &trip(end, arguments[0], &arguments[1..]));
    structure::results(op)
}

/// An empty `scf.parallel` from zeros up to these sizes. Gives the end of its block, and its indices.
pub fn parallel<'c>(unit: &Unit<'c>, anchor: Op<'c>, sizes: &[Val<'c>]) -> (Op<'c>, Vec<Val<'c>>) {
    let rank = sizes.len();
    let [zeros, ones] = [0, 1].map(|number| vec![unit.index(anchor, number); rank]);
    let segments =
        attributes::i32_array(anchor.context(), &[rank as i32, rank as i32, rank as i32, 0]);
    let (operands, named) = ([&zeros, sizes, &ones].concat(), [("operandSegmentSizes", segments)]);
    let (_, end) = build::with_body(anchor, "scf.parallel", &operands, &[], &named, "scf.reduce");
    (end, add_arguments(end, sizes))
}

/// Gives an op's block a further argument like each of these values.
pub fn add_arguments<'c>(op: Op<'c>, like: &[Val<'c>]) -> Vec<Val<'c>> {
    let block = op.block().expect("the op is in a block");
    like.iter().map(|value| block.add_argument(value.r#type(), op.location())).collect()
}
