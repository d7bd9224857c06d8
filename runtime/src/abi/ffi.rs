//! The entry points for XLA's typed FFI.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use hlolink_contract::{DType, Op, Platform, TOKEN_CODE};

use super::attributes::Attributes;
use super::{Buffers, typed_calls, xla};
use crate::buffer::{Buffer, Frame, Shape};
use crate::device::{self, Stream};
use crate::error::{Error, Result};
use crate::foreign::array;
use crate::handlers;
use crate::kernel::Services;

/// An `XLA_FFI_Handler` for the op whose code is `OP`, on the platform of this index.
pub unsafe extern "C" fn entry<const OP: u8, const PLATFORM: usize>(
    frame: &xla::CallFrame,
) -> *mut c_void {
    // SAFETY: XLA passes a whole call frame, which lives until this returns.
    unsafe { answer::<PLATFORM>(super::op::<OP>(), frame) }
}

/// # Safety
/// Here and below, everything that the frame points to must be as XLA's header describes it.
#[inline(never)]
unsafe fn answer<const PLATFORM: usize>(op: Op, frame: &xla::CallFrame) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe {
        if answer_metadata(op, frame) || frame.stage != xla::STAGE_EXECUTE {
            return null_mut();
        }
        match execute(op, Platform::ALL[PLATFORM], frame) {
            Ok(()) => null_mut(),
            Err(message) => create_error(&*frame.api, &message),
        }
    }
}

#[inline(always)]
unsafe fn execute(op: Op, platform: Platform, frame: &xla::CallFrame) -> Result<(), String> {
    let undecodable = |error| handlers::undecodable(op, &error);
    // SAFETY: see `answer`.
    let attributes = unsafe { Attributes::new(&frame.attrs) };
    let decoded = typed_calls::decode(op, attributes).map_err(|error| undecodable(error.into()))?;
    let mut buffers = Buffers::new();
    // SAFETY: see `answer`.
    unsafe { collect(&frame.args, &mut buffers) }.map_err(undecodable)?;
    let count = buffers.len();
    // SAFETY: see `answer`.
    unsafe { collect(&frame.rets, &mut buffers) }.map_err(undecodable)?;
    let (operands, results) = buffers.split_at(count);
    let Some(device) = device::of(platform) else {
        let services = Services { pool: Some(frame), found: Some(decoded.found()) };
        return handlers::run(decoded.call(), &mut Frame::new(operands, results), services);
    };
    let Some(stream) = frame.stream() else {
        let message = format!("it was lowered for {platform}, but XLA runs it with no stream");
        return Err(undecodable(Error::Unavailable(message)));
    };
    // SAFETY: XLA gave the stream, and has put the buffers on its device.
    let enter = || unsafe { Stream::enter(device, stream) };
    handlers::run_on_device(decoded.call(), operands, results, enter)
}

#[inline(always)]
unsafe fn collect<'a>(list: &'a xla::Buffers, buffers: &mut Buffers<'a>) -> Result<()> {
    // SAFETY: see `answer`. XLA gives a call its results to itself, and lets nobody write its operands.
    unsafe {
        for buffer in array(list.buffers, list.size as usize).iter().map(|&buffer| &*buffer) {
            match DType::from_repr(buffer.dtype) {
                Some(dtype) => {
                    buffers.push(Buffer::new(
                        buffer.data,
                        Shape { dtype, dims: array(buffer.dims, buffer.rank as usize) },
                    ));
                }
                None if buffer.dtype == TOKEN_CODE => {}
                None => {
                    return Err(Error::Malformed(format!(
                        "XLA's element type {} is not supported",
                        buffer.dtype
                    )));
                }
            }
        }
    }
    Ok(())
}

/// XLA asks a handler for its FFI version by calling it with an extension.
#[inline(always)]
unsafe fn answer_metadata(op: Op, frame: &xla::CallFrame) -> bool {
    // SAFETY: see `answer`. An extension of this type is a `MetadataExtension`.
    unsafe {
        let mut extension = frame.header.extension_start;
        while extension.as_ref().is_some_and(|found| found.r#type != xla::EXTENSION_METADATA) {
            extension = (*extension).next;
        }
        let Some(extension) = extension.cast::<xla::MetadataExtension>().as_ref() else {
            return false;
        };
        // A host ignores a handler that is newer than itself, and in time drops old versions. One
        // that does not say its version here is from before 0.3.
        let host = frame.api.as_ref().map_or(1, |api| api.api_version.minor_version);
        let metadata = &mut *extension.metadata;
        metadata.api_version = xla::Version {
            header: xla::Header::of::<xla::Version>(),
            major_version: 0,
            minor_version: host.min(xla::NEWEST_MINOR),
        };
        // The others call MPI, Taichi or a function of the user's, none of which a recording would repeat.
        metadata.traits = if op == Op::Launch { xla::COMMAND_BUFFER_COMPATIBLE } else { 0 };
    }
    true
}

#[cold]
unsafe fn create_error(api: &xla::Api, message: &str) -> *mut c_void {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    let mut args = xla::ErrorCreateArgs {
        header: xla::Header::of::<xla::ErrorCreateArgs>(),
        message: message.as_ptr(),
        errc: xla::ERROR_ABORTED,
    };
    // SAFETY: XLA copies the message.
    unsafe { (api.error_create)(&mut args) }
}
