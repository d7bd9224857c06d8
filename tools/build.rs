//! Compiles the C++ of the opt driver and the language server, and builds the runtime for `hlolink` to embed.

#![forbid(unsafe_code)]

use hlolink_build::llvm::Llvm;
use hlolink_build::nested::Nested;

fn main() {
    hlolink_build::run(build);
}

fn build() -> anyhow::Result<()> {
    Nested::build_runtime(&hlolink_build::out_dir())?;
    Llvm::find()?.compile("hlolink_tools_cpp", &["Lsp.cpp", "Opt.cpp"])
}
