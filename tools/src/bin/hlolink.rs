//! Runs StableHLO programs that call MPI and native kernels.

use std::process::ExitCode;

use clap::Parser;

/// Runs StableHLO programs that call MPI and native kernels
#[derive(Parser)]
#[command(name = "hlolink", version)]
enum Command {
    Run(hlolink::run::Arguments),
    /// Show what is installed, and try an allreduce; run it under mpirun to check a job
    Doctor,
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => hlolink::run::main(&arguments),
        Command::Doctor => hlolink::doctor::main(),
    }
}
