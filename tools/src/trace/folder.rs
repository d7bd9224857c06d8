//! Reads the trace files of a folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hlolink_trace::Process;
use hlolink_trace::format::{EXTENSION, Error};

use super::note;

/// Gives at least one process. A file with nothing to read is left out, with a note.
pub fn read(folder: &Path) -> Result<Vec<Process>> {
    let name = folder.display();
    let paths = list(folder).with_context(|| format!("cannot read the folder '{name}'"))?;
    let mut processes = Vec::new();
    for path in paths {
        let cannot_read = || format!("cannot read '{}'", path.display());
        match Process::read(&fs::read(&path).with_context(cannot_read)?) {
            Ok(process) => processes.push(process),
            // To leave out a newer run would pass an older one off as the latest.
            Err(error @ Error::Newer(_)) => bail!("{}: {error}", cannot_read()),
            Err(error @ (Error::Foreign | Error::Empty)) => {
                note(&format!("leaving out '{}': {error}", path.display()));
            }
        }
    }
    ensure!(
        !processes.is_empty(),
        "'{name}' holds no trace; run a program that makes a call, with HLOLINK_TRACE={name}"
    );
    Ok(processes)
}

fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == EXTENSION) && path.is_file() {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
