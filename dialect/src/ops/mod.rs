//! The `mpi` and `kernel` ops, checked into types. Reading an op is also what verifies it.

mod buffers;
mod kernel_call;
mod kernel_declaration;
mod kernel_func;
mod mpi;

pub use buffers::{Buffers, Tensor};
pub use kernel_call::{Constant, KernelCall};
pub use kernel_declaration::{Binary, Declaration, Language, Source, SourceText};
pub use kernel_func::{KernelFunc, Parameter};
use melior::ir::AttributeLike;
use mlir_sys::MlirOperation;
pub use mpi::{MpiCall, mpi_op};

use crate::ir::{Error, Op, attributes, guard, structure};

/// Whether this op of ours must keep its place among the program's communication.
pub fn is_ordered(op: Op<'_>) -> bool {
    match structure::name(op) {
        "kernel.call" => flag(op, "side_effect"),
        name => mpi_op(name).is_some_and(hlolink_contract::Op::communicates),
    }
}

/// An attribute that is on when it is bare or `true`.
fn flag(op: Op<'_>, name: &str) -> bool {
    attributes::get(op, name).is_some_and(|value| attributes::as_bool(value).unwrap_or(true))
}

/// A string attribute that can travel to the runtime, and on to C.
fn text<'c>(op: Op<'c>, name: &str) -> Result<Option<&'c str>, Error<'c>> {
    let check = |value| {
        attributes::as_str(value)
            .filter(|text| !text.is_empty() && !text.contains('\0'))
            .ok_or_else(|| {
                Error::new(
                    op,
                    format!("expects '{name}' to be non-empty UTF-8 with no NUL, got {value}"),
                )
            })
    };
    attributes::get(op, name).map(check).transpose()
}

fn verify(op: Op<'_>) -> Result<(), Error<'_>> {
    // A misspelled attribute would otherwise be ignored, and change the answer.
    for (name, _) in attributes::discardable(op) {
        let name = name.as_string_ref();
        let name = name.as_str().unwrap_or("?");
        if !name.contains('.') {
            return Err(Error::new(op, format!("has no attribute '{name}'")));
        }
    }
    for name in ["any_source", "any_tag"] {
        if let Some(value) =
            attributes::get(op, name).filter(|value| !value.is_unit() && !value.is_bool())
        {
            return Err(Error::new(
                op,
                format!("expects '{name}' to be bare, true or false, got {value}"),
            ));
        }
    }
    match structure::name(op) {
        "kernel.call" => KernelCall::read(op).map(drop),
        name if name.starts_with("kernel.") => Declaration::read(op).map(drop),
        _ => MpiCall::read(op).map(drop),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_verify(op: MlirOperation) -> bool {
    // SAFETY: MLIR's verifier passes a live op.
    let op = unsafe { Op::from_raw(op) };
    guard(op, || verify(op))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_verify_callee(call: MlirOperation, callee: MlirOperation) -> bool {
    // SAFETY: MLIR's verifier passes a live call, and a live callee or null.
    let (call, callee) = unsafe { (Op::from_raw(call), Op::from_option_raw(callee)) };
    guard(call, || Declaration::named_by(call, "callee", callee).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_verify_variants(
    op: MlirOperation,
    cpu: MlirOperation,
    cuda: MlirOperation,
) -> bool {
    // SAFETY: MLIR's verifier passes a live op, and for each platform a live kernel or null.
    let (op, kernels) =
        unsafe { (Op::from_raw(op), [cpu, cuda].map(|raw| Op::from_option_raw(raw))) };
    let mut given = ["cpu", "cuda"]
        .into_iter()
        .zip(kernels)
        .filter(|(name, _)| attributes::get(op, name).is_some());
    guard(op, || {
        given.try_for_each(|(name, kernel)| Declaration::named_by(op, name, kernel).map(drop))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_has_side_effect(call: MlirOperation) -> bool {
    // SAFETY: MLIR asks this of a live op.
    is_ordered(unsafe { Op::from_raw(call) })
}
