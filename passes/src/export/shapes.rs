//! Gives the arguments of `@main` static shapes, from which XLA can work out all others.

use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;

use crate::entry::{self, Side};
use crate::rewriter::Rewriter;
use crate::{build, custom_call};

/// `shapes` has one for each argument that is a tensor.
pub fn set<'c>(module: Op<'c>, shapes: &[Vec<i64>]) -> Result<(), Error<'c>> {
    let main = entry::find(module, "main")?;
    let [inputs, outputs] = Side::both(main);
    let body = structure::blocks(main).next().expect("`find` gives a function with a body");
    let first = structure::ops(body).next().ok_or_else(|| Error::new(main, "is empty"))?;
    let arguments = structure::arguments(body);
    for (argument, dims) in inputs.tensors(&arguments).into_iter().zip(shapes) {
        let symbolic = argument.r#type();
        let Some((_, element)) = types::shape(symbolic).filter(|(old, _)| old != dims) else {
            continue;
        };
        // Its users keep the type that they have until they are refined.
        let converted = build::insert(first, "stablehlo.convert", &[], &[symbolic], &[]);
        structure::replace_uses(argument, structure::results(converted)[0]);
        structure::set_operands(converted, &[argument]);
        argument.set_type(types::tensor(dims, element));
    }
    let signature = types::function(main.context(), &structure::types(&arguments), &outputs.types);
    attributes::set(main, "function_type", TypeAttribute::new(signature).into());
    Ok(())
}

/// Ends `@main` after the last of the checks of its arguments' shapes, with which JAX starts it.
pub fn keep_only_assertions<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let main = entry::find(module, "main")?;
    let [body] = structure::blocks(main).collect::<Vec<_>>()[..] else {
        return Err(Error::new(main, "must have one block"));
    };
    let mut ops: Vec<_> = structure::ops(body).collect();
    let end = ops.pop().ok_or_else(|| Error::new(main, "is empty"))?;
    structure::set_operands(end, &[]);
    while let Some(op) = ops.pop_if(|op| custom_call::target_name(*op) != Some("shape_assertion")) {
        rewriter.erase(op);
    }
    let [inputs, _] = structure::signature(main);
    let signature = types::function(main.context(), &inputs, &[]);
    attributes::set(main, "function_type", TypeAttribute::new(signature).into());
    attributes::remove(main, "res_attrs");
    Ok(())
}
