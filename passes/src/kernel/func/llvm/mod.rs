//! What the two back ends share of LLVM's C API.

pub mod cpu;
mod math;
pub mod ptx;
mod remarks;

use std::ffi::{CStr, CString, c_char, c_void};
use std::iter::successors;
use std::ptr::null_mut;
use std::sync::Once;

use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMDiagnosticSeverity, LLVMTypeKind};

use super::unit::{Outcome, Unit};

/// That of x86-64. Those of AArch64 and of a GPU are the same for all that a body can hold.
pub const DATA_LAYOUT: &str =
    "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128";

pub fn version() -> String {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: it writes the three numbers.
    unsafe { LLVMGetVersion(&mut major, &mut minor, &mut patch) };
    format!("{major}.{minor}.{patch}")
}

/// Translates the unit, and lends the module to `emit`.
fn with_module<'c>(
    unit: &Unit<'c>,
    emit: impl FnOnce(LLVMModuleRef) -> Result<Vec<u8>, String>,
) -> Outcome<'c, Vec<u8>> {
    melior::utility::register_all_llvm_translations(unit.context());
    let mut errors = Vec::<String>::new();
    // SAFETY: each object is live from where it is made to the end of the block, and goes before its
    // context does. So does the use of `errors` by the context's handler.
    let object = unsafe {
        let context = Owned(LLVMContextCreate(), LLVMContextDispose);
        LLVMContextSetDiagnosticHandler(context.0, Some(collect_error), (&raw mut errors).cast());
        let module: LLVMModuleRef =
            mlir_sys::mlirTranslateModuleToLLVMIR(unit.module().to_raw(), context.0.cast()).cast();
        if module.is_null() {
            return Err(unit.error("it has no translation to LLVM"));
        }
        let module = Owned(module, LLVMDisposeModule);
        emit(module.0)
    };
    errors.into_iter().next().map_or(object, Err).map_err(|error| unit.error(error))
}

/// One of LLVM's objects, with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made with its own function, and nothing else frees it.
        unsafe { self.1(self.0) }
    }
}

/// The triple must be for x86-64, AArch64 or PTX.
fn machine(
    triple: &CStr,
    processor: &CStr,
    features: &CStr,
) -> Result<Owned<LLVMOpaqueTargetMachine>, String> {
    static REGISTERED: Once = Once::new();
    // SAFETY: LLVM's list of targets has no lock. All join it here, before any thread searches it.
    REGISTERED.call_once(|| unsafe {
        LLVMInitializeX86TargetInfo();
        LLVMInitializeX86Target();
        LLVMInitializeX86TargetMC();
        LLVMInitializeX86AsmPrinter();
        LLVMInitializeAArch64TargetInfo();
        LLVMInitializeAArch64Target();
        LLVMInitializeAArch64TargetMC();
        LLVMInitializeAArch64AsmPrinter();
        LLVMInitializeNVPTXTargetInfo();
        LLVMInitializeNVPTXTarget();
        LLVMInitializeNVPTXTargetMC();
        LLVMInitializeNVPTXAsmPrinter();
    });
    let (mut target, mut error) = (null_mut(), null_mut());
    // SAFETY: the strings outlive the calls, and LLVM hands over a message if it fails.
    unsafe {
        if LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, &mut error) != 0 {
            return Err(take(error, LLVMDisposeMessage));
        }
        let machine = LLVMCreateTargetMachine(
            target,
            triple.as_ptr(),
            processor.as_ptr(),
            features.as_ptr(),
            LLVMCodeGenOptLevel::LLVMCodeGenLevelAggressive,
            LLVMRelocMode::LLVMRelocPIC,
            LLVMCodeModel::LLVMCodeModelSmall,
        );
        Ok(Owned(machine, LLVMDisposeTargetMachine))
    }
}

fn pass_options() -> Owned<LLVMOpaquePassBuilderOptions> {
    // SAFETY: the options are new.
    unsafe {
        let options = Owned(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
        LLVMPassBuilderOptionsSetSLPVectorization(options.0, 1);
        options
    }
}

/// # Safety
/// Here and below, the objects must be live, also while an iterator over them is.
unsafe fn run_passes(
    module: LLVMModuleRef,
    passes: &CStr,
    machine: LLVMTargetMachineRef,
) -> Result<(), String> {
    // SAFETY: the caller's promise.
    unsafe { check(LLVMRunPasses(module, passes.as_ptr(), machine, pass_options().0)) }
}

unsafe fn check(error: LLVMErrorRef) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: LLVM hands over an error, and for that its message.
    Err(unsafe { take(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage) })
}

