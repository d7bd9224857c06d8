//! Calls native kernels.

mod lookup;

use std::ffi::{c_int, c_void};
use std::mem::transmute;

use hlolink_contract::{Convention, Kernel};
pub use lookup::{add_path, register};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::frame::{Buffer, Frame};

/// Mirrors `hlolink_call`.
#[repr(C)]
struct RawCall<'a> {
    struct_size: usize,
    inputs: *const Buffer<'a>,
    num_inputs: usize,
    outputs: *const Buffer<'a>,
    num_outputs: usize,
}

#[inline]
pub fn run(kernel: &Kernel<'_>, frame: &mut Frame<'_>) -> Result<()> {
    let function = lookup::find(kernel.library, kernel.symbol)?;
    if kernel.initial.len() != frame.results.len() {
        return Err(Error::Malformed(
            "the call does not say how each of its results starts".into(),
        ));
    }
    for (result, &initial) in kernel.initial.iter().enumerate() {
        match initial {
            Kernel::UNINITIALIZED => {}
            Kernel::ZEROED => frame.result(result)?.1.fill(0),
            operand => frame.in_place(result, operand as usize).map(drop)?,
        }
    }
    // SAFETY: the module says that the function has this convention and fits these buffers. Running a
    // module means trusting the kernels that it names.
    match unsafe { invoke(function, kernel.convention, frame) } {
        0 => Ok(()),
        status => Err(Error::Kernel { symbol: kernel.symbol.into(), status }),
    }
}

unsafe fn invoke(function: *mut c_void, convention: Convention, frame: &Frame<'_>) -> c_int {
    let Frame { operands, results } = *frame;
    match convention {
        Convention::Hlolink => {
            let call = RawCall {
                struct_size: size_of::<RawCall<'_>>(),
                inputs: operands.as_ptr(),
                num_inputs: operands.len(),
                outputs: results.as_ptr(),
                num_outputs: results.len(),
            };
            // SAFETY: the caller's promise.
            unsafe {
                transmute::<*mut c_void, unsafe extern "C" fn(&RawCall<'_>) -> c_int>(function)(
                    &call,
                )
            }
        }
        Convention::Xla => {
            let mut addresses = SmallVec::<[*mut u8; 64]>::new();
            operands.iter().chain(results).for_each(|buffer| addresses.push(buffer.address()));
            let (ins, outs) = addresses.split_at_mut(operands.len());
            let out = if let [only] = outs { *only } else { outs.as_mut_ptr().cast() };
            // SAFETY: the caller's promise.
            unsafe {
                transmute::<*mut c_void, unsafe extern "C" fn(*mut u8, *mut *mut u8)>(function)(
                    out,
                    ins.as_mut_ptr(),
                )
            };
            0
        }
    }
}
