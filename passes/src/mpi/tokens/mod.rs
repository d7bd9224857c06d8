//! `--mpi-thread-tokens`: puts every ordered op of a module on one chain of tokens.
//!
//! XLA runs side-effecting calls in any order, even at once, unless data flows between them. A chain
//! that is already there is reused, so running the pass twice changes nothing.

mod chain;
mod control;
mod functions;
mod rotate;

use hlolink_dialect::ir::{Error, Op, structure, types};
use hlolink_dialect::ops;
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use self::chain::Chain;
use self::functions::Callees;
use crate::rewriter::Rewriter;

pub fn thread_tokens<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    for nested in structure::blocks(module).flat_map(structure::ops) {
        if structure::name(nested) == "builtin.module" {
            thread_tokens(nested, rewriter)?;
        }
    }
    let (callees, functions) = Callees::prepare(module)?;
    if !functions.is_empty() {
        let chain = Chain { callees: &callees, rewriter, token: types::token(module.context()) };
        for function in functions {
            rotate::conditions(function, &callees, rewriter)?;
            chain.function(function)?;
        }
    }
    Ok(())
}

/// Whether the op itself belongs on the chain: one of our ordered ops, lowered or not.
fn is_link(op: Op<'_>) -> bool {
    let is_ordered = |target: hlolink_contract::Target| target.op.communicates() || has_token(op);
    ops::is_ordered(op) || crate::custom_call::target(op).is_some_and(is_ordered)
}

/// Whether the op's last operand and last result are tokens.
pub fn has_token(op: Op<'_>) -> bool {
    op.operands().last().is_some_and(|last| types::is_token(last.r#type()))
        && op.results().last().is_some_and(|last| types::is_token(last.r#type()))
}
