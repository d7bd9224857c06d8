//! `hlolink lsp`: MLIR's language server, with the dialects of `hlolink-opt`.

use std::process::ExitCode;

use mlir_sys::MlirDialectRegistry;

/// Serves an editor on standard input and output, until it says to stop.
pub fn main() -> ExitCode {
    let registry = crate::opt::all_dialects();
    // SAFETY: the registry is live, and nothing else in this process parses LLVM's command line.
    let has_shut_down = unsafe { hlolinkServeLanguage(registry.to_raw()) };
    if has_shut_down { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

unsafe extern "C" {
    fn hlolinkServeLanguage(registry: MlirDialectRegistry) -> bool;
}
