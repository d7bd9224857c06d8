//! `hlolink trace`.

#![forbid(unsafe_code)]

mod chrome;
mod folder;
mod labels;
mod notes;
mod table;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hlolink_trace::{Timeline, runs};

use self::labels::printable;
use crate::{output, report};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that HLOLINK_TRACE named
    folder: PathBuf,
    /// Write the timeline to this file, as JSON that Perfetto opens; `-` is standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which of the folder's runs to show, counted from 1 for the oldest [default: the latest]
    #[arg(long, value_name = "NUMBER")]
    run: Option<NonZeroUsize>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.output.as_deref().map_or(Ok(()), output::check)?;
    let mut runs = runs(folder::read(&arguments.folder)?);
    let (folder, count) = (arguments.folder.display(), runs.len());
    let number = arguments.run.map_or(count, NonZeroUsize::get);
    ensure!(number <= count, "there is no run {number}; the latest in '{folder}' is run {count}");
    if count > 1 {
        note(&format!(
            "'{folder}' holds {count} runs, and this is run {number}; --run picks another"
        ));
    }
    let timeline = Timeline::merge(runs.swap_remove(number - 1));
    drop(runs);

    if let Some(path) = &arguments.output {
        output::write(path, &chrome::json(&timeline)?)?;
    }
    let table = table::text(&timeline);
    if arguments.output.as_deref().is_some_and(|path| path == "-" || path == "/dev/stdout") {
        report(table.trim_end());
    } else {
        crate::print(&table)?;
    }
    notes::about(&timeline).iter().for_each(|text| note(text));
    Ok(())
}

fn note(text: &str) {
    report(&format!("hlolink: {}", printable(text)));
}
