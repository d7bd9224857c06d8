//! Compiles the C++ that registers the passes.

fn main() -> anyhow::Result<()> {
    hlolink_build::llvm::Llvm::find()?.compile("hlolink_passes_cpp", &["Passes.cpp"])
}
