//! Picks one platform of an export for several.
//!
//! Such an export takes the platform's index as its first argument, passes it on to each function,
//! and branches on it. The other platforms' branches must go, since XLA would compile them too.

use std::collections::{HashMap, HashSet};

use hlolink_dialect::ir::{Block, Error, Id, Op, Val, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;

use crate::collectives::MANUAL;
use crate::entry::{self, CallGraph, Side};
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;
use crate::{build, calls};

/// The attribute of an argument that is no array of the user's.
pub const GLOBAL_CONSTANT: &str = "jax.global_constant";

/// The platform's index, if `main` takes one.
pub fn argument(main: Op<'_>) -> Option<Val<'_>> {
    let [inputs, _] = Side::both(main);
    let name = attributes::as_str(inputs.attribute(0, GLOBAL_CONSTANT)?)?;
    let first = *structure::arguments(structure::blocks(main).next()?).first()?;
    (name == "_platform_index" && is_number(first)).then_some(first)
}

/// Whether any op does more with a value than pass it on.
pub fn is_read<'c>(value: Val<'c>, module: Op<'c>, symbols: &Symbols<'c>) -> bool {
    let mut uses: HashMap<Id, Vec<(Op<'c>, usize)>> = HashMap::new();
    for op in structure::descendants(module) {
        for (index, operand) in structure::operands(op).into_iter().enumerate() {
            uses.entry(structure::value_id(operand)).or_default().push((op, index));
        }
    }
    let mut seen = HashSet::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        for &(user, index) in uses.get(&structure::value_id(value)).into_iter().flatten() {
            let receiver = match calls::callee(user) {
                Some(callee) => symbols.find(user, callee),
                None => Some(user).filter(|&user| structure::name(user) == MANUAL),
            };
            let Some(&copy) = receiver.map(parameters).unwrap_or_default().get(index) else {
                return true;
            };
            if seen.insert(structure::value_id(copy)) {
                pending.push(copy);
            }
        }
    }
    false
}

/// Replaces the argument by a constant, and each `case` on a constant by its branch.
pub fn bind<'c>(module: Op<'c>, index: u32, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let main = entry::find(module, "main")?;
    let argument = argument(main).ok_or_else(|| Error::new(main, "takes no platform index"))?;
    let graph = CallGraph::of(module, main)?;
    let body = structure::blocks(main).next().expect("it has an argument");
    let first = structure::ops(body).next().ok_or_else(|| Error::new(main, "is empty"))?;
    let value =
        attributes::parse(main.context(), &format!("dense<{index}> : {}", argument.r#type()))
            .ok_or_else(|| Error::new(main, format!("cannot take the platform index {index}")))?;
    structure::replace_uses(argument, build::constant(first, value));
    drop_first_argument(main, body);

    // The index is followed, and not known by its attribute, since an export within an export
    // numbers its platforms in its own way.
    let mut known = Known::default();
    let mut still_called = HashSet::from([structure::id(main)]);
    for function in &graph.functions {
        let id = structure::id(function.op);
        if !still_called.contains(&id) {
            continue;
        }
        for block in structure::blocks(function.op) {
            known.fold(block, rewriter);
        }
        for call in &function.calls {
            if structure::ancestors(call.op).any(|outer| structure::id(outer) == id) {
                still_called.insert(structure::id(call.callee));
                known.pass(call.op, call.callee);
            }
        }
    }
    Ok(())
}

/// The numbers that parameters hold. `None` is one that differs from call to call, or is not constant.
#[derive(Default)]
struct Known(HashMap<Id, Option<i64>>);

impl Known {
    fn number(&self, mut value: Val<'_>) -> Option<i64> {
        while is_number(value) {
            let Some(op) = structure::definition(value) else {
                return *self.0.get(&structure::value_id(value))?;
            };
            match structure::name(op) {
                "stablehlo.convert" => value = *structure::operands(op).first()?,
                "stablehlo.constant" => {
                    return small_number(&attributes::get(op, "value")?.to_string());
                }
                _ => return None,
            }
        }
        None
    }

    /// Notes what an op gives the parameters of a function, or of its own body.
    fn pass<'c>(&mut self, op: Op<'c>, receiver: Op<'c>) {
        let passes_operands = ["func.call", MANUAL].contains(&structure::name(op));
        let operands = if passes_operands { structure::operands(op) } else { Vec::new() };
        for (index, parameter) in parameters(receiver).into_iter().enumerate() {
            let number = operands.get(index).and_then(|&operand| self.number(operand));
            let known = self.0.entry(structure::value_id(parameter)).or_insert(number);
            if *known != number {
                *known = None;
            }
        }
    }

    fn fold(&mut self, block: Block<'_>, rewriter: &Rewriter) {
        for op in structure::ops(block).collect::<Vec<_>>() {
            if structure::name(op) == MANUAL {
                self.pass(op, op);
            }
            let Some(branch) = self.taken_branch(op) else {
                structure::blocks(op).for_each(|nested| self.fold(nested, rewriter));
                continue;
            };
            self.fold(branch, rewriter);
            let mut ops: Vec<_> = structure::ops(branch).collect();
            let returned = ops.pop().map(structure::operands).unwrap_or_default();
            ops.into_iter().for_each(|inner| structure::move_before(inner, op));
            rewriter.replace(op, &returned);
        }
    }

    /// The branch that a well-formed `case` on a constant takes.
    fn taken_branch<'c>(&self, op: Op<'c>) -> Option<Block<'c>> {
        if structure::name(op) != "stablehlo.case" {
            return None;
        }
        let index = self.number(*structure::operands(op).first()?)?;
        let branches: Vec<_> = structure::blocks(op).collect();
        // An index that is out of range takes the last.
        let branch = *branches.get(index as usize).or(branches.last())?;
        let end = structure::ops(branch).last()?;
        let is_well_formed = branches.len() == op.region_count()
            && structure::arguments(branch).is_empty()
            && end.result_count() == 0
            && end.operand_count() == op.result_count();
        is_well_formed.then_some(branch)
    }
}

fn drop_first_argument<'c>(main: Op<'c>, body: Block<'c>) {
    let context = main.context();
    let [inputs, outputs] = structure::signature(main);
    let signature = types::function(context, &inputs[1..], &outputs);
    attributes::set(main, "function_type", TypeAttribute::new(signature).into());
    if let Some(described) = attributes::get(main, "arg_attrs").and_then(attributes::as_list) {
        attributes::set(main, "arg_attrs", attributes::list(context, &described[1..]));
    }
    structure::erase_argument(body, 0);
}

fn parameters(op: Op<'_>) -> Vec<Val<'_>> {
    structure::blocks(op).next().map(structure::arguments).unwrap_or_default()
}

/// Whether it is one `i32` or `i64`.
fn is_number(value: Val<'_>) -> bool {
    use hlolink_contract::DType::{I32, I64};
    types::static_tensor(value.r#type())
        .is_ok_and(|tensor| tensor.dims.is_empty() && [I32, I64].contains(&tensor.dtype))
}

/// The number in `dense<1> : tensor<i64>`, if no conversion to `i32` would change it.
fn small_number(constant: &str) -> Option<i64> {
    let (number, _) = constant.strip_prefix("dense<")?.split_once('>')?;
    number.parse::<i32>().ok().map(i64::from)
}
