//! Moves communication out of `while` conditions.
//!
//! A condition cannot return a token, and XLA drops a call there whose result the predicate does not
//! use. So the condition is evaluated before the loop and at the end of the body, and its value is carried.

use hlolink_dialect::ir::{Error, Op, Val, structure};
use melior::IrRewriter;
use melior::ir::operation::OperationLike;
use melior::ir::{Block, BlockLike, Region, RegionLike, ValueLike};

use super::control::{self, Body};
use super::functions::Callees;
use crate::build;

/// Rotates every loop in `parent` whose condition communicates, innermost first.
pub fn conditions<'c>(parent: Op<'c>, callees: &Callees<'c>) -> Result<(), Error<'c>> {
    for op in structure::blocks(parent).flat_map(structure::ops) {
        conditions(op, callees)?;
        let mut condition = structure::blocks(op).take(1).flat_map(structure::ops);
        if structure::name(op) == "stablehlo.while"
            && condition.any(|inner| callees.first_at(inner).is_some())
        {
            let regions = control::loop_regions(op)?;
            // SAFETY: the walk has already stepped past `op`, and holds nothing inside it.
            unsafe { rotate(op, regions) }
        }
    }
    Ok(())
}

/// # Safety
/// No handle to `op`, to its results or to the ops of its condition may be used again.
unsafe fn rotate<'c>(op: Op<'c>, [condition, body]: [Body<'c>; 2]) {
    let (mut initial, mut next) = (structure::operands(op), structure::operands(body.end));
    let first = evaluate(op, condition, &initial, op);
    initial.push(first);
    next.push(evaluate(op, condition, &next, body.end));
    structure::set_operands(body.end, &next);

    let predicate = first.r#type();
    body.block.add_argument(predicate, op.location());
    structure::set_operands(
        condition.end,
        &[condition.block.add_argument(predicate, op.location())],
    );
    let old: Vec<_> =
        structure::ops(condition.block).filter(|&inner| inner != condition.end).collect();
    // SAFETY: going backwards, each op's users are gone before it is. The caller drops the handles.
    unsafe {
        old.into_iter().rev().for_each(|inner| structure::replace(inner, &[]));
        build::with_result(op, &initial, predicate);
    }
}

/// Puts a copy of the loop's condition, on these values, in front of `anchor`. Gives its predicate.
fn evaluate<'c>(
    r#loop: Op<'c>,
    condition: Body<'c>,
    values: &[Val<'c>],
    anchor: Op<'c>,
) -> Val<'c> {
    let rewriter = IrRewriter::from_op(r#loop);
    let rewriter = rewriter.as_rewriter_base();
    let region = condition.block.parent_region().expect("the loop holds the condition");
    let scratch = Region::new();
    rewriter.clone_region_before(region, scratch.append_block(Block::new(&[])));
    let copy = scratch.first_block().expect("the copy was just put first");
    let end = copy.terminator().expect("the condition ends in a return");
    rewriter.inline_block_before(copy, anchor, values);
    let predicate = structure::operands(end)[0];
    rewriter.erase_op(end);
    predicate
}
