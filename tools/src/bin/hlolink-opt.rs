//! `mlir-opt`, with hlolink's dialects and passes.

#![forbid(unsafe_code)]

/// It serves MLIR too, which makes many small objects and walks them in the order that it made them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    hlolink::opt::main()
}
