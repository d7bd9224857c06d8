//! Optimises the LLVM dialect for NVIDIA's GPUs, and emits it as PTX.

use std::ffi::CStr;

use llvm_sys::bit_reader::LLVMParseBitcodeInContext2;
use llvm_sys::core::*;
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::{LLVMAtomicOrdering, LLVMCallConv, LLVMLinkage, LLVMOpcode, LLVMTypeKind};

use super::{
    Owned, assemble, c_string, functions, instructions, machine, name, promise_apart, run_passes,
    set_text, with_module,
};
use crate::kernel::cuda::toolkit;
use crate::kernel::func::unit::{Outcome, Unit};

const TRIPLE: &CStr = c"nvptx64-nvidia-cuda";
/// Volta, for which LLVM writes a version of PTX that every driver of CUDA 12 and 13 reads.
const GPU: &CStr = c"sm_70";
/// The driver defines these.
const SYSTEM_CALLS: [&str; 3] = ["malloc", "free", "__assertfail"];
/// LLVM has no code for these intrinsics on a GPU, or only an approximation.
const IN_LIBDEVICE: [&str; 18] = [
    "acos", "asin", "atan", "atan2", "cos", "cosh", "exp", "exp10", "exp2", "log", "log10", "log2",
    "pow", "powi", "sin", "sinh", "tan", "tanh",
];

/// A function that becomes a kernel.
pub struct Entry<'a> {
    pub name: &'a str,
    /// The most in a block.
    pub threads: u32,
    pub has_barriers: bool,
}

pub fn emit<'c>(unit: &Unit<'c>, entries: &[Entry<'_>]) -> Outcome<'c, Vec<u8>> {
    // SAFETY: the module is live, and so is the machine while it is used.
    with_module(unit, |module| unsafe {
        let machine = machine(TRIPLE, GPU, c"")?;
        LLVMSetTarget(module, TRIPLE.as_ptr());
        LLVMSetModuleDataLayout(
            module,
            Owned(LLVMCreateTargetDataLayout(machine.0), LLVMDisposeTargetData).0,
        );
        run_passes(module, c"function(scalarizer)", machine.0)?;
        functions(module)
            .flat_map(|function| instructions(function))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|op| adapt(module, op));
        // PTX reserves some names, and refuses others.
        let globals =
            std::iter::successors(super::present(LLVMGetFirstGlobal(module)), |&global| {
                super::present(LLVMGetNextGlobal(global))
            });
        globals.for_each(|global| LLVMSetValueName2(global, c"global".as_ptr(), 6));
        if let Some(first) = undefined(module).next() {
            let needs =
                |what| format!("'{}' needs {what}", name(first).trim_start_matches("__nv_"));
            link(module, toolkit::libdevice().map_err(needs)?)?;
        }
        for function in functions(module).filter(|&function| LLVMIsDeclaration(function) == 0) {
            if let Some(entry) = entries.iter().find(|entry| entry.name == name(function)) {
                LLVMSetFunctionCallConv(function, LLVMCallConv::LLVMPTXKernelCallConv as u32);
                set_text(function, "nvvm.maxntid", &entry.threads.to_string());
                // LLVM would conclude that no other thread writes the buffers, and keep values across a barrier.
                if !entry.has_barriers {
                    promise_apart(function);
                }
            } else {
                LLVMSetLinkage(function, LLVMLinkage::LLVMInternalLinkage);
            }
        }
        run_passes(module, c"globaldce,default<O3>", machine.0)?;
        match undefined(module).next() {
            Some(function) => Err(format!(
                "it calls '{}', which a GPU lacks",
                name(function).trim_start_matches("__nv_")
            )),
            None => {
                unit.show("ll", || super::text(module));
                let ptx = assemble(module, machine.0, LLVMCodeGenFileType::LLVMAssemblyFile)?;
                unit.show("ptx", || ptx.clone());
                Ok(ptx)
            }
        }
    })
}

