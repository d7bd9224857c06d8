//! `hlolink run`.

mod files;
mod show;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use hlolink_passes::{Options, Platform, Program};

use crate::host::{Found, Host, Kind};
use crate::runtime::Runtime;
use crate::{one_of, read_source, report};
use hlolink_wheels::python;

/// Run a module's @main, as one rank of the job if mpirun started this process
///
/// Running a module runs the kernels that it names or carries.
#[derive(clap::Args)]
pub struct Arguments {
    /// The module, lowered or not
    module: PathBuf,
    /// A .npy file for each argument, in order; {rank} stands for the rank
    #[arg(short, long = "input", value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// A .npy file for each result, in order; without {rank} only rank 0 writes it [default: print the results]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// Where to run. A node's ranks take its GPUs in turn [default: what the module was lowered for, or cpu]
    #[arg(long, value_parser = one_of::<Platform>(Platform::ALL.iter().map(|platform| platform.name())))]
    platform: Option<Platform>,
    /// The XLA to run on [default: jaxlib where it is installed]
    #[arg(long)]
    host: Option<Kind>,
    /// The PJRT plugin to load; implies --host pjrt [env: HLOLINK_PJRT_PLUGIN]
    #[arg(long, value_name = "FILE")]
    pjrt_plugin: Option<PathBuf>,
    /// Check the accesses and divisions of every kernel.func, in a module that is not lowered yet
    #[arg(long)]
    checked: bool,
    /// Run StableHLO's own collectives on MPI, as for a shard_map that JAX exported; inputs and outputs are then one rank's shards
    #[arg(long)]
    collectives: bool,
    /// Keep allreduces apart, as ranks that run different modules need
    #[arg(long)]
    no_fuse: bool,
}

/// How far a run has got, which decides how a failure ends the job.
#[derive(Default)]
struct Progress {
    host: Option<Box<dyn Host>>,
    /// `rank 1: `, once it is known that there are several.
    prefix: String,
}

pub fn main(arguments: &Arguments) -> ExitCode {
    if arguments.host == Some(Kind::Jaxlib) && arguments.pjrt_plugin.is_some() {
        clap::Error::raw(
            clap::error::ErrorKind::ArgumentConflict,
            "--pjrt-plugin cannot be used with --host jaxlib\n",
        )
        .exit();
    }
    let mut progress = Progress::default();
    let Err(error) = run(arguments, &mut progress) else { return ExitCode::SUCCESS };
    let message = format!("{error:#}");
    report(&match message
        .split_once("hlolink: ")
        .filter(|(before, _)| before.is_empty() || *before == "ABORTED: ")
    {
        // The runtime's own message, which names the rank, after XLA's name for the status.
        Some((_, own)) => format!("hlolink: error: {own}"),
        None if error.is::<hlolink_passes::Error>() => message,
        None => format!("hlolink: error: {}{message}", progress.prefix),
    });
    match &mut progress.host {
        Some(host) => host.abort(),
        None => _ = Runtime::get().map(Runtime::abort),
    }
    ExitCode::FAILURE
}

fn run(arguments: &Arguments, progress: &mut Progress) -> Result<()> {
    let (source, name) = read_source(&arguments.module)?;
    crate::progress::show_compiles();
    let program = hlolink_passes::prepare(
        &source,
        &name,
        &Options::default()
            .platform(arguments.platform.unwrap_or_default())
            .checked(arguments.checked)
            .fuse(!arguments.no_fuse)
            .collectives(arguments.collectives),
    )?;
    let platform = platform(arguments, &program)?;
    check(arguments, &program)?;
    let found = Found::find(arguments.host, arguments.pjrt_plugin.as_deref(), platform)?;
    found.check(&program)?;
    // A false match costs only the search.
    if program.text.contains("taichi") {
        point_at_taichi();
    }

    let module = std::path::absolute(&arguments.module)?;
    let host =
        progress.host.insert(found.start(module.parent().unwrap_or(Path::new("/")), platform)?);
    let (rank, size) = host.place()?;
    if size > 1 {
        progress.prefix = format!("rank {rank}: ");
    }
    let inputs = files::read(&arguments.inputs, &program.arguments, rank)?;
    let outputs = files::Outputs::check(&arguments.outputs, rank)?;
    let results =
        host.execute(&program, inputs, crate::progress::show("XLA is compiling the module"))?;
    if !arguments.outputs.is_empty() {
        return outputs.write(&program.results, &results, || host.finalize());
    }
    host.finalize()?;
    let line = |(r#type, data): (_, &Vec<u8>)| {
        format!("{}{} : {type}\n", progress.prefix, show::tensor(r#type, data))
    };
    let text: String = program.results.iter().zip(&results).map(line).collect();
    std::io::stdout().write_all(text.as_bytes()).context("cannot print the results")
}

/// The runtime finds the wheel only beside XLA or in an activated environment. This looks further.
fn point_at_taichi() {
    const VARIABLES: [&str; 2] = ["HLOLINK_TAICHI_DIR", "TAICHI_C_API_INSTALL_DIR"];
    let is_set =
        VARIABLES.into_iter().filter_map(std::env::var_os).any(|folder| !folder.is_empty());
    if let Some(wheel) = (!is_set).then(|| python::find("taichi")).flatten() {
        // SAFETY: no host has started, so this is the only thread.
        unsafe { std::env::set_var(VARIABLES[0], wheel.folder) }
    }
}

fn platform(arguments: &Arguments, program: &Program) -> Result<Platform> {
    let mut lowered_for = program.targets.iter().map(|target| target.platform);
    let platform = arguments.platform.or_else(|| lowered_for.next()).unwrap_or_default();
    match lowered_for.find(|&other| other != platform) {
        Some(other) => bail!(
            "the module has calls that were lowered with platform={other}, so it cannot run on {platform}"
        ),
        None => Ok(platform),
    }
}

fn check(arguments: &Arguments, program: &Program) -> Result<()> {
    let list = |types: &[hlolink_contract::TensorType]| {
        types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    };
    let (inputs, outputs) = (arguments.inputs.len(), arguments.outputs.len());
    ensure!(
        inputs == program.arguments.len(),
        "@main takes ({}), so it needs {} --input, not {inputs}",
        list(&program.arguments),
        program.arguments.len()
    );
    ensure!(
        outputs == 0 || outputs == program.results.len(),
        "@main returns ({}), so it needs {} --output or none, not {outputs}",
        list(&program.results),
        program.results.len()
    );
    Ok(())
}
