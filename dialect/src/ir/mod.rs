//! What melior lacks, or offers only with a panic on text that is not UTF-8.

pub mod affine;
pub mod attributes;
mod error;
pub mod numbers;
pub mod structure;
pub mod types;

pub use error::{Error, guard};
use melior::ir::{BlockRef, OperationRef, Value};
use mlir_sys::MlirStringRef;

/// An op that lives as long as a pass or hook looks at it.
pub type Op<'c> = OperationRef<'c, 'c>;
/// A block of an [`Op`].
pub type Block<'c> = BlockRef<'c, 'c>;
/// An operand, result or block argument.
pub type Val<'c> = Value<'c, 'c>;

/// Tells a live op or value from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(usize);

/// Borrows bytes for a call into MLIR.
pub fn string_ref(bytes: &(impl AsRef<[u8]> + ?Sized)) -> MlirStringRef {
    let bytes = bytes.as_ref();
    MlirStringRef { data: bytes.as_ptr().cast(), length: bytes.len() }
}

/// The bytes of a string from MLIR.
///
/// # Safety
/// They must stay alive and unchanged for `'a`.
pub unsafe fn bytes<'a>(string: MlirStringRef) -> &'a [u8] {
    if string.length == 0 {
        return &[];
    }
    // SAFETY: a non-empty string points to `length` bytes, and the caller vouches for `'a`.
    unsafe { std::slice::from_raw_parts(string.data.cast(), string.length) }
}

pub(crate) fn raw_context(context: melior::ContextRef<'_>) -> mlir_sys::MlirContext {
    // SAFETY: the reference does not outlive `context`, which is on this frame.
    unsafe { context.to_ref() }.to_raw()
}
