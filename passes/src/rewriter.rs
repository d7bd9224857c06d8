//! The one way in which the passes erase ops.

use hlolink_dialect::ir::{Op, Val, structure};
use melior::ir::operation::OperationLike;
use mlir_sys::{self as sys, MlirBlock};

/// Takes ops out of a module at once, and frees them only when it is dropped.
///
/// Handles are plain pointers that a pass copies into lists and maps. One that outlives its op's
/// erasure thus finds an op with no operands in no module, and not freed memory.
pub struct Rewriter {
    /// Holds the erased ops, and is in no region.
    erased: MlirBlock,
}

impl Rewriter {
    /// # Safety
    /// It must be dropped before the context of the ops that it erases. After that, no handle to one
    /// of them, or to anything in one, may be used.
    pub unsafe fn new() -> Self {
        // SAFETY: a block with no arguments reads neither list.
        Self { erased: unsafe { sys::mlirBlockCreate(0, std::ptr::null(), std::ptr::null()) } }
    }

    /// Gives the uses of `op`'s results to `values`, and erases it.
    pub fn replace<'c>(&self, op: Op<'c>, values: &[Val<'c>]) {
        for (old, &new) in op.results().zip(values) {
            structure::replace_uses(old.into(), new);
        }
        self.erase(op);
    }

    /// Erases an op and all that it holds. It panics if the op is in no block, or if anything else
    /// uses a value of theirs.
    pub fn erase(&self, op: Op<'_>) {
        assert!(op.block().is_some(), "an op in no block has an owner that frees it");
        // SAFETY: the op is live, and its block owned it, so ours now does.
        unsafe {
            sys::mlirOperationRemoveFromParent(op.to_raw());
            sys::mlirBlockAppendOwnedOperation(self.erased, op.to_raw());
        }
        self.disconnect(op);
        structure::walk(op, &mut |nested| self.disconnect(nested));
        assert!(!is_needed(op), "'{}' was erased while in use", structure::name(op));
    }

    /// Ends an op's uses of values and of blocks, so that the module no longer counts them.
    fn disconnect(&self, op: Op<'_>) {
        structure::set_operands(op, &[]);
        for index in 0..op.successor_count() {
            // SAFETY: the op has this successor, and our block drops such uses before it is freed.
            unsafe { sys::mlirOperationSetSuccessor(op.to_raw(), index as isize, self.erased) }
        }
    }
}

impl Drop for Rewriter {
    fn drop(&mut self) {
        // SAFETY: the block is live until the end of this function.
        let erased = unsafe { melior::ir::BlockRef::from_raw(self.erased) };
        // After such a bug the module points into these ops, so they must stay.
        if structure::ops(erased).any(is_needed) {
            return;
        }
        // SAFETY: no op uses what the block holds, and the caller of `new` vouched for the handles.
        unsafe { sys::mlirBlockDestroy(self.erased) }
    }
}

/// Whether a result of `op`, or a value that is defined within it, has a use.
fn is_needed(op: Op<'_>) -> bool {
    op.results().any(|result| structure::is_used(result.into()))
        || structure::blocks(op).any(|block| {
            structure::arguments(block).into_iter().any(structure::is_used)
                || structure::ops(block).any(is_needed)
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context;

    const SOURCE: &str = "
        func.func @f(%x: i32, %c: i1) -> i32 {
          %one = arith.constant 1 : i32
          %sum = scf.execute_region -> i32 {
            %inner = arith.addi %x, %one : i32
            scf.yield %inner : i32
          }
          cf.cond_br %c, ^end, ^other
        ^other:
          cf.br ^end
        ^end:
          return %sum : i32
        }";

    fn rewrite(edit: impl for<'c> FnOnce(&dyn Fn(&str) -> Op<'c>, &Rewriter)) -> String {
        let context = context::new(|diagnostic| panic!("{diagnostic}"));
        let module = context::parse(&context, SOURCE.as_bytes(), "").unwrap();
        // SAFETY: `edit` cannot keep a handle, and the rewriter goes before the module and the context.
        let (top, rewriter) =
            unsafe { (Op::from_raw(module.as_operation().to_raw()), Rewriter::new()) };
        edit(&|name| structure::find_all(top, &[name])[0], &rewriter);
        drop(rewriter);
        assert!(module.as_operation().verify());
        module.as_operation().to_string()
    }

    #[test]
    fn an_erased_op_uses_nothing_and_its_handles_stay_readable() {
        let text = rewrite(|find, rewriter| {
            let [outer, inner, constant] =
                ["scf.execute_region", "arith.addi", "arith.constant"].map(find);
            rewriter.replace(outer, &structure::operands(inner)[..1]);
            assert_eq!((structure::name(inner), inner.operand_count()), ("arith.addi", 0));
            rewriter.erase(constant);
        });
        assert!(text.contains("return %arg0") && !text.contains("arith."), "{text}");
    }

    #[test]
    fn an_erased_branch_is_no_longer_a_predecessor() {
        rewrite(|find, rewriter| {
            let (branch, function) = (find("cf.br"), find("func.func"));
            let x = structure::arguments(structure::blocks(function).next().unwrap())[0];
            crate::build::insert(branch, "func.return", &[x], &[], &[]);
            rewriter.erase(branch);
            assert!(function.to_string().contains("^bb2:  // pred: ^bb0"), "{function}");
        });
    }

    #[test]
    #[should_panic = "'arith.constant' was erased while in use"]
    fn erasing_an_op_that_is_in_use_panics() {
        rewrite(|find, rewriter| rewriter.erase(find("arith.constant")));
    }
}
