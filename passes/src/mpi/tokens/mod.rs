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

pub fn thread_tokens(module: Op<'_>) -> Result<(), Error<'_>> {
    for nested in structure::blocks(module).flat_map(structure::ops) {
        if structure::name(nested) == "builtin.module" {
            thread_tokens(nested)?;
        }
    }
    let (callees, functions) = Callees::prepare(module)?;
    if !functions.is_empty() {
        let chain = Chain { callees: &callees, token: types::token(module.context()) };
        for function in functions {
            rotate::conditions(function, &callees)?;
            chain.function(function)?;
        }
    }
    Ok(())
}

/// The ops of a dialect, with tokens threaded first if a lowering pass was run on its own. Lowering
/// an ordered op that has no token would make a program that hangs now and then.
pub fn ops_to_lower<'c>(module: Op<'c>, prefix: &str) -> Result<Vec<Op<'c>>, Error<'c>> {
    let collect = || {
        let mut found = Vec::new();
        structure::walk(module, &mut |op| {
            found.extend(structure::name(op).starts_with(prefix).then_some(op))
        });
        found
    };
    let found = collect();
    if found.iter().all(|&op| !ops::is_ordered(op) || has_token(op)) {
        return Ok(found);
    }
    thread_tokens(module).map(|()| collect())
}

/// Whether the op itself belongs on the chain: one of our ordered ops, lowered or not.
fn is_link(op: Op<'_>) -> bool {
    ops::is_ordered(op) || crate::custom_call::target(op).is_some() && has_token(op)
}

fn has_token(op: Op<'_>) -> bool {
    op.operands().last().is_some_and(|last| types::is_token(last.r#type()))
        && op.results().last().is_some_and(|last| types::is_token(last.r#type()))
}