/// Sends math to libdevice, and keeps atomics from ordering all other memory of the machine.
///
/// # Safety
/// Here and below, the objects must be live. The op must be the module's, and may be erased.
unsafe fn adapt(module: LLVMModuleRef, op: LLVMValueRef) {
    const RELAXED: LLVMAtomicOrdering = LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
    // SAFETY: the caller's promise. Each accessor follows the check of the opcode, and a callee is a
    // function, since `extract` refuses indirect calls.
    unsafe {
        let device = || LLVMGetSyncScopeID(LLVMGetModuleContext(module), c"device".as_ptr(), 6);
        match LLVMGetInstructionOpcode(op) {
            LLVMOpcode::LLVMAtomicRMW => {
                LLVMSetOrdering(op, RELAXED);
                LLVMSetAtomicSyncScopeID(op, device());
            }
            LLVMOpcode::LLVMAtomicCmpXchg => {
                LLVMSetCmpXchgFailureOrdering(op, RELAXED);
                LLVMSetCmpXchgSuccessOrdering(op, RELAXED);
                LLVMSetAtomicSyncScopeID(op, device());
            }
            LLVMOpcode::LLVMFRem => call_libdevice(module, op, "fmod", 2),
            LLVMOpcode::LLVMCall => {
                let (callee, count) = (LLVMGetCalledValue(op), LLVMGetNumArgOperands(op));
                let called = name(callee);
                match called.strip_prefix("llvm.").and_then(|rest| rest.split('.').next()) {
                    Some(stem) if IN_LIBDEVICE.contains(&stem) => {
                        call_libdevice(module, op, stem, count)
                    }
                    // MLIR calls the C library for the rest, whose names end as libdevice's do.
                    None if LLVMIsDeclaration(callee) != 0
                        && !SYSTEM_CALLS.contains(&&called[..]) =>
                    {
                        let is_single =
                            LLVMGetTypeKind(LLVMTypeOf(op)) == LLVMTypeKind::LLVMFloatTypeKind;
                        call_libdevice(
                            module,
                            op,
                            called.strip_suffix('f').filter(|_| is_single).unwrap_or(&called),
                            count,
                        )
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

/// Replaces an op by a call on its first operands. libdevice has no floats of 16 bits.
unsafe fn call_libdevice(module: LLVMModuleRef, op: LLVMValueRef, stem: &str, operands: u32) {
    // SAFETY: see `adapt`.
    unsafe {
        let (context, own) = (LLVMGetModuleContext(module), LLVMTypeOf(op));
        let (wide, suffix) = match LLVMGetTypeKind(own) {
            LLVMTypeKind::LLVMHalfTypeKind
            | LLVMTypeKind::LLVMBFloatTypeKind
            | LLVMTypeKind::LLVMFloatTypeKind => (LLVMFloatTypeInContext(context), "f"),
            LLVMTypeKind::LLVMDoubleTypeKind => (own, ""),
            _ => (own, "_of_this_type"),
        };
        let builder = Owned(LLVMCreateBuilderInContext(context), LLVMDisposeBuilder);
        LLVMPositionBuilderBefore(builder.0, op);
        let widen = |value| match LLVMTypeOf(value) == own {
            true => LLVMBuildFPCast(builder.0, value, wide, c"".as_ptr()),
            false => LLVMBuildIntCast2(
                builder.0,
                value,
                LLVMInt32TypeInContext(context),
                1,
                c"".as_ptr(),
            ),
        };
        let mut arguments: Vec<_> =
            (0..operands).map(|index| widen(LLVMGetOperand(op, index))).collect();
        let mut types: Vec<_> = arguments.iter().map(|&argument| LLVMTypeOf(argument)).collect();
        let (signature, name) = (
            LLVMFunctionType(wide, types.as_mut_ptr(), operands, 0),
            c_string(&format!("__nv_{stem}{suffix}")),
        );
        let function = super::present(LLVMGetNamedFunction(module, name.as_ptr()))
            .unwrap_or_else(|| LLVMAddFunction(module, name.as_ptr(), signature));
        let result = LLVMBuildCall2(
            builder.0,
            signature,
            function,
            arguments.as_mut_ptr(),
            operands,
            c"".as_ptr(),
        );
        LLVMReplaceAllUsesWith(op, LLVMBuildFPCast(builder.0, result, own, c"".as_ptr()));
        LLVMInstructionEraseFromParent(op);
    }
}

unsafe fn link(module: LLVMModuleRef, bitcode: &[u8]) -> Result<(), String> {
    let mut library = std::ptr::null_mut();
    // SAFETY: see `adapt`. The buffer is read whole, and linking frees the second module.
    let failed = unsafe {
        let buffer = LLVMCreateMemoryBufferWithMemoryRange(
            bitcode.as_ptr().cast(),
            bitcode.len(),
            c"libdevice".as_ptr(),
            0,
        );
        LLVMParseBitcodeInContext2(
            LLVMGetModuleContext(module),
            Owned(buffer, LLVMDisposeMemoryBuffer).0,
            &mut library,
        ) != 0
            || LLVMLinkModules2(module, library) != 0
    };
    if failed { Err("libdevice is damaged".into()) } else { Ok(()) }
}

/// The functions that the module calls, and that neither it, LLVM nor the driver defines.
unsafe fn undefined(module: LLVMModuleRef) -> impl Iterator<Item = LLVMValueRef> {
    // SAFETY: see `adapt`.
    unsafe {
        functions(module).filter(|&function| {
            LLVMIsDeclaration(function) != 0
                && !LLVMGetFirstUse(function).is_null()
                && LLVMGetIntrinsicID(function) == 0
                && !SYSTEM_CALLS.contains(&&name(function)[..])
        })
    }
}
