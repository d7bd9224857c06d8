//! Raises calls of `sum_inplace_mpi_*` to `mpi.allreduce`.

use hlolink_contract::SUM_IN_PLACE;
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use crate::build;
use crate::rewriter::Rewriter;

/// Raises those of these custom calls whose target is such a sum.
pub fn raise<'c>(calls: &[(Op<'c>, &str)], rewriter: &Rewriter) -> Result<(), Error<'c>> {
    for &(op, name) in calls {
        let Some(&(_, dtype)) = SUM_IN_PLACE.iter().find(|known| known.0 == name) else { continue };
        // The count is dropped. Had it been short of the tensor, the rest of the result was garbage.
        let data = match (&structure::operands(op)[..], &structure::results(op)[..]) {
            (&[_count, data], [result]) if data.r#type() == result.r#type() => Some(data),
            _ => None,
        };
        let layout = |side| {
            attributes::get(op, side).and_then(attributes::as_list).and_then(|mut list| list.pop())
        };
        let data = data
            .filter(|data| types::static_tensor(data.r#type()).is_ok_and(|r#type| r#type.dtype == dtype))
            .filter(|_| layout("operand_layouts") == layout("result_layouts"))
            .ok_or_else(|| {
                Error::new(op, format!("@{name} must take a count and a static tensor of {dtype}, and return that type in that layout"))
            })?;
        let sum = [("reduction", attributes::string(op.context(), "sum"))];
        let new = build::insert(op, "mpi.allreduce", &[data], &[data.r#type()], &sum);
        rewriter.replace(op, &structure::results(new));
    }
    Ok(())
}
