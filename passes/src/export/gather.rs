//! Has `@main` return the shards of all ranks.

use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;

use crate::{build, entry};

/// Joins the shards of each of these results along their first dimension, which in row-major order
/// puts one after another.
pub fn gather<'c>(module: Op<'c>, positions: &[usize], ranks: i64) -> Result<(), Error<'c>> {
    let main = entry::find(module, "main")?;
    let context = main.context();
    let [inputs, mut outputs] = structure::signature(main);
    let ends = structure::find_all(main, &["func.return"]);
    for &position in positions {
        let cannot = || Error::new(main, format!("cannot gather the shards of result {position}"));
        let r#type = outputs.get_mut(position).ok_or_else(cannot)?;
        let (mut dims, element) = types::shape(*r#type).ok_or_else(cannot)?;
        let length = dims.first_mut().filter(|length| **length >= 0).ok_or_else(cannot)?;
        *length = length.checked_mul(ranks).ok_or_else(cannot)?;
        *r#type = types::tensor(&dims, element);
    }
    let axis = [("axis", attributes::int(context, 64, 0))];
    for end in ends {
        let mut returned = structure::operands(end);
        for (value, &r#type) in returned.iter_mut().zip(&outputs) {
            if value.r#type() != r#type {
                *value = build::value(end, "mpi.allgather", &[*value], r#type, &axis);
            }
        }
        structure::set_operands(end, &returned);
    }
    let signature = types::function(context, &inputs, &outputs);
    attributes::set(main, "function_type", TypeAttribute::new(signature).into());
    Ok(())
}
