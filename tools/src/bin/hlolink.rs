//! Runs StableHLO programs that call MPI and native kernels.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs StableHLO programs that call MPI and native kernels
#[derive(Parser)]
#[command(name = "hlolink", version)]
enum Command {
    Run(hlolink::run::Arguments),
    /// Show what is installed, and try an allreduce; run it under mpirun to check a job
    Doctor,
    /// Look at or empty the cache of compiled kernels and plans, which HLOLINK_CACHE_DIR moves
    #[command(subcommand)]
    Cache(hlolink::cache::Action),
    /// Build, check and read the plans that collectives run by
    #[command(subcommand)]
    Plan(hlolink::plan::Action),
    /// Merge what HLOLINK_TRACE recorded into one timeline, and print where the time went
    Trace(hlolink::trace::Arguments),
    /// Print a shell's completions; in bash, load them with `source <(hlolink completions bash)`
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => hlolink::run::main(&arguments),
        Command::Doctor => hlolink::doctor::main(),
        Command::Cache(action) => hlolink::exit_with(hlolink::cache::run(&action)),
        Command::Plan(action) => hlolink::exit_with(hlolink::plan::run(&action)),
        Command::Trace(arguments) => hlolink::exit_with(hlolink::trace::run(&arguments)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "hlolink", &mut script);
            hlolink::exit_with(hlolink::print(&String::from_utf8_lossy(&script)))
        }
    }
}
