//! `hlolink run`.

mod arguments;
mod global;
mod inputs;
mod job;
mod outputs;
mod paths;
mod platform;
mod show;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use hlolink_contract::TensorType;
use hlolink_passes::export::{Port, Sharding};
use hlolink_passes::{Options, Program};

pub use self::arguments::Arguments;
use self::global::Global;
use self::inputs::Inputs;
use self::job::{Job, Joined};
use self::outputs::Outputs;
use crate::export::{Module, label};
use crate::host::Kind;
use crate::read_source;
use crate::shard::Tile;

/// All that a rank needs to run.
struct Ready {
    program: Program,
    inputs: Inputs,
    global: Option<Global>,
}

pub fn main(arguments: &Arguments) -> ExitCode {
    if arguments.host == Some(Kind::Jaxlib) && arguments.pjrt_plugin.is_some() {
        clap::Error::raw(
            clap::error::ErrorKind::ArgumentConflict,
            "--pjrt-plugin cannot be used with --host jaxlib\n",
        )
        .exit();
    }
    let mut job = Job::default();
    let Err(error) = run(arguments, &mut job) else { return ExitCode::SUCCESS };
    job.fail(&error);
    ExitCode::FAILURE
}

fn run(arguments: &Arguments, job: &mut Job) -> Result<()> {
    let (file, name) = read_source(&arguments.module)?;
    crate::progress::show_compiles();
    // With --global no other function may stay, since it might call the one whose results change.
    let entry = (arguments.entry.is_some() || arguments.global).then(|| arguments.entry());
    let mut module = Module::new(file, name, entry)?;
    let asked = platform::choose(arguments, &mut module)?;
    let platform = asked.or(module.interface.lowered_for).unwrap_or_default();
    let options = Options::default()
        .platform(asked.unwrap_or_default())
        .checked(arguments.checked)
        .fuse(!arguments.no_fuse)
        .collectives(arguments.collectives || arguments.global);

    let is_symbolic = module.interface.arguments.iter().any(Port::is_symbolic);
    let is_automatic = matches!(module.interface.sharding, Sharding::Automatic);
    let (ready, joined);
    if arguments.global || is_symbolic || (options.collectives && is_automatic) {
        // The program depends on the job, so that comes first.
        check_counts(arguments, &module)?;
        joined = job.join(arguments, platform, &module.source)?;
        ready = specialise(arguments, &mut module, options, joined)?;
        platform::check(&ready.program, platform)?;
    } else {
        let program = hlolink_passes::prepare(&module.source, &module.name, &options)?;
        platform::check(&program, platform)?;
        check_counts(arguments, &module)?;
        joined = job.join(arguments, platform, program.text.as_bytes())?;
        ready =
            Ready { program, inputs: open_inputs(arguments, &module, joined.rank)?, global: None };
    }
    joined.found.check(&ready.program)?;
    let results = module.interface.results.clone();
    drop(module);
    execute(arguments, ready, &results, joined)
}

/// Makes the program for these inputs and this number of ranks.
fn specialise(
    arguments: &Arguments,
    module: &mut Module,
    mut options: Options,
    joined: &Joined,
) -> Result<Ready> {
    let devices = module.interface.replicas.saturating_mul(module.interface.partitions);
    ensure!(
        !options.collectives || devices == 1 || devices == i64::from(joined.size),
        "'{}' is a program for {devices} devices, so it needs {devices} ranks, not {}",
        module.name,
        joined.size
    );
    let mut inputs = open_inputs(arguments, module, joined.rank)?;
    if module.interface.arguments.iter().any(Port::is_symbolic) {
        let are_shards = options.collectives && !arguments.global && devices > 1;
        let shapes = inputs.whole_shapes(&module.interface.arguments, are_shards)?;
        module.refine(&shapes, &options)?;
    }
    if options.collectives && matches!(module.interface.sharding, Sharding::Automatic) {
        if devices == 1 {
            // There is nothing to partition, and the host's XLA knows what to do with the rest.
            options.collectives = false;
        } else {
            module.partition(&options, arguments.global)?;
        }
    }
    if arguments.global {
        let (program, global) = global::prepare(module, &options, joined.size)?;
        return Ok(Ready { program, inputs, global: Some(global) });
    }
    let program = hlolink_passes::prepare(&module.source, &module.name, &options)?;
    Ok(Ready { program, inputs, global: None })
}

