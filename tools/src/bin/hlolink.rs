//! Runs StableHLO programs that call MPI and native kernels.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    hlolink::command::main()
}
