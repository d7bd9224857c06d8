//! Readies a module for either lowering: its calls must be where XLA can run them, and have their tokens.

use hlolink_dialect::ir::{Error, Op, structure};
use hlolink_dialect::ops;

use super::tokens::{has_token, thread_tokens};
use crate::calls;
use crate::rewriter::Rewriter;

/// The ops of a dialect, with tokens threaded first if the pass was run on its own. Lowering an
/// ordered op that has no token would make a program that hangs now and then.
pub fn ops_to_lower<'c>(
    module: Op<'c>,
    prefix: &str,
    rewriter: &Rewriter,
) -> Result<Vec<Op<'c>>, Error<'c>> {
    let collect = || {
        let (mut found, mut calls) = (Vec::new(), Vec::new());
        structure::walk(module, &mut |op| match structure::name(op) {
            "func.call" => calls.push(op),
            name => found.extend(name.starts_with(prefix).then_some(op)),
        });
        calls::check_placement(&found, &calls).map(|()| found)
    };
    let found = collect()?;
    if found.iter().all(|&op| !ops::is_ordered(op) || has_token(op)) {
        return Ok(found);
    }
    thread_tokens(module, rewriter).and_then(|()| collect())
}
