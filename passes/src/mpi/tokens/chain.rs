//! Threads the token through the blocks of one function.

use hlolink_dialect::ir::{Block, Error, Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Type, ValueLike};

use super::functions::{self, Callee, Callees};
use super::{control, has_token, is_link};
use crate::build;
use crate::rewriter::Rewriter;

/// The token of the last ordered op, or `None` before the first.
type Last<'c> = Option<Val<'c>>;

pub struct Chain<'a, 'c> {
    pub callees: &'a Callees<'c>,
    pub rewriter: &'a Rewriter,
    pub token: Type<'c>,
}

impl<'c> Chain<'_, 'c> {
    pub fn function(&self, function: Op<'c>) -> Result<(), Error<'c>> {
        let [argument, result] = functions::slots(function);
        for body in control::bodies(function)? {
            let last = self
                .block(body.block, argument.map(|slot| structure::arguments(body.block)[slot]))?;
            match result {
                Some(slot) if slot > body.end.operand_count() => {
                    return Err(Error::new(
                        body.end,
                        "returns fewer values than its function has results",
                    ));
                }
                Some(slot) => self.feed(body.end, slot, last),
                None => {}
            }
        }
        Ok(())
    }

    fn block(&self, block: Block<'c>, mut last: Last<'c>) -> Result<Last<'c>, Error<'c>> {
        for op in structure::ops(block) {
            if is_link(op) {
                let held = usize::from(has_token(op));
                if held == 0 && structure::name(op) == crate::custom_call::NAME {
                    return Err(Error::new(
                        op,
                        "communicates, so its last operand and result must be tokens",
                    ));
                }
                self.feed(op, op.operand_count() - held, last);
                last = Some(self.take(op, op.result_count() - held).1);
            } else if let Some(callee) = self.callees.of(op) {
                last = Some(self.call(op, callee, last));
            } else if let Some(inner) = self.callees.first_within(op) {
                last = Some(match structure::name(op) {
                    "stablehlo.while" => self.r#loop(op, last)?,
                    "stablehlo.if" | "stablehlo.case" => self.branch(op, last)?,
                    outer => {
                        let fault = format!(
                            "cannot be ordered inside '{outer}'; only while, if, case and calls can communicate"
                        );
                        return Err(Error::new(inner, fault));
                    }
                });
            }
        }
        Ok(last)
    }

    fn call(&self, op: Op<'c>, callee: Callee<'c>, last: Last<'c>) -> Val<'c> {
        self.feed(op, callee.argument, last);
        let (op, token) = self.take(op, callee.result);
        attributes::set(op, "callee", callee.symbol);
        functions::pad_attributes(op, "arg_attrs", op.operand_count());
        functions::pad_attributes(op, "res_attrs", op.result_count());
        token
    }

    fn r#loop(&self, op: Op<'c>, last: Last<'c>) -> Result<Val<'c>, Error<'c>> {
        let [condition, body] = control::loop_regions(op)?;
        let slot = token_result(op);
        if slot == op.result_count() {
            [condition, body]
                .iter()
                .for_each(|region| _ = region.block.add_argument(self.token, op.location()));
        }
        self.feed(op, slot, last);
        let at_end = self.block(body.block, Some(structure::arguments(body.block)[slot]))?;
        self.feed(body.end, slot, at_end);
        Ok(self.take(op, slot).1)
    }

    fn branch(&self, op: Op<'c>, last: Last<'c>) -> Result<Val<'c>, Error<'c>> {
        let slot = token_result(op);
        for branch in control::branches(op)? {
            self.feed(branch.end, slot, self.block(branch.block, last)?);
        }
        Ok(self.take(op, slot).1)
    }

    /// Makes the operand in `slot` a token that comes after `last`. One past the end adds an operand.
    fn feed(&self, op: Op<'c>, slot: usize, last: Last<'c>) {
        let make = |name, inputs: &[Val<'c>]| build::value(op, name, inputs, self.token, &[]);
        let mut operands = structure::operands(op);
        let Some(&old) = operands.get(slot) else {
            operands.push(last.unwrap_or_else(|| make("stablehlo.create_token", &[])));
            return structure::set_operands(op, &operands);
        };
        let Some(last) = last.filter(|&last| last != old) else { return };
        let source = structure::definition(old).filter(|&source| is_token_source(source));
        operands[slot] = match source.map(structure::operands) {
            Some(inputs) if inputs.contains(&last) => return,
            Some(inputs) if inputs.is_empty() => last,
            // The old token may order the op after effects that are not ours.
            _ => make("stablehlo.after_all", &[last, old]),
        };
        structure::set_operands(op, &operands);
        if let Some(source) = source.filter(|_| !structure::is_used(old)) {
            self.rewriter.erase(source);
        }
    }

    /// The token in result `slot`. One past the end adds it, which replaces the op.
    fn take(&self, mut op: Op<'c>, slot: usize) -> (Op<'c>, Val<'c>) {
        if slot == op.result_count() {
            op = build::with_result(op, &structure::operands(op), self.token, self.rewriter);
        }
        (op, structure::results(op)[slot])
    }
}

/// The op's last token result, or one past its results if it has none.
fn token_result(op: Op<'_>) -> usize {
    let results = structure::results(op);
    results.iter().rposition(|result| types::is_token(result.r#type())).unwrap_or(results.len())
}

fn is_token_source(op: Op<'_>) -> bool {
    matches!(structure::name(op), "stablehlo.create_token" | "stablehlo.after_all")
        && op.result_count() == 1
}
