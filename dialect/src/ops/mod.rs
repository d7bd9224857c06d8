//! The `mpi` and `kernel` ops, checked into types. Reading an op is also what verifies it.
//!
//! Each check cites its constraint in `ods/Constraints.td` by number.

mod buffers;
mod hooks;
mod kernel_call;
mod kernel_declaration;
mod kernel_func;
mod kernel_source;
mod mpi;
mod mpi_attributes;
mod mpi_blocks;
mod mpi_reducer;

pub use buffers::{Buffers, Tensor};
pub use kernel_call::{Constant, KernelCall};
pub use kernel_declaration::{Binary, Declaration, Language, Source, SourceText};
pub use kernel_func::{KernelFunc, Parameter};
pub use kernel_source::{Library, SourceOptions};
pub(crate) use mpi::tensor_count;
pub use mpi::{MpiCall, mpi_op};
pub use mpi_reducer::Reducer;

use crate::ir::{Error, Op, attributes, structure};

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

/// A string attribute that can travel to the runtime, and on to C (C6).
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

/// The error for an op that lacks an attribute which it must have.
fn missing<'c>(op: Op<'c>, name: &str) -> Error<'c> {
    Error::new(op, format!("requires attribute '{name}'"))
}
