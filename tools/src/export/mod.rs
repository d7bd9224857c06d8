//! Takes a module from the form in which it was saved to one rank's program.

#![forbid(unsafe_code)]

mod format;
pub mod serialized;

use anyhow::{Context, Result, ensure};
use hlolink_passes::Options;
use hlolink_passes::export::{self, Interface, Port, Sharding, Tiling};

pub use self::serialized::Kept;
use crate::host::steps::Steps;

/// A module on its way. Each step leaves one that the passes can parse.
pub struct Module {
    pub source: Vec<u8>,
    /// What messages call it.
    pub name: String,
    /// Of whole arrays, even once the module takes shards.
    pub interface: Interface,
    /// Those that it was exported for, in order, if its file says.
    pub platforms: Vec<String>,
    pub kept: Option<Kept>,
}

impl Module {
    /// Decodes a file, and makes the function `entry`, if one is given, its `@main`.
    pub fn new(file: Vec<u8>, name: String, entry: Option<&str>) -> Result<Self> {
        let format::Decoded { mut source, platforms, mut kept } =
            format::decode(file, &name).with_context(|| format!("cannot read '{name}'"))?;
        if let Some(entry) = entry {
            source = export::select(&source, &name, entry)?.into();
            kept = kept.filter(|_| entry == "main");
        }
        let interface = export::describe(&source, &name)?;
        Ok(Self { source, name, interface, platforms, kept })
    }

    pub fn bind_platform(&mut self, index: u32) -> Result<()> {
        self.source = export::bind_platform(&self.source, &self.name, index)?.into();
        self.interface = export::describe(&self.source, &self.name)?;
        Ok(())
    }

    /// Makes every shape static, given that of each argument.
    pub fn refine(&mut self, shapes: &[Vec<i64>], options: &Options) -> Result<()> {
        let name = &self.name;
        let steps = Steps::find(&format!("'{name}' has symbolic shapes, and refining those"))?;
        let text = export::for_refinement(&self.source, name, options, shapes)?;
        let cannot = || format!("XLA cannot refine the shapes of '{name}' for these inputs");
        // An op that does not fit fails before the assertions do, whose messages say more.
        let explain = |error| match export::only_assertions(text.as_bytes(), name) {
            Ok(assertions) => steps.refine(&assertions).err().unwrap_or(error),
            Err(_) => error,
        };
        self.source = steps.refine(&text).map_err(explain).with_context(cannot)?.into();
        let mut refined = export::describe(&self.source, name)?;
        // XLA has merged the functions, and not kept their arguments' names.
        for (new, old) in refined.arguments.iter_mut().zip(&self.interface.arguments) {
            new.name.clone_from(&old.name);
        }
        self.interface = refined;
        Ok(())
    }

    /// Has XLA make it the program of one device. An argument with no sharding of its own stays
    /// whole, unless `may_split_arguments`.
    pub fn partition(&mut self, options: &Options, may_split_arguments: bool) -> Result<()> {
        let name = &self.name;
        let Interface { replicas, partitions, .. } = self.interface;
        ensure!(replicas == 1, "'{name}' is sharded automatically, so it cannot have replicas too");
        let need = format!("'{name}' is not one whole shard_map, and having XLA partition it");
        let steps = Steps::find(&need)?;
        let mut whole = export::for_partitioner(&self.source, name, options)?;
        if !may_split_arguments {
            whole.is_open[0].fill(false);
        }
        let partitioned = steps
            .partition(&whole, partitions)
            .with_context(|| format!("XLA cannot partition '{name}'"))?;
        self.source =
            export::from_partitioner(partitioned.text.as_bytes(), name, partitions)?.into();
        self.interface.sharding = Sharding::Manual(partitioned.tilings);
        Ok(())
    }

    /// The tiling of each argument and each result, where it is known.
    pub fn tilings(&self) -> [Vec<Option<Tiling>>; 2] {
        let Interface { arguments, results, sharding, .. } = &self.interface;
        let of = |side: usize, port: &Port| match sharding {
            _ if port.is_unreduced => None,
            Sharding::Manual(tilings) => tilings[side].get(port.position)?.clone(),
            // Until it is partitioned, one device runs all of it.
            Sharding::Automatic => Some(Tiling::default()),
        };
        [
            arguments.iter().map(|port| of(0, port)).collect(),
            results.iter().map(|port| of(1, port)).collect(),
        ]
    }
}

/// What follows `argument` or `result` in a message: `1 ('x')`, or just `1`.
pub fn label(index: usize, port: &Port) -> String {
    match &port.name {
        Some(name) => format!("{index} ('{}')", name.replace(char::is_control, "?")),
        None => index.to_string(),
    }
}

/// The ports' names, if each has one of its own.
pub fn names(ports: &[Port]) -> Option<Vec<String>> {
    let names: Vec<_> = ports.iter().map(|port| port.name.clone()).collect::<Option<_>>()?;
    let distinct: std::collections::HashSet<_> = names.iter().collect();
    (distinct.len() == names.len()).then_some(names)
}
