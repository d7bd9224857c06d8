//! `--kernel-to-stablehlo`.

use std::collections::HashMap;
use std::iter::successors;

use hlolink_contract::{Action, Kernel};
use hlolink_dialect::ir::{Error, Op, attributes, structure};
use hlolink_dialect::ops::{KernelCall, KernelExtern, Tensor, mpi_op};
use melior::ir::operation::OperationLike;

use crate::custom_call::{self, CustomCall, Emitter};
use crate::lowering::ops_to_lower;
use crate::{Options, build};

pub fn lower<'c>(module: Op<'c>, options: &Options) -> Result<(), Error<'c>> {
    let (calls, declarations): (Vec<_>, Vec<_>) = ops_to_lower(module, "kernel.")?
        .into_iter()
        .partition(|&op| structure::name(op) == "kernel.call");
    let mut scopes = HashMap::new();
    for &op in &declarations {
        let name = crate::calls::symbol_name(op);
        let (Some(name), Some(scope)) = (name, op.parent_operation()) else {
            return Err(Error::new(op, "has no lowering"));
        };
        scopes.insert((scope.to_raw().ptr, name), op);
    }

    let amid_communication = !calls.is_empty() && communicates(module);
    let mut emitter = Emitter::new(module.context(), options);
    for op in calls {
        let name =
            attributes::get(op, "callee").and_then(attributes::as_symbol).unwrap_or_default();
        let mut ancestors = successors(op.parent_operation(), |scope| scope.parent_operation());
        let callee = ancestors.find_map(|scope| scopes.get(&(scope.to_raw().ptr, name)).copied());
        let KernelExtern { library, symbol, convention } = KernelExtern::called_by(op, callee)?;
        let KernelCall { mut buffers, constants, operand_layouts, result_layouts, initial } =
            KernelCall::read(op)?;
        let constants = constants.into_iter();
        buffers.operands.extend(constants.map(|constant| Tensor {
            value: build::constant(op, constant.value),
            r#type: constant.r#type,
        }));
        let aliases = initial.iter().enumerate();
        let call = CustomCall {
            action: Action::Kernel(Kernel {
                library,
                symbol,
                convention,
                initial: &initial,
                amid_communication,
            }),
            buffers: &buffers,
            operand_layouts: operand_layouts.unwrap_or_default(),
            result_layouts: result_layouts.unwrap_or_default(),
            aliases: aliases
                .filter_map(|(result, &from)| Some((result, from.try_into().ok()?)))
                .collect(),
        };
        // SAFETY: the buffers are this op's, and each op is read only when its turn comes.
        unsafe { emitter.replace(op, &call) }
    }
    // SAFETY: a declaration has no results, and its last reader was the loop above.
    declarations.into_iter().for_each(|op| unsafe { structure::replace(op, &[]) });
    Ok(())
}

/// Whether anything nested in `parent` communicates.
fn communicates(parent: Op<'_>) -> bool {
    structure::blocks(parent).flat_map(structure::ops).any(|op| {
        let kind = mpi_op(structure::name(op)).or_else(|| Some(custom_call::target(op)?.op));
        kind.is_some_and(hlolink_contract::Op::communicates) || communicates(op)
    })
}
