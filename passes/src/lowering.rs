//! How each lowering pass begins.

use hlolink_dialect::ir::{Error, Op, structure};
use hlolink_dialect::ops;

use crate::rewriter::Rewriter;
use crate::{calls, mpi};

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
    if found.iter().all(|&op| !ops::is_ordered(op) || mpi::has_token(op)) {
        return Ok(found);
    }
    mpi::thread_tokens(module, rewriter).and_then(|()| collect())
}
