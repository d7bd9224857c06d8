//! hlolink's dialects and passes as a plugin for a stock `mlir-opt`.
//!
//! Build it with `make plugin`. A plugin must share its host's MLIR, and a plain `cargo build` would
//! link a copy of its own.

use std::ffi::{CStr, c_char};

use mlir_sys::MlirDialectRegistry;

/// Both `DialectPluginLibraryInfo` and `PassPluginLibraryInfo`.
#[repr(C)]
struct Info<Callback> {
    api_version: u32,
    name: *const c_char,
    version: *const c_char,
    register: Callback,
}

#[unsafe(export_name = "mlirGetDialectPluginInfo")]
extern "C" fn dialect_plugin() -> Info<unsafe extern "C" fn(MlirDialectRegistry)> {
    /// The C API's handle is the `DialectRegistry *` that the host passes.
    unsafe extern "C" fn register(registry: MlirDialectRegistry) {
        // SAFETY: the host's registry is live.
        unsafe { hlolink_passes::extend_registry(registry) };
        hlolink_passes::register_passes();
    }
    info(register)
}

#[unsafe(export_name = "mlirGetPassPluginInfo")]
extern "C" fn pass_plugin() -> Info<extern "C" fn()> {
    extern "C" fn register() {
        hlolink_passes::register_passes();
    }
    info(register)
}

fn info<Callback>(register: Callback) -> Info<Callback> {
    let version = CStr::from_bytes_until_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes());
    Info {
        api_version: 1,
        name: c"hlolink".as_ptr(),
        version: version.unwrap_or_default().as_ptr(),
        register,
    }
}
