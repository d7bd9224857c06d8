//! Checks calls of Taichi kernels, and lowers them to BrainPy's convention for `abi=legacy`.

#![forbid(unsafe_code)]

use std::path::Path;

use hlolink_contract::{DType, Platform, TensorType, brainpy};
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use hlolink_dialect::ops::{self, KernelCall};
use melior::ContextRef;
use melior::ir::Attribute;
use melior::ir::operation::OperationLike;

use crate::custom_call::{self, Emitter};
use crate::rewriter::Rewriter;
use crate::{build, source};

/// Reads the kernel that `declaration` names.
pub fn read_module<'c>(
    declaration: Op<'c>,
    folder: &Path,
    symbol: &str,
) -> Result<hlolink_taichi::Kernel, Error<'c>> {
    hlolink_taichi::Kernel::read(folder, symbol).map_err(|fault| {
        Error::new(declaration, format!("names the module '{}', which {fault}", folder.display()))
    })
}

/// Checks that a call fits the kernel, whose name is `symbol`.
pub fn check_call<'c>(
    call: Op<'c>,
    kernel: &hlolink_taichi::Kernel,
    symbol: &str,
    platform: Platform,
) -> Result<(), Error<'c>> {
    fn shapes(types: &[TensorType]) -> impl ExactSizeIterator<Item = (DType, &[i64])> {
        types.iter().map(|r#type| (r#type.dtype, &r#type.dims[..]))
    }
    let read = KernelCall::read(call)?;
    let checked = kernel.signature.check(shapes(&read.input_types()), shapes(&read.result_types()));
    checked
        .map_err(|fault| Error::new(call, format!("calls Taichi's '{symbol}', which {fault}")))?;
    let no_scalars = match platform {
        Platform::Cpu => None,
        Platform::Cuda => Some(hlolink_taichi::NO_SCALARS_ON_CUDA),
    };
    if let Some(fault) = no_scalars
        && kernel.signature.has_scalars()
    {
        return Err(Error::new(call, format!("calls Taichi's '{symbol}', which {fault}")));
    }
    if !read.is_row_major() {
        return Err(Error::new(call, "calls a Taichi kernel, whose arrays must be row-major"));
    }
    Ok(())
}

/// The values of the operands that describe a call on the CPU.
pub fn leading_constants<'c>(
    context: ContextRef<'c>,
    call: &brainpy::Call<'_>,
) -> [Attribute<'c>; brainpy::LEADING_OPERANDS] {
    call.cpu_operands().map(|(r#type, bytes)| {
        attributes::tensor(
            &r#type.dims,
            types::unsigned(context, 8 * r#type.dtype.size() as u32),
            &bytes,
        )
    })
}

/// Replaces a call by a custom call of BrainPy's target.
pub fn replace<'c>(
    op: Op<'c>,
    declaration: Op<'c>,
    (path, symbol): (&str, Option<&str>),
    platform: Platform,
    emitter: &Emitter<'_, 'c>,
    rewriter: &Rewriter,
) -> Result<(), Error<'c>> {
    let cannot = |what: String| {
        Error::new(
            op,
            format!("has {what}, which BrainPy's convention cannot express; use abi=ffi"),
        )
    };
    let (context, read, fixed) = (op.context(), KernelCall::read(op)?, brainpy::symbol(platform));
    let faults = [
        (symbol.is_some_and(|symbol| symbol != fixed), format!("a kernel not named {fixed}")),
        (ops::is_ordered(op), "a side effect".into()),
        (read.initial.iter().any(|&initial| initial >= 0), "aliases".into()),
        (!read.is_row_major(), "a layout that is not row-major".into()),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|fault| fault.0) {
        return Err(cannot(fault));
    }
    let folder = source::folder(declaration).join(path);
    let folder =
        if Path::new(path).is_absolute() { Ok(folder) } else { std::path::absolute(folder) };
    let folder = folder.ok().and_then(|folder| folder.into_os_string().into_string().ok());
    let folder = folder.ok_or_else(|| cannot("a path that is not UTF-8".into()))?;
    let (inputs, outputs) = (read.input_types(), read.result_types());
    let call = brainpy::Call::new(&folder, &inputs, &outputs).map_err(cannot)?;
    // The module need only be there where the program runs.
    if Path::new(&folder).join("metadata.tcb").exists() {
        check_call(op, &read_module(declaration, folder.as_ref(), fixed)?, fixed, platform)?;
    }

    let mut named = vec![("api_version", attributes::int(context, 32, 2))];
    let (target, leading) = match platform {
        Platform::Cpu => (call.cpu_target(), leading_constants(context, &call).into()),
        Platform::Cuda => {
            named.push((
                "backend_config",
                attributes::string(context, &call.gpu_config().map_err(cannot)?),
            ));
            (brainpy::GPU_TARGET, vec![])
        }
    };
    let mut operands: Vec<_> =
        leading.into_iter().map(|value| build::constant(op, value)).collect();
    operands.extend(structure::operands(op));
    operands.extend(read.constants.iter().map(|constant| build::constant(op, constant.value)));
    let results = structure::results(op);
    named.extend([
        ("call_target_name", attributes::string(context, target)),
        ("operand_layouts", emitter.row_major(&operands)),
        ("result_layouts", emitter.row_major(&results)),
    ]);
    let new = build::insert(op, custom_call::NAME, &operands, &structure::types(&results), &named);
    rewriter.replace(op, &structure::results(new));
    Ok(())
}
