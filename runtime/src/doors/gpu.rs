//! The doors for XLA's legacy GPU convention: our own calls, and BrainPy's of Taichi kernels.

use std::ffi::c_void;

use hlolink_contract::brainpy::{GPU_TARGET, GpuCall};
use hlolink_contract::{Action, Call, Op, Platform, TensorType};
use smallvec::SmallVec;

use super::{Buffers, brainpy, legacy};
use crate::error::Error;
use crate::foreign::array;
use crate::handlers;
use crate::intern::Table;

/// A handler of `api_version = 2` for the op whose code is `OP`.
pub unsafe extern "C" fn door<const OP: u8>(
    stream: *mut c_void,
    addresses: *const *mut u8,
    opaque: *const u8,
    length: usize,
    status: *mut c_void,
) {
    let op = const { Op::from_repr(OP).unwrap() };
    // SAFETY: XLA passes the stream, the buffers and the descriptor of a call that the lowering wrote,
    // and the call's status. A token has a place among the buffers.
    unsafe {
        let decoded = legacy::decode(op, array(opaque, length))
            .map_err(|error| handlers::undecodable(op, &error.into()));
        let outcome = decoded.and_then(|(descriptor, call)| {
            let results =
                addresses.add(descriptor.operands.len() + usize::from(descriptor.ordered));
            enter(
                &call,
                stream,
                [(&descriptor.operands, addresses), (&descriptor.results, results)],
            )
        });
        outcome.unwrap_or_else(|message| legacy::report(status, &message))
    }
}

/// The handler of [`GPU_TARGET`].
pub unsafe extern "C" fn taichi_door(
    stream: *mut c_void,
    addresses: *const *mut u8,
    opaque: *const u8,
    length: usize,
    status: *mut c_void,
) {
    static SEEN: Table<Box<[u8]>, GpuCall> = Table::new();
    // SAFETY: XLA passes the stream, the buffers and the text of a call in this convention, and its status.
    unsafe {
        let text = array(opaque, length);
        let saved = SEEN.get_or_make(
            text,
            |known| **known == *text,
            || {
                let malformed = || {
                    Error::Malformed(format!(
                        "@{GPU_TARGET} has a backend_config that is not BrainPy's"
                    ))
                };
                GpuCall::decode(text).map(|saved| (text.into(), saved)).ok_or_else(malformed)
            },
        );
        let outcome = saved.map_err(|error| handlers::undecodable(Op::Kernel, &error)).and_then(
            |GpuCall { path, inputs, outputs }| {
                let zeroed =
                    brainpy::Zeroed::from_elem(hlolink_contract::Kernel::ZEROED, outputs.len());
                let call = Call {
                    site: GPU_TARGET,
                    action: Action::Kernel(brainpy::kernel(path, Platform::Cuda, &zeroed)),
                };
                enter(&call, stream, [(inputs, addresses), (outputs, addresses.add(inputs.len()))])
            },
        );
        outcome.unwrap_or_else(|message| legacy::report(status, &message))
    }
}

/// # Safety
/// The stream must be the call's, and the operands' and the results' addresses those of such tensors.
unsafe fn enter(
    call: &Call<'_>,
    stream: *mut c_void,
    sides: [(&[TensorType], *const *mut u8); 2],
) -> Result<(), String> {
    let mut buffers: Buffers<'_> = SmallVec::new();
    // SAFETY: the caller's promise.
    unsafe {
        legacy::collect(sides, &mut buffers);
        let (operands, results) = buffers.split_at(sides[0].0.len());
        handlers::run_on_device(call, operands, results, stream)
    }
}
