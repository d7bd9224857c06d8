//! The door for XLA's typed FFI.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use hlolink_contract::{Call, DType, DecodeError, Op, TOKEN_CODE, legacy};

use super::attributes::Attributes;
use super::{Buffers, xla};
use crate::error::{Error, Result};
use crate::foreign::array;
use crate::frame::{Buffer, Frame, Shape};
use crate::handlers;
use crate::intern::Table;
use crate::kernel::Found;

/// An `XLA_FFI_Handler` for the op whose code is `OP`, on the CPU or else on CUDA.
pub unsafe extern "C" fn door<const OP: u8, const CUDA: bool>(
    frame: &xla::CallFrame,
) -> *mut c_void {
    let op = const { Op::from_repr(OP).unwrap() };
    // SAFETY: XLA passes a whole call frame, which lives until this returns.
    unsafe {
        if answer_metadata(op, frame) || frame.stage != xla::STAGE_EXECUTE {
            return null_mut();
        }
        let attributes = Attributes::new(&frame.attrs);
        let outcome = match attributes.identity() {
            Some(identity) => match remember(op, identity, attributes) {
                Ok((call, found)) => enter::<CUDA>(call, Some(found), frame),
                Err(error) => Err(handlers::undecodable(op, &error.into())),
            },
            None => decode_and_enter::<CUDA>(op, attributes, frame),
        };
        outcome.map_or_else(|message| create_error(&*frame.api, &message), |()| null_mut())
    }
}

/// A call, decoded once. Decoding it each time would cost more than all of XLA's share does.
#[inline(always)]
fn remember(
    op: Op,
    identity: (usize, i64),
    attributes: Attributes<'_>,
) -> Result<&'static (Call<'static>, Found), DecodeError> {
    static SEEN: Table<(usize, i64), (Call<'static>, Found)> = Table::new();
    let decode =
        || Ok((identity, (legacy::leak(&Call::decode(op, &attributes)?)?, Found::default())));
    SEEN.get_or_make(
        &(identity.0 as i64 ^ identity.1).to_ne_bytes(),
        |known| *known == identity,
        decode,
    )
}

/// # Safety
/// Here and below, everything that the frame points to must be as XLA's header describes it.
#[inline(never)]
unsafe fn decode_and_enter<const CUDA: bool>(
    op: Op,
    attributes: Attributes<'_>,
    frame: &xla::CallFrame,
) -> Result<(), String> {
    match &Call::decode(op, &attributes) {
        // SAFETY: the caller's promise.
        Ok(call) => unsafe { enter::<CUDA>(call, None, frame) },
        Err(error) => Err(handlers::undecodable(op, &Error::Malformed(error.to_string()))),
    }
}

#[inline(always)]
unsafe fn enter<const CUDA: bool>(
    call: &Call<'_>,
    found: Option<&Found>,
    frame: &xla::CallFrame,
) -> Result<(), String> {
    let undecodable = |error| handlers::undecodable(call.action.op(), &error);
    let mut buffers = Buffers::new();
    // SAFETY: see `decode_and_enter`.
    unsafe { collect(&frame.args, &mut buffers) }.map_err(undecodable)?;
    let count = buffers.len();
    // SAFETY: see `decode_and_enter`.
    unsafe { collect(&frame.rets, &mut buffers) }.map_err(undecodable)?;
    let (operands, results) = buffers.split_at(count);
    if CUDA {
        let no_stream = || {
            undecodable(Error::Unavailable(
                "it was lowered for cuda, but XLA runs it with no stream".into(),
            ))
        };
        let stream = frame.stream().ok_or_else(no_stream)?;
        // SAFETY: XLA gave the stream, and has put the buffers on its device.
        return unsafe { handlers::run_on_device(call, operands, results, stream) };
    }
    handlers::run(call, &mut Frame { operands, results, pool: Some(frame), found })
}

#[inline(always)]
unsafe fn collect<'a>(list: &'a xla::Buffers, buffers: &mut Buffers<'a>) -> Result<()> {
    // SAFETY: see `decode_and_enter`. XLA gives a call its results to itself, and lets nobody write its operands.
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
    // SAFETY: see `decode_and_enter`. An extension of this type is a `MetadataExtension`.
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
