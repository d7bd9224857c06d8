//! The command line of `hlolink`.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs StableHLO programs that call MPI and native kernels
#[derive(Parser)]
#[command(name = "hlolink", version)]
enum Command {
    Run(crate::run::Arguments),
    /// Show what is installed, and try an allreduce; run it under mpirun to check a job
    Doctor,
    /// Look at or empty the cache of compiled kernels and plans, which HLOLINK_CACHE_DIR moves
    #[command(subcommand)]
    Cache(crate::cache::Action),
    /// Build, check and read the plans that collectives run by
    #[command(subcommand)]
    Plan(crate::plan::Action),
    /// Merge what HLOLINK_TRACE recorded into one timeline, and print where the time went
    Trace(crate::trace::Arguments),
    /// Serve an editor as MLIR's language server, with hlolink's dialects
    Lsp {
        /// Has no effect. Some editors pass it
        #[arg(long)]
        stdio: bool,
    },
    /// Print a shell's completions; in bash, load them with `source <(hlolink completions bash)`
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => crate::run::main(&arguments),
        Command::Doctor => crate::doctor::main(),
        Command::Cache(action) => crate::exit_with(crate::cache::run(&action)),
        Command::Plan(action) => crate::exit_with(crate::plan::run(&action)),
        Command::Trace(arguments) => crate::exit_with(crate::trace::run(&arguments)),
        Command::Lsp { .. } => crate::lsp::main(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "hlolink", &mut script);
            crate::exit_with(crate::print(&String::from_utf8_lossy(&script)))
        }
    }
}
