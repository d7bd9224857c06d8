//! Asks LLVM which loops it vectorises, and why not the others.

use std::ffi::{c_uint, c_void};

use hlolink_dialect::ir::{bytes, structure};
use llvm_sys::prelude::LLVMContextRef;
use melior::ir::Location;
use melior::ir::operation::OperationLike;
use mlir_sys::MlirStringRef;

use crate::kernel::func::extract;
use crate::kernel::func::unit::{Outcome, Unit};

/// Each is of the op that has this index among the extract's locations.
pub type Remarks = Vec<(Option<usize>, String)>;

/// Gives each op a line of debug information, which is one more than its origin.
pub fn number_lines<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    for op in structure::descendants(unit.module()) {
        let line = extract::origin(op.location()).map_or(0, |origin| origin + 1);
        structure::set_location(op, Location::new(unit.context(), "origin", line, 0));
    }
    unit.run("ensure-debug-info-scope-on-llvm-func")
}

/// # Safety
/// The context must be live, and must not be used once `remarks` is gone or is being read.
pub unsafe fn listen(context: LLVMContextRef, remarks: *mut Remarks) {
    // SAFETY: the caller's promise.
    unsafe { hlolinkListenToRemarks(context, collect, remarks.cast()) }
}

extern "C" fn collect(
    remarks: *mut c_void,
    line: c_uint,
    name: MlirStringRef,
    message: MlirStringRef,
) {
    // SAFETY: `listen` registers this with its list, and the texts last for the call.
    let (remarks, [name, message]) = unsafe {
        (
            &mut *remarks.cast::<Remarks>(),
            [name, message].map(|text| String::from_utf8_lossy(bytes(text))),
        )
    };
    if let Some(remark) = in_our_words(&name, &message) {
        remarks.push(((line as usize).checked_sub(1), remark));
    }
}

/// LLVM's own advice is about C's pragmas and flags.
fn in_our_words(name: &str, message: &str) -> Option<String> {
    let reason = match name {
        "Vectorized" => {
            let lanes = message.split("width: ").nth(1)?.split(',').next()?;
            return Some(format!("vectorised, {lanes} lanes at a time"));
        }
        "FullyUnrolled" => return Some("unrolled whole, since it is short".into()),
        "ProcessLoopStridedStore" | "ProcessLoopStoreOfLoopLoad" => {
            return Some("done by the C library's memset or memcpy".into());
        }
        "CantReorderFPOps" => {
            "that would reorder a sum or a product of floats; fastmath<reassoc> allows it"
        }
        "UnsafeDep" => "a trip may use what an earlier one wrote",
        "CantIdentifyArrayBounds" => "the data decides where it writes or reads",
        "NonReductionValueUsedOutsideLoop" => {
            "a value that it carries is no reduction that LLVM knows"
        }
        "CantVectorizeLibcall" | "CantVectorizeCall" => {
            "it calls a function that has no vector form"
        }
        // It has loops within it, or works on vectors already.
        "CFGNotUnderstood" | "CantVectorizeInstructionReturnType" | "CantVectorizeStore" => {
            return None;
        }
        "VectorizationNotBeneficial" => "LLVM expects no gain",
        _ => message.strip_prefix("loop not vectorized: ")?.lines().next()?,
    };
    Some(format!("not vectorised: {reason}"))
}

unsafe extern "C" {
    fn hlolinkListenToRemarks(
        context: LLVMContextRef,
        sink: extern "C" fn(*mut c_void, c_uint, MlirStringRef, MlirStringRef),
        data: *mut c_void,
    );
}
