//! Gives the arguments of `@main` static shapes, from which XLA can work out all others.

use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;

use crate::build;
use crate::entry::{self, Side};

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
