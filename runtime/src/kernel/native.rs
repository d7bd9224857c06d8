//! Calls a C function in either convention.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use hlolink_contract::{Convention, Kernel};
use smallvec::SmallVec;

use super::Address;
use super::parallel::{self, Loop, Pool, Sum, Task};
use crate::buffer::{Buffer, Frame};
use crate::device::DeviceFrame;
use crate::error::{Error, Result};
use crate::foreign::array;

/// Mirrors `hlolink_call`, up to the fields that only its two functions read.
#[repr(C)]
struct RawCall<'a> {
    struct_size: usize,
    inputs: *const Buffer<'a>,
    num_inputs: usize,
    outputs: *const Buffer<'a>,
    num_outputs: usize,
    parallel_for: unsafe extern "C" fn(&Self, i64, Task, *mut c_void, *const Sum, usize) -> c_int,
    fail: unsafe extern "C" fn(&Self, *const c_char) -> c_int,
    stream: *mut c_void,

    /// Copying its two words, which were only just stored, would stall every call.
    pool: &'a Option<&'a dyn Pool>,
    message: OnceLock<String>,
}

/// # Safety
/// The function must have the kernel's convention, and fit the frame's buffers.
#[inline(always)]
pub unsafe fn call(
    function: Address,
    kernel: &Kernel<'_>,
    frame: &Frame<'_>,
    pool: &Option<&dyn Pool>,
) -> Result<()> {
    let Frame { operands, results } = *frame;
    if kernel.convention == Convention::Xla {
        let mut addresses = SmallVec::<[*mut u8; 64]>::new();
        operands.iter().chain(results).for_each(|buffer| addresses.push(buffer.address()));
        let (ins, outs) = addresses.split_at_mut(operands.len());
        let out = if let [only] = outs { *only } else { outs.as_mut_ptr().cast() };
        type Original = unsafe extern "C" fn(*mut u8, *mut *mut u8);
        // SAFETY: the caller's promise.
        unsafe { transmute::<*mut c_void, Original>(function.0)(out, ins.as_mut_ptr()) };
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { call_own(function, kernel, [operands, results], pool, std::ptr::null_mut()) }
}

/// The same for a host function that puts work on the stream.
///
/// # Safety
/// As for [`call`].
pub unsafe fn call_on_device(
    function: Address,
    kernel: &Kernel<'_>,
    frame: &DeviceFrame<'_>,
) -> Result<()> {
    let DeviceFrame { operands, results, stream } = *frame;
    if kernel.convention == Convention::Xla {
        let mut addresses: SmallVec<[_; 64]> =
            operands.iter().chain(results).map(Buffer::address).collect();
        type Original = unsafe extern "C" fn(*mut c_void, *mut *mut u8, *const c_char, usize);
        // SAFETY: the caller's promise.
        unsafe {
            transmute::<*mut c_void, Original>(function.0)(
                stream.raw(),
                addresses.as_mut_ptr(),
                c"".as_ptr(),
                0,
            )
        };
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { call_own(function, kernel, [operands, results], &None, stream.raw()) }
}

/// # Safety
/// The function must be an `hlolink_kernel` that fits the buffers.
#[inline(always)]
unsafe fn call_own(
    function: Address,
    kernel: &Kernel<'_>,
    [operands, results]: [&[Buffer<'_>]; 2],
    pool: &Option<&dyn Pool>,
    stream: *mut c_void,
) -> Result<()> {
    let call = RawCall {
        struct_size: std::mem::offset_of!(RawCall<'_>, pool),
        inputs: operands.as_ptr(),
        num_inputs: operands.len(),
        outputs: results.as_ptr(),
        num_outputs: results.len(),
        parallel_for,
        fail,
        stream,
        pool,
        message: OnceLock::new(),
    };
    type Own = unsafe extern "C" fn(&RawCall<'_>) -> c_int;
    // SAFETY: the caller's promise.
    match unsafe { transmute::<*mut c_void, Own>(function.0)(&call) } {
        0 => Ok(()),
        status => Err(Error::Kernel {
            symbol: kernel.symbol.into(),
            status,
            message: call.message.into_inner(),
        }),
    }
}

unsafe extern "C" fn parallel_for(
    call: &RawCall<'_>,
    count: i64,
    task: Task,
    data: *mut c_void,
    sums: *const Sum,
    num_sums: usize,
) -> c_int {
    // SAFETY: the header says what the task and the sums must be.
    unsafe { parallel::run(Loop { count, task, data }, array(sums, num_sums), *call.pool) }
}

unsafe extern "C" fn fail(call: &RawCall<'_>, message: *const c_char) -> c_int {
    if !message.is_null() {
        // SAFETY: the header asks for a C string.
        call.message.get_or_init(|| unsafe { CStr::from_ptr(message) }.to_string_lossy().into());
    }
    1
}
