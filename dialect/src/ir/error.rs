//! Located errors, and the guard that keeps panics out of C++.

use std::ffi::CString;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use melior::ir::Location;
use melior::ir::operation::OperationLike;

use super::{Op, structure};

/// Something wrong with an op, to be reported at its source position.
#[derive(Debug)]
pub struct Error<'c> {
    location: Location<'c>,
    message: String,
}

impl<'c> Error<'c> {
    /// An error that reads `'dialect.op' op {message}`.
    pub fn new(op: Op<'c>, message: impl Display) -> Self {
        Self { location: op.location(), message: format!("'{}' op {message}", structure::name(op)) }
    }

    /// An error whose message already names what it is about.
    pub fn at(location: Location<'c>, message: impl Display) -> Self {
        Self { location, message: message.to_string() }
    }

    /// Hands the error to the context's diagnostic handlers.
    pub fn emit(self) {
        let message = CString::new(self.message.replace('\0', "\\00")).unwrap_or_default();
        // SAFETY: the location's context is live for `'c`, and MLIR copies the message.
        unsafe { mlir_sys::mlirEmitError(self.location.to_raw(), message.as_ptr()) }
    }
}

/// Runs a check or rewrite of `op` for C++. Reports an error or a panic, and tells whether all went well.
pub fn guard<'c>(op: Op<'c>, body: impl FnOnce() -> Result<(), Error<'c>>) -> bool {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Error::new(op, "met a bug in hlolink; please report it")))
        .map_err(Error::emit)
        .is_ok()
}
