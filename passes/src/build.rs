//! Builds ops by name, so that the same code serves the real StableHLO dialect and the syntax-only one.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{self, Op, Val, attributes, structure};
use melior::IrRewriter;
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::{
    Attribute, AttributeLike, Block, BlockLike, Identifier, Operation, Region, RegionLike, Type,
};

use crate::rewriter::Rewriter;

/// Inserts an op in front of `anchor`, at the same source position.
pub fn insert<'c>(
    anchor: Op<'c>,
    name: &str,
    operands: &[Val<'c>],
    results: &[Type<'c>],
    named: &[(&str, Attribute<'c>)],
) -> Op<'c> {
    structure::insert_before(
        anchor,
        make(anchor, name, operands, results, &identify(anchor, named), 0),
    )
}

/// The same for an op with one result, which it gives.
pub fn value<'c>(
    anchor: Op<'c>,
    name: &str,
    operands: &[Val<'c>],
    result: Type<'c>,
    named: &[(&str, Attribute<'c>)],
) -> Val<'c> {
    structure::results(insert(anchor, name, operands, &[result], named))[0]
}

/// Inserts an op whose one block holds only a terminator. Gives both.
pub fn with_body<'c>(
    anchor: Op<'c>,
    name: &str,
    operands: &[Val<'c>],
    results: &[Type<'c>],
    named: &[(&str, Attribute<'c>)],
    terminator: &str,
) -> (Op<'c>, Op<'c>) {
    // The second region of an `scf.if` may stay empty.
    let regions = if name == "scf.if" { 2 } else { 1 };
    let op = structure::insert_before(
        anchor,
        make(anchor, name, operands, results, &identify(anchor, named), regions),
    );
    let block = op.first_region().expect("it was made with a region").append_block(Block::new(&[]));
    (op, block.append_operation(make(anchor, terminator, &[], &[], &[], 0)))
}

pub fn identify<'c>(
    anchor: Op<'c>,
    named: &[(&str, Attribute<'c>)],
) -> Vec<(Identifier<'c>, Attribute<'c>)> {
    named
        .iter()
        .map(|&(name, value)| (attributes::identifier(anchor.context(), name), value))
        .collect()
}

pub fn constant<'c>(anchor: Op<'c>, value: Attribute<'c>) -> Val<'c> {
    self::value(anchor, "stablehlo.constant", &[], value.r#type(), &[("value", value)])
}

/// Replaces `op` by one like it that has these operands and one more result. Its regions' contents move over.
pub fn with_result<'c>(
    op: Op<'c>,
    operands: &[Val<'c>],
    extra: Type<'c>,
    rewriter: &Rewriter,
) -> Op<'c> {
    let mut results = structure::types(&structure::results(op));
    results.push(extra);
    let named: Vec<_> = op.attributes().collect();
    let new = structure::insert_before(
        op,
        make(op, structure::name(op), operands, &results, &named, op.region_count()),
    );
    structure::move_regions(op, new);
    rewriter.replace(op, &structure::results(new));
    new
}

/// Puts a copy of a region's only block in front of `anchor`, with `values` for its arguments. Gives what
/// its last op returns, which is not copied.
pub fn inline_copy<'c>(
    anchor: Op<'c>,
    block: ir::Block<'c>,
    values: &[Val<'c>],
    rewriter: &Rewriter,
) -> Vec<Val<'c>> {
    let copier = IrRewriter::from_op(anchor);
    let copier = copier.as_rewriter_base();
    let region = block.parent_region().expect("a region holds the block");
    let scratch = Region::new();
    copier.clone_region_before(region, scratch.append_block(Block::new(&[])));
    let copy = scratch.first_block().expect("the copy was just put first");
    let end = structure::ops(copy).last().expect("the block ends in a return");
    copier.inline_block_before(copy, anchor, values);
    let returned = structure::operands(end);
    rewriter.erase(end);
    returned
}

/// A detached op with empty regions, at the source position of `like`.
pub fn make<'c>(
    like: Op<'c>,
    name: &str,
    operands: &[Val<'c>],
    results: &[Type<'c>],
    named: &[(Identifier<'c>, Attribute<'c>)],
    regions: usize,
) -> Operation<'c> {
    OperationBuilder::new(name, like.location())
        .add_operands(operands)
        .add_results(results)
        .add_attributes(named)
        .add_regions_vec((0..regions).map(|_| Region::new()).collect())
        .build()
        .expect("only type inference can fail, and it is off")
}
