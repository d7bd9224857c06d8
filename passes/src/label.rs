//! Names an op for XLA's profiler.

use hlolink_dialect::ir::Op;
use melior::StringRef;
use melior::ir::operation::OperationLike;

/// Wraps the op's location in a name. XLA calls the op's instruction after that, and so do its profiles.
pub fn set(op: Op<'_>, name: &str) {
    let position = op.location().to_raw();
    // SAFETY: the op is live, the location and the context are its own, and MLIR copies the name.
    unsafe {
        let context = mlir_sys::mlirOperationGetContext(op.to_raw());
        let named = mlir_sys::mlirLocationNameGet(context, StringRef::new(name).to_raw(), position);
        mlir_sys::mlirOperationSetLocation(op.to_raw(), named);
    }
}
