//! What the `hlolink` and `hlolink-opt` commands do.

pub mod cache;
pub mod doctor;
mod dtypes;
mod host;
mod npy;
pub mod opt;
mod output;
mod python;
pub mod run;
mod runtime;

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// Prints an error in one write, so that the ranks of a job do not cut into each other's lines.
fn report(line: &str) {
    _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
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
