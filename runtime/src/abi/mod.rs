//! All that is called from outside: XLA's custom calls in each of its ABIs, and the C API.
//!
//! An entry point only decodes, and hands the call to the layers below.

mod attributes;
mod brainpy;
mod ffi;
mod host;
mod legacy;
mod legacy_gpu;
mod original;
mod plans;
mod recent;
mod services;
mod targets;
mod typed_calls;
pub mod xla;

use hlolink_contract::Op;
use smallvec::SmallVec;

use crate::buffer::Buffer;

/// Room on the stack for the operands and results of any usual call.
type Buffers<'a> = SmallVec<[Buffer<'a>; 256]>;

/// The op of an entry point.
#[inline(always)]
fn op<const CODE: u8>() -> Op {
    Op::from_repr(CODE).expect("only the codes of ops are listed as targets")
}