fn execute(arguments: &Arguments, ready: Ready, ports: &[Port], joined: &mut Joined) -> Result<()> {
    let Ready { program, mut inputs, global } = ready;
    let mut data = Vec::new();
    for (index, r#type) in program.arguments.iter().enumerate() {
        data.push(match global.as_ref().map(|global| &global.arguments[index]) {
            Some(sharded) => inputs.read(index, &sharded.whole, &sharded.tile_of(joined.rank))?,
            None => inputs.read(index, r#type, &Tile::whole(&r#type.dims))?,
        });
    }
    let outputs = match &arguments.output_archive {
        Some(pattern) => Some(Outputs::archive(pattern, ports, joined.rank)?),
        None if arguments.outputs.is_empty() => None,
        None => Some(Outputs::files(&arguments.outputs, joined.rank)?),
    };

    let compiling = crate::progress::show("XLA is compiling the module");
    let mut results = joined.host.execute(&program, data, compiling)?;
    let mut types = program.results;
    if let Some(global) = &global {
        global.join(&mut types, &mut results);
    }
    if let Some(outputs) = outputs {
        return outputs.write(&types, &results, || joined.host.finalize());
    }
    joined.host.finalize()?;
    match global {
        None => print(&joined.prefix(), &types, &results),
        Some(_) if joined.rank == 0 => print("", &types, &results),
        Some(_) => Ok(()),
    }
}

fn print(prefix: &str, types: &[TensorType], results: &[Vec<u8>]) -> Result<()> {
    let line = |(r#type, data): (_, &Vec<u8>)| {
        format!("{prefix}{} : {type}\n", show::tensor(r#type, data))
    };
    let text: String = types.iter().zip(results).map(line).collect();
    std::io::stdout().write_all(text.as_bytes()).context("cannot print the results")
}

fn open_inputs(arguments: &Arguments, module: &Module, rank: i32) -> Result<Inputs> {
    let ports = &module.interface.arguments;
    match &arguments.input_archive {
        Some(pattern) => Inputs::archive(pattern, ports, module.kept.as_ref(), rank),
        None => Ok(Inputs::files(&input_files(arguments, module)?, ports, rank)),
    }
}

/// The `--input` of each argument.
fn input_files<'a>(arguments: &'a Arguments, module: &Module) -> Result<Vec<&'a PathBuf>> {
    let (given, ports) = (Vec::from_iter(&arguments.inputs), &module.interface.arguments);
    if let Some(files) = inputs::in_order(&given, ports.len(), module.kept.as_ref()) {
        return Ok(files);
    }
    let mut message = format!(
        "@{} takes ({}), so it needs {} --input, not {}",
        arguments.entry(),
        list(ports),
        ports.len(),
        given.len()
    );
    if let Some(index) = (given.len()..ports.len()).find(|&index| ports[index].is_symbolic()) {
        let label = label(index, &ports[index]);
        message += &format!(
            "; argument {label} must be a tensor of static shape, or get one from its input"
        );
    }
    bail!(message)
}

fn check_counts(arguments: &Arguments, module: &Module) -> Result<()> {
    if arguments.input_archive.is_none() {
        input_files(arguments, module)?;
    }
    let (given, ports) = (arguments.outputs.len(), &module.interface.results);
    ensure!(
        given == 0 || given == ports.len(),
        "@{} returns ({}), so it needs {} --output or none, not {given}",
        arguments.entry(),
        list(ports),
        ports.len()
    );
    Ok(())
}

/// As in `x: tensor<4xf32>, tensor<i1>`.
fn list(ports: &[Port]) -> String {
    let item = |port: &Port| match &port.name {
        Some(name) => format!("{name}: {port}"),
        None => port.to_string(),
    };
    hlolink_passes::messages::shorten(&ports.iter().map(item).collect::<Vec<_>>().join(", "))
}
