//! The command line of `hlolink run`.

#![forbid(unsafe_code)]

use std::path::PathBuf;

use hlolink_passes::Platform;

use crate::host::Kind;
use crate::one_of;

/// Run a module's @main, as one rank of the job if mpirun started this process
///
/// Running a module runs the kernels that it names or carries.
#[derive(clap::Args)]
pub struct Arguments {
    /// The module: MLIR, lowered or not, or what JAX exported, as text, serialized or bytecode
    pub(super) module: PathBuf,
    /// A .npy file for each argument, in order; {rank} stands for the rank
    #[arg(short, long = "input", value_name = "FILE")]
    pub(super) inputs: Vec<PathBuf>,
    /// A .npy file for each result, in order; without {rank} only rank 0 writes it [default: print the results]
    #[arg(short, long = "output", value_name = "FILE")]
    pub(super) outputs: Vec<PathBuf>,
    /// A .npz file with all arguments, by the names that the module holds, or else in order
    #[arg(long = "inputs", value_name = "FILE", conflicts_with = "inputs")]
    pub(super) input_archive: Option<PathBuf>,
    /// A .npz file for all results, by the names that the module holds, or else in order
    #[arg(long = "outputs", value_name = "FILE", conflicts_with = "outputs")]
    pub(super) output_archive: Option<PathBuf>,
    /// The function to run [default: main]
    #[arg(long, value_name = "NAME")]
    pub(super) entry: Option<String>,
    /// Where to run. A node's ranks take its GPUs in turn [default: what the module was lowered or exported for, or cpu]
    #[arg(long, value_parser = one_of::<Platform>(Platform::ALL.iter().map(|platform| platform.name())))]
    pub(super) platform: Option<Platform>,
    /// The place of that platform among those of an export for several, which only a serialized export holds
    #[arg(long, value_name = "INDEX")]
    pub(super) platform_index: Option<u32>,
    /// The XLA to run on [default: jaxlib where it is installed]
    #[arg(long)]
    pub(super) host: Option<Kind>,
    /// The PJRT plugin to load; implies --host pjrt [env: HLOLINK_PJRT_PLUGIN]
    #[arg(long, value_name = "FILE")]
    pub(super) pjrt_plugin: Option<PathBuf>,
    /// Check the accesses and divisions of every kernel.func, in a module that is not lowered yet
    #[arg(long)]
    pub(super) checked: bool,
    /// Run a sharded export, or StableHLO's own collectives, with a rank for each device; files hold one rank's shards
    #[arg(long)]
    pub(super) collectives: bool,
    /// As --collectives, but files hold whole arrays, and each rank takes its shards
    #[arg(long)]
    pub(super) global: bool,
    /// Keep allreduces apart, as ranks that run different modules need
    #[arg(long)]
    pub(super) no_fuse: bool,
}

impl Arguments {
    /// The name of the function to run, which may have been given with its `@`.
    pub(super) fn entry(&self) -> &str {
        let entry = self.entry.as_deref().unwrap_or("main");
        entry.strip_prefix('@').unwrap_or(entry)
    }
}
