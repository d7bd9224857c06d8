//! Moves communication out of `while` conditions.
//!
//! A condition cannot return a token, and XLA drops a call there whose result the predicate does not
//! use. So the condition is evaluated before the loop and at the end of the body, and its value is carried.

use hlolink_dialect::ir::{Error, Op, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, ValueLike};

use super::control::{self, Body};
use super::functions::Callees;
use crate::build;
use crate::rewriter::Rewriter;

/// Rotates every loop in `parent` whose condition communicates, innermost first.
pub fn conditions<'c>(
    parent: Op<'c>,
    callees: &Callees<'c>,
    rewriter: &Rewriter,
) -> Result<(), Error<'c>> {
    for op in structure::blocks(parent).flat_map(structure::ops) {
        conditions(op, callees, rewriter)?;
        let mut condition = structure::blocks(op).take(1).flat_map(structure::ops);
        if structure::name(op) == "stablehlo.while"
            && condition.any(|inner| callees.first_at(inner).is_some())
        {
            rotate(op, control::loop_regions(op)?, rewriter);
        }
    }
    Ok(())
}

fn rotate<'c>(op: Op<'c>, [condition, body]: [Body<'c>; 2], rewriter: &Rewriter) {
    let (mut initial, mut next) = (structure::operands(op), structure::operands(body.end));
    let first = build::inline_copy(op, condition.block, &initial, rewriter)[0];
    initial.push(first);
    next.push(build::inline_copy(body.end, condition.block, &next, rewriter)[0]);
    structure::set_operands(body.end, &next);

    let predicate = first.r#type();
    body.block.add_argument(predicate, op.location());
    structure::set_operands(
        condition.end,
        &[condition.block.add_argument(predicate, op.location())],
    );
    let old: Vec<_> =
        structure::ops(condition.block).filter(|&inner| inner != condition.end).collect();
    // Going backwards, each op's users are gone before it is.
    old.into_iter().rev().for_each(|inner| rewriter.erase(inner));
    build::with_result(op, &initial, predicate, rewriter);
}
