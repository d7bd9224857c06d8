//! Optimises the LLVM dialect for a CPU, and emits it as an object for x86-64 or AArch64.

use std::ffi::CStr;

use hlolink_contract::OBJECT_ENTRY;
use llvm_sys::core::*;
use llvm_sys::debuginfo::LLVMStripModuleDebugInfo;
use llvm_sys::prelude::*;
use llvm_sys::target::{LLVMDisposeTargetData, LLVMSetModuleDataLayout};
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::LLVMRunPassesOnFunction;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMLinkage, LLVMTypeKind};

use super::{
    Owned, assemble, c_string, check, functions, instructions, machine, math, name, pass_options,
    present, promise_apart, remarks, run_passes, set_flag, set_text, take, text, with_module,
};
use crate::Cpu;
use crate::kernel::func::streaming;
use crate::kernel::func::unit::{Outcome, Unit};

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

/// The CPU whose costs guide the optimiser.
pub fn tuning(cpu: &Cpu) -> String {
    match cpu.to_string().as_str() {
        // SAFETY: LLVM hands over a message.
        "native" => unsafe { take(LLVMGetHostCPUName(), LLVMDisposeMessage) },
        name if name == "auto" || name == "aarch64" || name.starts_with("x86-64") => {
            "generic".into()
        }
        name => name.into(),
    }
}

pub fn emit<'c>(unit: &Unit<'c>, cpu: &Cpu, promises: &[Promise<'_>]) -> Outcome<'c, Vec<u8>> {
    let features: Vec<_> = cpu.features().iter().map(|feature| format!("+{feature}")).collect();
    let mut remarks = remarks::Remarks::new();
    if unit.is_dumped() {
        remarks::number_lines(unit)?;
    }
    // SAFETY: the module is live, and so is the machine while it is used. The context ends with this call.
    let object = with_module(unit, |module| unsafe {
        if unit.is_dumped() {
            remarks::listen(LLVMGetModuleContext(module), &raw mut remarks);
        }
        // The CPU's features are added to the oldest, so that it uses none that a runtime cannot check.
        let (triple, oldest) = architecture(cpu);
        let machine = machine(triple, oldest, &c_string(&features.join(",")))?;
        LLVMSetTarget(module, triple.as_ptr());
        if cpu.is_arm() {
            move_to_arm(module, machine.0)?;
        }
        optimise(module, machine.0, cpu, promises)?;
        if unit.is_dumped() {
            LLVMStripModuleDebugInfo(module);
            unit.show("ll", || text(module));
            // Making code changes a module.
            let copy = Owned(LLVMCloneModule(module), LLVMDisposeModule);
            let assembly = assemble(copy.0, machine.0, LLVMCodeGenFileType::LLVMAssemblyFile)?;
            unit.show("s", || assembly);
        }
        assemble(module, machine.0, LLVMCodeGenFileType::LLVMObjectFile)
    });
    if let Some(dump) = unit.dump.borrow_mut().as_mut() {
        dump.remarks.extend(remarks);
    }
    object
}

/// LLVM's triple, and its name for the oldest CPU of that kind.
fn architecture(cpu: &Cpu) -> (&'static CStr, &'static CStr) {
    if cpu.is_arm() {
        (c"aarch64-unknown-linux-gnu", c"generic")
    } else {
        (c"x86_64-unknown-linux-gnu", c"x86-64")
    }
}

/// The module was made with the data layout of x86-64.
///
/// # Safety
/// Here and below, the objects must be live.
unsafe fn move_to_arm(module: LLVMModuleRef, machine: LLVMTargetMachineRef) -> Result<(), String> {
    // SAFETY: the caller's promise. The module copies the layout.
    unsafe {
        // LLVM would end the process.
        if computes_with(module, LLVMTypeKind::LLVMX86_FP80TypeKind) {
            return Err("Arm has no 'f80'".into());
        }
        let layout = Owned(LLVMCreateTargetDataLayout(machine), LLVMDisposeTargetData);
        LLVMSetModuleDataLayout(module, layout.0);
    }
    Ok(())
}

/// Whether an instruction gives a scalar or a vector of this kind.
unsafe fn computes_with(module: LLVMModuleRef, kind: LLVMTypeKind) -> bool {
    // SAFETY: see `move_to_arm`.
    unsafe {
        functions(module).flat_map(|function| instructions(function)).any(|op| {
            let whole = LLVMTypeOf(op);
            let is_vector = LLVMGetTypeKind(whole) == LLVMTypeKind::LLVMVectorTypeKind;
            LLVMGetTypeKind(if is_vector { LLVMGetElementType(whole) } else { whole }) == kind
        })
    }
}

unsafe fn optimise(
    module: LLVMModuleRef,
    machine: LLVMTargetMachineRef,
    cpu: &Cpu,
    promises: &[Promise<'_>],
) -> Result<(), String> {
    // SAFETY: the caller's promise. A module owns its functions.
    unsafe {
        for function in functions(module).filter(|&function| LLVMIsDeclaration(function) == 0) {
            let name = name(function);
            set_text(function, "tune-cpu", &tuning(cpu));
            set_flag(function, LLVMAttributeFunctionIndex, "nounwind");
            if name != OBJECT_ENTRY {
                LLVMSetLinkage(function, LLVMLinkage::LLVMInternalLinkage);
            }
            let Some(promise) = promises.iter().find(|promise| promise.function == name) else {
                continue;
            };
            if promise.are_apart {
                promise_apart(function);
            }
            if promise.streams {
                set_flag(function, LLVMAttributeFunctionIndex, "noinline");
            }
            if promise.is_unshared {
                check(LLVMRunPassesOnFunction(
                    function,
                    c"lower-atomic".as_ptr(),
                    machine,
                    pass_options().0,
                ))?;
            }
        }
        math::offer(module);
        run_passes(module, c"default<O3>", machine)?;
        if math::define(module, cpu.is_arm() || cpu.features().contains(&"fma"))? {
            run_passes(module, c"always-inline,globaldce,function(early-cse)", machine)?;
        }
        if cpu.is_arm() {
            return Ok(());
        }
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
    // SAFETY: see `optimise`.
    unsafe {
        let context = LLVMGetTypeContext(LLVMTypeOf(function));
        let kind = LLVMGetMDKindIDInContext(context, c"nontemporal".as_ptr(), 11);
        let mut one = LLVMValueAsMetadata(LLVMConstInt(LLVMInt32TypeInContext(context), 1, 0));
        let mark = LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, &mut one, 1));
        for op in instructions(function) {
            if !LLVMIsAStoreInst(op).is_null()
                && LLVMGetTypeKind(LLVMTypeOf(LLVMGetOperand(op, 0)))
                    == LLVMTypeKind::LLVMVectorTypeKind
                && LLVMGetAlignment(op) >= streaming::ALIGNMENT
            {
                LLVMSetMetadata(op, kind, mark);
            }
        }
    }
}
