//! Optimises the LLVM dialect, and emits it as an x86-64 object.

use std::ffi::{CStr, CString, c_char, c_void};
use std::iter::successors;
use std::ptr::null_mut;
use std::sync::Once;

use hlolink_contract::OBJECT_ENTRY;
use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMDiagnosticSeverity, LLVMLinkage, LLVMTypeKind};

use super::unit::{Outcome, Unit};
use crate::Cpu;

pub const DATA_LAYOUT: &str =
    "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128";
const TRIPLE: &CStr = c"x86_64-unknown-linux-gnu";

/// What is known about a function's memory.
pub struct Promise<'a> {
    pub function: &'a str,
    /// What it writes through one pointer, it reaches through no other.
    pub are_apart: bool,
    /// No other thread touches what its atomics do, so they can be plain loads and stores.
    pub is_unshared: bool,
    /// Nothing reads what it stores before the cache would have dropped it.
    pub streams: bool,
}

pub fn version() -> String {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: it writes the three numbers.
    unsafe { LLVMGetVersion(&mut major, &mut minor, &mut patch) };
    format!("{major}.{minor}.{patch}")
}

pub fn host_cpu() -> String {
    // SAFETY: LLVM hands over a message.
    unsafe { take(LLVMGetHostCPUName(), LLVMDisposeMessage) }
}

