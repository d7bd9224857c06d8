//! What the `hlolink` and `hlolink-opt` commands do.

pub mod cache;
pub mod command;
pub mod doctor;
mod dtypes;
mod export;
mod host;
mod lsp;
mod npy;
mod npz;
pub mod opt;
mod output;
pub mod plan;
mod progress;
pub mod run;
mod runtime;
mod shard;
pub mod trace;

/// The readers of arrays and exports, for the fuzz targets alone.
#[doc(hidden)]
pub mod readers {
    pub use crate::export::serialized::read as read_export;
    pub use crate::npy::{Array, header as npy_header};
    pub use crate::npz::{Archive, encode as encode_npz};
    pub use crate::shard::Tile;
}

use std::io::{Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// Prints an error in one write, so that the ranks of a job do not cut into each other's lines.
fn report(line: &str) {
    _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Ends a command that is not part of a job.
pub fn exit_with(outcome: Result<()>) -> ExitCode {
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        report(&format!("hlolink: error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// A reader that has seen enough, as `head` has, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print")
        }
        _ => Ok(()),
    }
}

/// Parses an argument that has one of these names, which help and completions then offer.
fn one_of<T: FromStr + Clone + Send + Sync + 'static>(
    names: impl IntoIterator<Item = impl Into<PossibleValue>>,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| name.parse().or(Err("it is not known")))
}

/// A module's bytes, and the name that messages give it. `-` is standard input.
fn read_source(path: &Path) -> Result<(Vec<u8>, String)> {
    hlolink_passes::source::set_input(path);
    if path == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
        return Ok((bytes, "<stdin>".into()));
    }
    let name = path.display().to_string();
    Ok((std::fs::read(path).with_context(|| format!("cannot read '{name}'"))?, name))
}
