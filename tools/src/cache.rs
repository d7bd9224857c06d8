//! `hlolink cache`.

#![forbid(unsafe_code)]

use anyhow::{Context, Result};
use hlolink_cache::{Cache, Listed};

use crate::report;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print each entry's name, kind, bytes and key
    List,
    /// Print the number of entries
    Count,
    /// Delete the entries with these names, or all of them
    Clear {
        /// A plan's name, or a kernel's without the @
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
}

pub fn run(action: &Action) -> Result<()> {
    let cache = Cache::from_environment();
    let folder =
        cache.folder().context("there is no cache folder; set HLOLINK_CACHE_DIR")?.display();
    let list = || cache.list().with_context(|| format!("cannot read '{folder}'"));
    let text = match action {
        Action::List => list()?.iter().map(line).collect(),
        Action::Count => format!("{}\n", list()?.len()),
        Action::Clear { names } => {
            let deleted = cache.clear(names).with_context(|| format!("cannot clear '{folder}'"))?;
            for name in names
                .iter()
                .filter(|&name| deleted.iter().all(|entry| entry.name.as_ref() != Some(name)))
            {
                report(&format!("hlolink: no entry is named '{name}'"));
            }
            format!("deleted {}\n", deleted.len())
        }
    };
    crate::print(&text)
}

fn line(Listed { kind, name, hash, bytes }: &Listed) -> String {
    let escape = |letter: char| {
        if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
    };
    let name: String = name.as_deref().unwrap_or("(damaged)").chars().map(escape).collect();
    format!("{name:24} {kind:6} {bytes:9} {}\n", &hash[..16])
}
