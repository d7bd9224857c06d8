//! Control-flow ops, checked for the shape that threading relies on. Syntax-only ops have no verifier.

use hlolink_dialect::ir::{Block, Error, Op, structure};
use melior::ir::BlockLike;
use melior::ir::operation::OperationLike;

/// A region's only block, and the op that ends it.
#[derive(Clone, Copy)]
pub struct Body<'c> {
    pub block: Block<'c>,
    pub end: Op<'c>,
}

/// The condition and the body of a `stablehlo.while`.
pub fn loop_regions(op: Op<'_>) -> Result<[Body<'_>; 2], Error<'_>> {
    let carried = op.operand_count();
    match bodies(op)?[..] {
        [condition, body]
            if condition.end.operand_count() == 1
                && [
                    op.result_count(),
                    condition.block.argument_count(),
                    body.block.argument_count(),
                    body.end.operand_count(),
                ] == [carried; 4] =>
        {
            Ok([condition, body])
        }
        _ => Err(Error::new(
            op,
            format!(
                "expects a condition that returns one value, and a body that carries {carried}"
            ),
        )),
    }
}

/// The branches of a `stablehlo.if` or `stablehlo.case`.
pub fn branches(op: Op<'_>) -> Result<Vec<Body<'_>>, Error<'_>> {
    let (branches, results) = (bodies(op)?, op.result_count());
    match branches.iter().find(|branch| branch.end.operand_count() != results) {
        Some(branch) => Err(Error::new(
            op,
            format!("has {results} results, but a branch returns {}", branch.end.operand_count()),
        )),
        None => Ok(branches),
    }
}

pub fn bodies(op: Op<'_>) -> Result<Vec<Body<'_>>, Error<'_>> {
    let body = |region| {
        let block = structure::only_block(region)?;
        Some(Body { block, end: block.terminator()? })
    };
    let bodies: Option<_> = op.regions().map(body).collect();
    bodies.ok_or_else(|| {
        Error::new(
            op,
            "communicates, so each of its regions must be one block that ends in a return",
        )
    })
}
