//! The functions through which MLIR's verifier reaches the checks.

use melior::ir::Type;
use mlir_sys::{MlirOperation, MlirType};

use super::{Declaration, KernelCall, MpiCall, SourceOptions, is_ordered};
use crate::ir::{Error, Op, attributes, guard, structure, types};

fn verify(op: Op<'_>) -> Result<(), Error<'_>> {
    // C5. A misspelled attribute would otherwise be ignored, and change the answer.
    for (name, _) in attributes::discardable(op) {
        let name = name.as_string_ref();
        let name = name.as_str().unwrap_or("?");
        if !name.contains('.') {
            return Err(Error::new(op, format!("has no attribute '{name}'")));
        }
    }
    match structure::name(op) {
        "kernel.call" => KernelCall::read(op).map(drop),
        "kernel.source" => Declaration::read(op).and_then(|_| SourceOptions::read(op)).map(drop),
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

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_is_token(candidate: MlirType) -> bool {
    // SAFETY: MLIR's verifier passes the type of a live value.
    types::is_token(unsafe { Type::from_raw(candidate) })
}
