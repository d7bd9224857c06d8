//! The entry points for XLA's legacy CPU convention.

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use hlolink_contract::legacy::{Descriptor, LEADING_OPERANDS};
use hlolink_contract::{Call, Op, TensorType};

use super::Buffers;
use super::recent::{self, Recent};
use crate::buffer::{Buffer, Frame, Shape};
use crate::foreign::array;
use crate::kernel::Services;
use crate::{handlers, mpi};

/// A handler of `api_version = 2` for the op whose code is `OP`.
pub unsafe extern "C" fn entry<const OP: u8>(
    out: *mut u8,
    ins: *const *mut u8,
    status: *mut c_void,
) {
    // SAFETY: XLA passes the buffers of a call that the lowering wrote, and the call's status.
    unsafe {
        execute(super::op::<OP>(), out, ins).unwrap_or_else(|message| report(status, &message))
    }
}

/// # Safety
/// `ins` must begin with a descriptor, and `ins` and `out` must hold the buffers that it describes.
#[inline(never)]
unsafe fn execute(op: Op, out: *mut u8, ins: *const *mut u8) -> Result<(), String> {
    // SAFETY: the caller's promise. `out` is the buffer itself for one result, and a list for several.
    unsafe {
        let text = array(*ins.add(1), (*ins).cast::<u32>().read_unaligned() as usize);
        let descriptor = descriptor(op, text)?;
        let call = call(op, &descriptor)?;
        let is_list = descriptor.results.len() + usize::from(descriptor.ordered) != 1;
        let outs = if is_list { out.cast_const().cast() } else { &raw const out };
        let mut buffers = Buffers::new();
        collect(
            [(&descriptor.operands, ins.add(LEADING_OPERANDS)), (&descriptor.results, outs)],
            &mut buffers,
        );
        let (operands, results) = buffers.split_at(descriptor.operands.len());
        handlers::run(&call, &mut Frame::new(operands, results), Services::default())
    }
}

/// # Safety
/// Each list of addresses must be those of tensors of its types.
#[inline(always)]
pub unsafe fn collect<'a>(
    sides: [(&'a [TensorType], *const *mut u8); 2],
    buffers: &mut Buffers<'a>,
) {
    for (types, addresses) in sides {
        // SAFETY: the caller's promise.
        unsafe {
            let buffer = |(TensorType { dtype, dims }, &data): (&'a _, _)| {
                Buffer::new(data, Shape { dtype: *dtype, dims })
            };
            buffers.extend(types.iter().zip(array(addresses, types.len())).map(buffer));
        }
    }
}

#[inline]
pub fn descriptor(op: Op, text: &[u8]) -> Result<Rc<Descriptor>, String> {
    thread_local! {
        static SEEN: RefCell<Recent<Box<[u8]>, Descriptor>> = const { Recent::new() };
    }
    recent::decoded(&SEEN, text, Descriptor::decode)
        .map_err(|error| handlers::undecodable(op, &error.into()))
}

#[inline]
pub fn call(op: Op, descriptor: &Descriptor) -> Result<Call<'_>, String> {
    Call::decode(op, &descriptor).map_err(|error| handlers::undecodable(op, &error.into()))
}

/// The status is a C++ object that only XLA's own function can set. Where the host does not export
/// that, as jaxlib does not, ending the job is the one way not to return a wrong result.
///
/// # Safety
/// `status` must be the one that XLA passed to a call that is still running.
#[cold]
pub unsafe fn report(status: *mut c_void, message: &str) {
    type SetFailure = unsafe extern "C" fn(*mut c_void, *const u8, usize);
    // SAFETY: that is the function's type in XLA's header, and it copies the message.
    unsafe {
        match libloading::os::unix::Library::this()
            .get::<SetFailure>(c"XlaCustomCallStatusSetFailure")
        {
            Ok(set_failure) => set_failure(status, message.as_ptr(), message.len()),
            Err(_) => {
                crate::error::report(message);
                mpi::abort(1)
            }
        }
    }
}
