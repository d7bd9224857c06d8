//! `hlolink plan`.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValue;
use hlolink_cache::Cache;
use hlolink_plans::{Algorithm, Collective, Plan, Protocol, Spec};

use crate::output;
use crate::{one_of, progress};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print the built-in algorithms, and the plans in the cache from the newest on
    List,
    /// Build a plan from a built-in algorithm, check it, put it in the cache and print its JSON
    Compile(Compile),
    /// Prove plans right, or report the first fault
    Check {
        /// MSCCL++'s JSON
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print each rank's steps
    Show {
        /// MSCCL++'s JSON, or the name of a plan in the cache
        #[arg(value_name = "FILE")]
        plan: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Compile {
    /// The built-in algorithm
    #[arg(value_parser = one_of::<Algorithm>(Algorithm::ALL.iter().map(<&str>::from)))]
    algorithm: Algorithm,
    /// What the plan does; a barrier runs as an allreduce
    #[arg(long, default_value = "allreduce", value_parser = one_of::<Collective>(collectives()))]
    collective: Collective,
    /// The number of ranks, up to 256
    #[arg(long, short = 'n', visible_alias = "world-size", value_parser = positive())]
    ranks: usize,
    /// Fills one node after another, and makes the plan fit only such jobs [default: one node]
    #[arg(long, value_parser = positive())]
    ranks_per_node: Option<usize>,
    /// Copies of the algorithm, each on its part of every chunk
    #[arg(long, default_value = "1", value_parser = positive())]
    instances: usize,
    /// How a rank learns that data has arrived: by a signal, or by flags among the data
    #[arg(long, default_value = "Simple", ignore_case = true, value_parser = one_of::<Protocol>(["Simple", "LL"]))]
    protocol: Protocol,
    /// That of a bcast
    #[arg(long, default_value_t = 0)]
    root: usize,
    /// The shortest message that it fits
    #[arg(long, default_value_t = 0)]
    min_bytes: u64,
    /// The longest message that it fits [default: any]
    #[arg(long)]
    max_bytes: Option<u64>,
    /// What an op's hints must hold for the default selector to take the plan
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    tags: Vec<(String, String)>,
    /// The name that HLOLINK_PLAN and an op's `plan` know it by [default: ALGORITHM-COLLECTIVE]
    #[arg(long)]
    name: Option<String>,
    /// Write the JSON here instead
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
}

fn positive() -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(1..=1 << 16)
}

/// The ops' names, and beside them MSCCL++'s.
fn collectives() -> [PossibleValue; 5] {
    [
        "allreduce".into(),
        "allgather".into(),
        PossibleValue::new("reduce_scatter").alias("reducescatter"),
        "alltoall".into(),
        PossibleValue::new("bcast").alias("broadcast"),
    ]
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it needs a '='")
}

pub fn run(action: &Action) -> Result<()> {
    let cache = Cache::from_environment();
    match action {
        Action::List => {
            let built_in =
                Algorithm::ALL.iter().map(|algorithm| format!("{algorithm}: built in\n"));
            let cached = Plan::cached(&cache, None).into_iter().map(|plan| {
                format!("{}, id {:.16}\n", plan.summary(), plan.id().to_hex().as_str())
            });
            crate::print(
                &built_in
                    .chain(["mpi: the library's own\n".into()])
                    .chain(cached)
                    .collect::<String>(),
            )
        }
        Action::Compile(arguments) => {
            let plan = compile(arguments)?;
            plan.store(&cache);
            output::write(&arguments.output, format!("{}\n", plan.to_json()).as_bytes())
        }
        Action::Check { files } => files.iter().try_for_each(|path| {
            let shown = progress::show(&format!("checking {}", path.display()));
            let checked = read(path)?.check().with_context(|| refused(path))?;
            drop(shown);
            let caveat = if checked.has_one_order {
                ""
            } else {
                "; but its ranks add in different orders, so it will not sum floats"
            };
            crate::print(&format!(
                "{}: ok: {}, rounds: {}{caveat}\n",
                path.display(),
                checked.plan.summary(),
                checked.rounds()
            ))
        }),
        Action::Show { plan: path } => {
            let cached = path
                .to_str()
                .filter(|_| !path.exists())
                .map(|name| Plan::cached(&cache, Some(name)))
                .unwrap_or_default();
            let plans = if cached.is_empty() { vec![read(path)?] } else { cached };
            plans
                .iter()
                .try_for_each(|plan| crate::print(&plan.show().with_context(|| refused(path))?))
        }
    }
}

fn refused(path: &Path) -> String {
    format!("'{}' is refused", path.display())
}

fn read(path: &Path) -> Result<Plan> {
    let name = path.to_string_lossy();
    ensure!(
        path.exists() || name.parse::<Algorithm>().is_err(),
        "'{name}' is an algorithm, not a file; `hlolink plan compile {name} -n RANKS -o FILE` makes a plan of it"
    );
    Plan::read(path).with_context(|| refused(path))
}

fn compile(arguments: &Compile) -> Result<Plan> {
    let Compile { algorithm, collective, ranks, root, instances, protocol, min_bytes, .. } =
        *arguments;
    let name = arguments.name.clone().unwrap_or(format!("{algorithm}-{collective}"));
    ensure!(
        name != "mpi" && name.parse::<Algorithm>().is_err(),
        "'{name}' is the name of a built-in algorithm"
    );
    let mut spec = Spec::new(&name, collective, ranks);
    if let Some(count) = arguments.ranks_per_node {
        spec = spec.ranks_per_node(count.min(ranks));
    }
    (spec.root, spec.instances, spec.protocol) = (root, instances, protocol);
    spec.sizes = min_bytes..=arguments.max_bytes.unwrap_or(u64::MAX);
    ensure!(!spec.sizes.is_empty(), "--min-bytes is above --max-bytes");
    spec.tags = arguments.tags.iter().cloned().collect();
    let _shown = progress::show(&format!("building and checking {name}"));
    Ok(algorithm.compile(&spec).and_then(Plan::check).context("cannot build the plan")?.plan)
}
