//! The steps that take a module as JAX exports it to one that [`prepare`](crate::prepare) takes.
//!
//! Each reads a module and gives one as text, with its source locations, so that a caller can run
//! XLA's own steps in between. Messages call the module `name`.

#![forbid(unsafe_code)]

mod gather;
mod interface;
mod partitioned;
mod platform;
mod select;
mod shapes;

use hlolink_dialect::ir::Op;

pub use self::interface::{Interface, PlatformIndex, Port};
use crate::collectives::SHARDINGS;
pub use crate::collectives::{Sharding, Tiling};
use crate::entry::{self, Side};
use crate::text::{Error, Parsed, with_parsed};
use crate::{Options, Pass};

/// A module for XLA's partitioner.
pub struct Unpartitioned {
    pub text: String,
    /// Whether each argument, and each result, has no sharding of its own. Tokens count too.
    pub is_open: [Vec<bool>; 2],
}

/// Tells what `@main` takes and returns, and what it needs before it can run.
pub fn describe(source: &[u8], name: &str) -> Result<Interface, Error> {
    with_parsed(source, name, |parsed| parsed.edit(interface::describe))
}

/// Makes the function `entry` the module's `@main`, and drops the functions that it does not reach.
pub fn select(source: &[u8], name: &str, entry: &str) -> Result<String, Error> {
    with_parsed(source, name, |parsed| {
        parsed.edit(|module, rewriter| select::select(module, entry, rewriter))?;
        parsed.print()
    })
}

/// Makes an export for several platforms one for the platform that has this index.
pub fn bind_platform(source: &[u8], name: &str, index: u32) -> Result<String, Error> {
    with_parsed(source, name, |parsed| {
        parsed.edit(|module, rewriter| platform::bind(module, index, rewriter))?;
        parsed.edit(|module, rewriter| select::select(module, "main", rewriter))?;
        parsed.print()
    })
}

/// Readies a module for XLA's shape refinement, by giving the tensors that `@main` takes these shapes.
pub fn for_refinement(
    source: &[u8],
    name: &str,
    options: &Options,
    shapes: &[Vec<i64>],
) -> Result<String, Error> {
    with_parsed(source, name, |parsed| {
        lower_for_xla(parsed, options)?;
        parsed.edit(|module, _| shapes::set(module, shapes))?;
        parsed.print()
    })
}

/// Cuts what [`for_refinement`] gave down to its checks of the arguments' shapes.
pub fn only_assertions(source: &[u8], name: &str) -> Result<String, Error> {
    with_parsed(source, name, |parsed| {
        parsed.edit(shapes::keep_only_assertions)?;
        parsed.edit(entry::ready_for_xla)?;
        parsed.print()
    })
}

/// Readies a module for XLA's partitioner.
pub fn for_partitioner(
    source: &[u8],
    name: &str,
    options: &Options,
) -> Result<Unpartitioned, Error> {
    with_parsed(source, name, |parsed| {
        lower_for_xla(parsed, options)?;
        let is_open = parsed.edit(|module, _| entry::find(module, "main").map(is_open))?;
        Some(Unpartitioned { text: parsed.print()?, is_open })
    })
}

/// Makes what XLA's partitioner gave a module that `--stablehlo-collectives-to-mpi` takes.
pub fn from_partitioner(source: &[u8], name: &str, partitions: i64) -> Result<String, Error> {
    with_parsed(source, name, |parsed| {
        parsed.edit(|module, rewriter| {
            partitioned::tidy(module, partitions, rewriter);
            Ok(())
        })?;
        parsed.print()
    })
}

/// Runs `--stablehlo-collectives-to-mpi`. Then it has `@main` return, for its results at these
/// positions, the shards of all ranks, one after another.
pub fn gather_results(
    source: &[u8],
    name: &str,
    positions: &[usize],
    ranks: i64,
) -> Result<String, Error> {
    with_parsed(source, name, |parsed| {
        parsed.run(Pass::CollectivesToMpi, &Options::default())?;
        parsed.edit(|module, _| gather::gather(module, positions, ranks))?;
        parsed.print()
    })
}

/// XLA knows no `mpi` or `kernel` op, but must still see StableHLO's own collectives.
fn lower_for_xla(parsed: &mut Parsed<'_>, options: &Options) -> Option<()> {
    parsed.run(Pass::Upgrade, options)?;
    parsed.lower(&options.clone().collectives(false))?;
    parsed.edit(entry::ready_for_xla)
}

fn is_open(main: Op<'_>) -> [Vec<bool>; 2] {
    Side::both(main).map(|side| {
        let lacks_all =
            |position| SHARDINGS.iter().all(|key| side.attribute(position, key).is_none());
        (0..side.types.len()).map(lacks_all).collect()
    })
}
