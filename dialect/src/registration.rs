//! Puts the dialects into a context or a registry.

use std::ffi::{CStr, c_char};

use melior::Context;
use mlir_sys::{MlirContext, MlirDialectRegistry};

/// The context has already loaded another dialect under one of our names.
#[derive(Debug, thiserror::Error)]
#[error(
    "another '{0}' dialect is already loaded; register hlolink's dialects before \
     load_all_available_dialects, and before parsing anything"
)]
pub struct AlreadyLoaded(String);

/// Loads `mpi` and `kernel`, and the syntax of `stablehlo`, `chlo` and `sdy` wherever the context
/// lacks the real dialect.
///
/// Upstream MLIR has an `mpi` dialect too. Ours takes its place in this context, provided that it
/// has been at most registered, not loaded. Calling this twice is harmless.
pub fn register(context: &Context) -> Result<(), AlreadyLoaded> {
    // SAFETY: the context is live.
    let taken = unsafe { hlolinkLoadDialects(context.to_raw()) };
    if taken.is_null() {
        return Ok(());
    }
    // SAFETY: it is a string literal.
    Err(AlreadyLoaded(unsafe { CStr::from_ptr(taken) }.to_string_lossy().into()))
}

/// Whether the context has been through [`register`].
pub fn is_registered(context: melior::ContextRef<'_>) -> bool {
    // SAFETY: the reference does not outlive `context`, which is on this frame.
    unsafe { context.to_ref() }.is_registered_operation("kernel.extern")
}

/// Makes every context built from `registry` do as [`register`] does, for drivers that make their own.
///
/// # Safety
/// `registry` must be live.
pub unsafe fn extend_registry(registry: MlirDialectRegistry) {
    // SAFETY: the caller's promise.
    unsafe { hlolinkExtendRegistry(registry) }
}

unsafe extern "C" {
    fn hlolinkLoadDialects(context: MlirContext) -> *const c_char;
    fn hlolinkExtendRegistry(registry: MlirDialectRegistry);
}
