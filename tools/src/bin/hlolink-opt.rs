//! `mlir-opt`, with hlolink's dialects and passes.

fn main() -> std::process::ExitCode {
    hlolink::opt::main()
}
