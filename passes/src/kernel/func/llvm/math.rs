//! Offers LLVM's vectoriser the functions of [`crate::kernel::func::math`], and then defines those in use.

use std::ptr::null_mut;

use llvm_sys::core::*;
use llvm_sys::ir_reader::LLVMParseIRInContext2;
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMLinkage};

use super::{Owned, c_string, functions, name, present, set_flag, set_text, take};
use crate::kernel::func::math::Instance;

/// The lanes of the registers of every x86-64 level.
const LANES: [u32; 4] = [2, 4, 8, 16];
/// The list of what LLVM must keep, though nothing calls it yet.
const KEPT: &std::ffi::CStr = c"llvm.compiler.used";

/// # Safety
/// Here and below, the module must be live.
pub unsafe fn offer(module: LLVMModuleRef) {
    // SAFETY: the caller's promise. A module owns its functions, and a context its types and constants.
    unsafe {
        let mut wider = Vec::new();
        for (function, instance) in declared(module) {
            promise_pure(function);
            if instance.lanes > 1 {
                continue;
            }
            let (scalar, mut variants) =
                (LLVMGetReturnType(LLVMGlobalGetValueType(function)), vec![]);
            for lanes in LANES {
                let (wide, vector) =
                    (instance.with_lanes(lanes as usize), LLVMVectorType(scalar, lanes));
                let (symbol, mut parameters) =
                    (c_string(&wide.to_string()), vec![vector; wide.arity()]);
                let r#type =
                    LLVMFunctionType(vector, parameters.as_mut_ptr(), wide.arity() as u32, 0);
                let known = present(LLVMGetNamedFunction(module, symbol.as_ptr()));
                wider.push(
                    known.unwrap_or_else(|| LLVMAddFunction(module, symbol.as_ptr(), r#type)),
                );
                variants.push(format!(
                    "_ZGV_LLVM_N{lanes}{}_{instance}({wide})",
                    "v".repeat(wide.arity())
                ));
            }
            set_text(function, "vector-function-abi-variant", &variants.join(","));
        }
        wider.iter().for_each(|&function| promise_pure(function));
        if let Some(&first) = wider.first() {
            let list = LLVMConstArray2(LLVMTypeOf(first), wider.as_mut_ptr(), wider.len() as u64);
            let kept = LLVMAddGlobal(module, LLVMTypeOf(list), KEPT.as_ptr());
            LLVMSetInitializer(kept, list);
            LLVMSetLinkage(kept, LLVMLinkage::LLVMAppendingLinkage);
            LLVMSetSection(kept, c"llvm.metadata".as_ptr());
        }
    }
}

/// Tells whether it defined any, which are then still to be inlined.
pub unsafe fn define(module: LLVMModuleRef, has_fma: bool) -> Result<bool, String> {
    // SAFETY: the caller's promise. The text outlives its buffer, and linking consumes the parsed module.
    unsafe {
        present(LLVMGetNamedGlobal(module, KEPT.as_ptr()))
            .into_iter()
            .for_each(|kept| LLVMDeleteGlobal(kept));
        let mut called = declared(module);
        called.retain(|&(function, _)| is_called(function));
        if called.is_empty() {
            return Ok(false);
        }
        let text: String =
            called.iter().map(|(_, instance)| instance.definition(has_fma)).collect();
        let text = c_string(&text);
        let buffer = LLVMCreateMemoryBufferWithMemoryRange(
            text.as_ptr(),
            text.count_bytes(),
            c"math".as_ptr(),
            1,
        );
        let buffer = Owned(buffer, LLVMDisposeMemoryBuffer);
        let (mut library, mut error) = (null_mut(), null_mut());
        if LLVMParseIRInContext2(LLVMGetModuleContext(module), buffer.0, &mut library, &mut error)
            != 0
        {
            return Err(take(error, LLVMDisposeMessage));
        }
        LLVMSetDataLayout(library, LLVMGetDataLayoutStr(module));
        if LLVMLinkModules2(module, library) != 0 {
            return Err("its math functions cannot be linked".into());
        }
        for (_, instance) in called {
            let function = LLVMGetNamedFunction(module, c_string(&instance.to_string()).as_ptr());
            LLVMSetLinkage(function, LLVMLinkage::LLVMInternalLinkage);
        }
        Ok(true)
    }
}

unsafe fn declared(module: LLVMModuleRef) -> Vec<(LLVMValueRef, Instance)> {
    // SAFETY: see `offer`.
    unsafe {
        let declarations = functions(module).filter(|&function| LLVMIsDeclaration(function) != 0);
        declarations
            .filter_map(|function| Some((function, Instance::named(&name(function))?)))
            .collect()
    }
}

unsafe fn is_called(function: LLVMValueRef) -> bool {
    // SAFETY: the function is live, and so are its uses.
    unsafe {
        std::iter::successors(present(LLVMGetFirstUse(function)), |&one| {
            present(LLVMGetNextUse(one))
        })
        .any(|one| !LLVMIsACallInst(LLVMGetUser(one)).is_null())
    }
}

unsafe fn promise_pure(function: LLVMValueRef) {
    // With no value, `memory` says that it touches none.
    for flag in ["memory", "nosync", "nounwind", "speculatable", "willreturn"] {
        // SAFETY: the function is live.
        unsafe { set_flag(function, LLVMAttributeFunctionIndex, flag) };
    }
}
