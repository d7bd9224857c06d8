//! The door for XLA's typed FFI.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use hlolink_contract::{Call, DType, Op, Params, TOKEN_CODE, Value};

use super::{Buffers, xla};
use crate::error::{Error, Result};
use crate::foreign::array;
use crate::frame::{Buffer, Frame, Shape};
use crate::handlers;

/// An `XLA_FFI_Handler` for the op whose code is `OP`.
pub unsafe extern "C" fn door<const OP: u8>(frame: &xla::CallFrame) -> *mut c_void {
    // SAFETY: XLA passes a whole call frame, which lives until this returns.
    unsafe { enter(const { Op::from_repr(OP).unwrap() }, frame) }
}

/// # Safety
/// Here and below, everything that the frame points to must be as XLA's header describes it.
unsafe fn enter(op: Op, frame: &xla::CallFrame) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe {
        if answer_metadata(frame) || frame.stage != xla::STAGE_EXECUTE {
            return null_mut();
        }
        let mut buffers = Buffers::new();
        let outcome = match decode(op, frame, &mut buffers) {
            Ok((call, count)) => {
                let (operands, results) = buffers.split_at(count);
                handlers::run(&call, &mut Frame { operands, results, pool: Some(frame) })
            }
            Err(error) => Err(handlers::undecodable(op, &error)),
        };
        outcome.map_or_else(|message| create_error(&*frame.api, &message), |()| null_mut())
    }
}

/// Gives the call and how many of the buffers are operands.
unsafe fn decode<'a>(
    op: Op,
    frame: &'a xla::CallFrame,
    buffers: &mut Buffers<'a>,
) -> Result<(Call<'a>, usize)> {
    let call = Call::decode(op, &Attributes(&frame.attrs))?;
    // SAFETY: see `enter`.
    unsafe { collect(&frame.args, buffers) }?;
    let operands = buffers.len();
    // SAFETY: see `enter`.
    unsafe { collect(&frame.rets, buffers) }?;
    Ok((call, operands))
}

unsafe fn collect<'a>(list: &'a xla::Buffers, buffers: &mut Buffers<'a>) -> Result<()> {
    // SAFETY: see `enter`. XLA gives a call its results to itself, and lets nobody write its operands.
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
unsafe fn answer_metadata(frame: &xla::CallFrame) -> bool {
    // SAFETY: see `enter`. An extension of this type is a `MetadataExtension`.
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
        metadata.traits = 0;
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

/// The attributes of a frame that [`enter`] was given.
struct Attributes<'a>(&'a xla::Attrs);

impl<'a> Params<'a> for Attributes<'a> {
    #[inline(always)]
    fn get(&self, name: &str) -> Option<Value<'a>> {
        const I64: i32 = DType::I64 as i32;
        let Self(attrs) = self;
        // SAFETY: the three arrays have `size` entries, and each type says what its value points to.
        unsafe {
            let bytes = |span: *const xla::ByteSpan| array((*span).ptr, (*span).len);
            let index = array(attrs.names, attrs.size as usize)
                .iter()
                .position(|&known| bytes(known) == name.as_bytes())?;
            let value = *attrs.attrs.add(index);
            match *attrs.types.add(index) {
                xla::ATTR_STRING => str::from_utf8(bytes(value.cast())).ok().map(Value::Text),
                xla::ATTR_SCALAR => match *value.cast::<xla::Scalar>() {
                    xla::Scalar { dtype: I64, value } => Some(Value::Int(*value.cast())),
                    _ => None,
                },
                xla::ATTR_ARRAY => match *value.cast::<xla::Array>() {
                    xla::Array { dtype: I64, size, data } => {
                        Some(Value::Ints(array(data.cast(), size)))
                    }
                    _ => None,
                },
                _ => None,
            }
        }
    }
}