pub fn emit<'c>(unit: &Unit<'c>, cpu: &Cpu, promises: &[Promise<'_>]) -> Outcome<'c, Vec<u8>> {
    if !cfg!(target_arch = "x86_64") {
        return Err(unit.error("a kernel.func compiles only on and for x86-64"));
    }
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
        let machine = machine(cpu).map_err(|error| unit.error(error))?;
        optimise(module.0, machine.0, cpu, promises).and_then(|()| assemble(module.0, machine.0))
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

/// The first x86-64 with the CPU's features added, so that it uses none that a runtime cannot check.
fn machine(cpu: &Cpu) -> Result<Owned<LLVMOpaqueTargetMachine>, String> {
    static INITIALISED: Once = Once::new();
    let features = c_string(
        &cpu.features().iter().map(|feature| format!("+{feature}")).collect::<Vec<_>>().join(","),
    );
    let (mut target, mut error) = (null_mut(), null_mut());
    // SAFETY: the strings outlive the calls, and LLVM hands over a message if it fails.
    unsafe {
        INITIALISED.call_once(|| {
            LLVMInitializeX86TargetInfo();
            LLVMInitializeX86Target();
            LLVMInitializeX86TargetMC();
            LLVMInitializeX86AsmPrinter();
        });
        if LLVMGetTargetFromTriple(TRIPLE.as_ptr(), &mut target, &mut error) != 0 {
            return Err(take(error, LLVMDisposeMessage));
        }
        let machine = LLVMCreateTargetMachine(
            target,
            TRIPLE.as_ptr(),
            c"x86-64".as_ptr(),
            features.as_ptr(),
            LLVMCodeGenOptLevel::LLVMCodeGenLevelAggressive,
            LLVMRelocMode::LLVMRelocPIC,
            LLVMCodeModel::LLVMCodeModelSmall,
        );
        Ok(Owned(machine, LLVMDisposeTargetMachine))
    }
}

/// # Safety
/// Here and below, the objects must be live.
unsafe fn optimise(
    module: LLVMModuleRef,
    machine: LLVMTargetMachineRef,
    cpu: &Cpu,
    promises: &[Promise<'_>],
) -> Result<(), String> {
    let check = |error: LLVMErrorRef| {
        if error.is_null() {
            Ok(())
        } else {
            // SAFETY: LLVM hands over an error, and for that its message.
            Err(unsafe { take(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage) })
        }
    };
    let (tuning, key) = (cpu.tuning(), "tune-cpu");
    // SAFETY: the caller's promise. A module owns its functions, and a context its attributes.
    unsafe {
        LLVMSetTarget(module, TRIPLE.as_ptr());
        let options = Owned(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
        LLVMPassBuilderOptionsSetSLPVectorization(options.0, 1);
        let context = LLVMGetModuleContext(module);
        let tune = LLVMCreateStringAttribute(
            context,
            key.as_ptr().cast(),
            key.len() as u32,
            tuning.as_ptr().cast(),
            tuning.len() as u32,
        );
        let [no_unwinding, no_alias, no_inlining] =
            ["nounwind", "noalias", "noinline"].map(|name| {
                LLVMCreateEnumAttribute(
                    context,
                    LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()),
                    0,
                )
            });
        let functions = successors(present(LLVMGetFirstFunction(module)), |&function| {
            present(LLVMGetNextFunction(function))
        });
        for function in functions.filter(|&function| LLVMIsDeclaration(function) == 0) {
            let name = CStr::from_ptr(LLVMGetValueName2(function, &mut 0)).to_string_lossy();
            for attribute in [tune, no_unwinding] {
                LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, attribute);
            }
            if name != OBJECT_ENTRY {
                LLVMSetLinkage(function, LLVMLinkage::LLVMInternalLinkage);
            }
            let Some(promise) = promises.iter().find(|promise| promise.function == name) else {
                continue;
            };
            for index in (0..LLVMCountParams(function)).filter(|_| promise.are_apart) {
                if LLVMGetTypeKind(LLVMTypeOf(LLVMGetParam(function, index)))
                    == LLVMTypeKind::LLVMPointerTypeKind
                {
                    LLVMAddAttributeAtIndex(function, index + 1, no_alias);
                }
            }
            if promise.streams {
                LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, no_inlining);
            }
            if promise.is_unshared {
                check(LLVMRunPassesOnFunction(
                    function,
                    c"lower-atomic".as_ptr(),
                    machine,
                    options.0,
                ))?;
            }
        }
        check(LLVMRunPasses(module, c"default<O3>".as_ptr(), machine, options.0))?;
        // Only now, since LLVM vectorises no loop that has such a store.
        for promise in promises.iter().filter(|promise| promise.streams) {
            present(LLVMGetNamedFunction(module, c_string(promise.function).as_ptr()))
                .into_iter()
                .for_each(|function| bypass_cache(function));
        }
    }
    Ok(())
}

/// Makes a function's aligned vector stores non-temporal. Other threads see those after any locked
/// instruction, which every hand-over between threads has.
unsafe fn bypass_cache(function: LLVMValueRef) {
    // SAFETY: see `optimise`. A function owns its blocks, and those their instructions.
    unsafe {
        let context = LLVMGetTypeContext(LLVMTypeOf(function));
        let kind = LLVMGetMDKindIDInContext(context, c"nontemporal".as_ptr(), 11);
        let mut one = LLVMValueAsMetadata(LLVMConstInt(LLVMInt32TypeInContext(context), 1, 0));
        let mark = LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, &mut one, 1));
        for block in successors(present(LLVMGetFirstBasicBlock(function)), |&block| {
            present(LLVMGetNextBasicBlock(block))
        }) {
            for op in successors(present(LLVMGetFirstInstruction(block)), |&op| {
                present(LLVMGetNextInstruction(op))
            }) {
                if !LLVMIsAStoreInst(op).is_null()
                    && LLVMGetTypeKind(LLVMTypeOf(LLVMGetOperand(op, 0)))
                        == LLVMTypeKind::LLVMVectorTypeKind
                    && LLVMGetAlignment(op) >= super::streaming::ALIGNMENT
                {
                    LLVMSetMetadata(op, kind, mark);
                }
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
) -> Result<Vec<u8>, String> {
    let (mut error, mut buffer) = (null_mut(), null_mut());
    // SAFETY: see `optimise`. LLVM hands over either a message or a buffer.
    unsafe {
        if LLVMTargetMachineEmitToMemoryBuffer(
            machine,
            module,
            LLVMCodeGenFileType::LLVMObjectFile,
            &mut error,
            &mut buffer,
        ) != 0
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
    // SAFETY: `emit` registers this with its list, and LLVM hands over the description.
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