unsafe fn functions(module: LLVMModuleRef) -> impl Iterator<Item = LLVMValueRef> {
    // SAFETY: see `run_passes`.
    unsafe {
        successors(present(LLVMGetFirstFunction(module)), |&function| {
            present(LLVMGetNextFunction(function))
        })
    }
}

unsafe fn instructions(function: LLVMValueRef) -> impl Iterator<Item = LLVMValueRef> {
    // SAFETY: see `run_passes`.
    unsafe {
        successors(present(LLVMGetFirstBasicBlock(function)), |&block| {
            present(LLVMGetNextBasicBlock(block))
        })
        .flat_map(|block| {
            successors(present(LLVMGetFirstInstruction(block)), |&op| {
                present(LLVMGetNextInstruction(op))
            })
        })
    }
}

unsafe fn text(module: LLVMModuleRef) -> Vec<u8> {
    // SAFETY: see `run_passes`. LLVM hands over the text.
    unsafe { take(LLVMPrintModuleToString(module), LLVMDisposeMessage) }.into()
}

unsafe fn name(value: LLVMValueRef) -> String {
    // SAFETY: see `run_passes`. A name ends in a NUL, even an empty one.
    unsafe { CStr::from_ptr(LLVMGetValueName2(value, &mut 0)) }.to_string_lossy().into()
}

unsafe fn set_flag(function: LLVMValueRef, index: u32, flag: &str) {
    // SAFETY: see `run_passes`. A context owns its attributes.
    unsafe {
        let kind = LLVMGetEnumAttributeKindForName(flag.as_ptr().cast(), flag.len());
        let attribute = LLVMCreateEnumAttribute(LLVMGetTypeContext(LLVMTypeOf(function)), kind, 0);
        LLVMAddAttributeAtIndex(function, index, attribute);
    }
}

unsafe fn set_text(function: LLVMValueRef, key: &str, value: &str) {
    // SAFETY: as above.
    unsafe {
        let context = LLVMGetTypeContext(LLVMTypeOf(function));
        let attribute = LLVMCreateStringAttribute(
            context,
            key.as_ptr().cast(),
            key.len() as u32,
            value.as_ptr().cast(),
            value.len() as u32,
        );
        LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, attribute);
    }
}

/// Says that what a function writes through one of its pointers, it reaches through no other.
unsafe fn promise_apart(function: LLVMValueRef) {
    // SAFETY: see `run_passes`.
    unsafe {
        for index in 0..LLVMCountParams(function) {
            if LLVMGetTypeKind(LLVMTypeOf(LLVMGetParam(function, index)))
                == LLVMTypeKind::LLVMPointerTypeKind
            {
                set_flag(function, index + 1, "noalias");
            }
        }
    }
}

fn present<T>(pointer: *mut T) -> Option<*mut T> {
    (!pointer.is_null()).then_some(pointer)
}

unsafe fn assemble(
    module: LLVMModuleRef,
    machine: LLVMTargetMachineRef,
    kind: LLVMCodeGenFileType,
) -> Result<Vec<u8>, String> {
    let (mut error, mut buffer) = (null_mut(), null_mut());
    // SAFETY: see `run_passes`. LLVM hands over either a message or a buffer.
    unsafe {
        if LLVMTargetMachineEmitToMemoryBuffer(machine, module, kind, &mut error, &mut buffer) != 0
        {
            return Err(take(error, LLVMDisposeMessage));
        }
        let buffer = Owned(buffer, LLVMDisposeMemoryBuffer);
        Ok(std::slice::from_raw_parts(
            LLVMGetBufferStart(buffer.0).cast(),
            LLVMGetBufferSize(buffer.0),
        )
        .into())
    }
}

/// Without a handler, LLVM would end the process.
extern "C" fn collect_error(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: `with_module` registers this with its list, and LLVM hands over the description.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity::LLVMDSError {
            (*errors.cast::<Vec<String>>())
                .push(take(LLVMGetDiagInfoDescription(diagnostic), LLVMDisposeMessage));
        }
    }
}

/// # Safety
/// `text` must be a C string that `free` frees, and that nothing else will.
unsafe fn take(text: *mut c_char, free: unsafe extern "C" fn(*mut c_char)) -> String {
    let text = Owned(text, free);
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text.0) }.to_string_lossy().into()
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
