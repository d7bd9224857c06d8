//! The entry points for XLA's legacy GPU convention: our own calls, and BrainPy's of Taichi kernels.

use std::cell::RefCell;
use std::ffi::c_void;

use hlolink_contract::brainpy::{GPU_TARGET, GpuCall};
use hlolink_contract::{Action, Call, Kernel, Op, Platform, TensorType};

use super::recent::{self, Recent};
use super::{Buffers, brainpy, legacy};
use crate::device::{self, Stream};
use crate::error::Error;
use crate::foreign::array;
use crate::handlers;

/// What XLA passes, apart from the status.
struct Arguments<'a> {
    stream: *mut c_void,
    /// Those of the operands, and then of the results. A token has a place among them.
    addresses: *const *mut u8,
    text: &'a [u8],
}

/// A handler of `api_version = 2` for the op whose code is `OP`, on the platform of this index.
pub unsafe extern "C" fn entry<const OP: u8, const PLATFORM: usize>(
    stream: *mut c_void,
    addresses: *const *mut u8,
    opaque: *const u8,
    length: usize,
    status: *mut c_void,
) {
    // SAFETY: XLA passes the stream, the buffers and the descriptor of a call that the lowering wrote,
    // and the call's status.
    unsafe {
        let arguments = Arguments { stream, addresses, text: array(opaque, length) };
        execute_own(super::op::<OP>(), Platform::ALL[PLATFORM], arguments)
            .unwrap_or_else(|message| legacy::report(status, &message))
    }
}

/// The handler of [`GPU_TARGET`].
pub unsafe extern "C" fn taichi_entry(
    stream: *mut c_void,
    addresses: *const *mut u8,
    opaque: *const u8,
    length: usize,
    status: *mut c_void,
) {
    // SAFETY: XLA passes the stream, the buffers and the text of a call in this convention, and its status.
    unsafe {
        execute_taichi(Arguments { stream, addresses, text: array(opaque, length) })
            .unwrap_or_else(|message| legacy::report(status, &message))
    }
}

/// # Safety
/// The arguments must be those of a call that the lowering wrote for this platform.
#[inline(never)]
unsafe fn execute_own(op: Op, platform: Platform, arguments: Arguments<'_>) -> Result<(), String> {
    let Arguments { stream, addresses, text } = arguments;
    let descriptor = legacy::descriptor(op, text)?;
    let call = legacy::call(op, &descriptor)?;
    let results =
        addresses.wrapping_add(descriptor.operands.len() + usize::from(descriptor.ordered));
    let sides = [(&descriptor.operands[..], addresses), (&descriptor.results[..], results)];
    // SAFETY: the caller's promise.
    unsafe { run(&call, platform, stream, sides) }
}

/// # Safety
/// The arguments must be those of a call in BrainPy's convention.
unsafe fn execute_taichi(
    Arguments { stream, addresses, text }: Arguments<'_>,
) -> Result<(), String> {
    thread_local! {
        static SEEN: RefCell<Recent<Box<[u8]>, GpuCall>> = const { Recent::new() };
    }
    let saved =
        recent::decoded(&SEEN, text, |text| GpuCall::decode(text).ok_or(())).map_err(|()| {
            let message = format!("@{GPU_TARGET} has a backend_config that is not BrainPy's");
            handlers::undecodable(Op::Kernel, &Error::Malformed(message))
        })?;
    let GpuCall { path, inputs, outputs } = &*saved;
    let zeroed = brainpy::Zeroed::from_elem(Kernel::ZEROED, outputs.len());
    let kernel = brainpy::kernel(path, Platform::Cuda, &zeroed);
    let call = Call { site: GPU_TARGET, action: Action::Kernel(kernel) };
    let sides = [(&inputs[..], addresses), (&outputs[..], addresses.wrapping_add(inputs.len()))];
    // SAFETY: the caller's promise.
    unsafe { run(&call, Platform::Cuda, stream, sides) }
}

/// # Safety
/// The stream must be the call's, and the operands' and the results' addresses those of such tensors.
unsafe fn run(
    call: &Call<'_>,
    platform: Platform,
    stream: *mut c_void,
    sides: [(&[TensorType], *const *mut u8); 2],
) -> Result<(), String> {
    let mut buffers = Buffers::new();
    // SAFETY: the caller's promise.
    unsafe { legacy::collect(sides, &mut buffers) };
    let (operands, results) = buffers.split_at(sides[0].0.len());
    handlers::run_on_device(call, operands, results, || {
        let device = device::of(platform).expect("only a device's targets have this convention");
        // SAFETY: the caller's promise.
        unsafe { Stream::enter(device, stream) }
    })
}
