//! Writes files whole or not at all.
//!
//! A launcher may kill a rank at any time, with no chance to clean up. So until [`Batch::commit`] a
//! batch makes only files that have no name, which vanish with the process.

mod room;
mod signals;
mod target;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

use self::room::Room;
use self::target::Target;

/// Files that take their places together.
pub struct Batch<'a> {
    files: Vec<Pending<'a>>,
    /// How many more drafts may stay open.
    spare_descriptors: usize,
    /// The space for the files that have no draft.
    room: Room,
}

struct Pending<'a> {
    path: PathBuf,
    target: Target,
    parts: Vec<&'a [u8]>,
    /// The whole file, with no name yet. Not every file system can do that, and each takes a descriptor.
    draft: Option<File>,
}

/// Writes one file. `-` is standard output.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let mut batch = Batch::new();
    batch.add(path, vec![contents])?;
    batch.commit()
}

/// Finds out whether a file could be made, and leaves no trace.
pub fn check(path: &Path) -> Result<()> {
    // Opening a named pipe and closing it again would end its reader's input.
    if is_stream(path) {
        return Ok(());
    }
    let probe = Target::find(path).and_then(|target| tempfile::tempfile_in(target.folder()));
    probe.map(drop).with_context(|| cannot_write(path))
}

/// Whether it is a terminal, pipe or device, which cannot be replaced and has no contents to lose.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|prefix| path.starts_with(prefix));
    let is_special = || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
    path == "-" || is_descriptor || is_special()
}

impl<'a> Batch<'a> {
    pub fn new() -> Self {
        signals::ignore_file_size_signal();
        // MPI and the commit need some too.
        let spare_descriptors = free_descriptors().unwrap_or(0) / 2;
        Self { files: Vec::new(), spare_descriptors, room: Room::default() }
    }

    /// Makes sure that the parts can be written, one after another. A stream gets them at once.
    pub fn add(&mut self, path: &Path, parts: Vec<&'a [u8]>) -> Result<()> {
        let added = if is_stream(path) {
            open_stream(path).and_then(|stream| write_parts(&stream, &parts))
        } else {
            self.add_file(path, parts)
        };
        added.with_context(|| cannot_write(path))
    }

    /// Waits until the space for all that was added is sure.
    pub fn confirm(&self) -> Result<()> {
        self.room.confirm().context("cannot make room for the outputs")
    }

    /// Gives each file a hidden name beside its place, and only then moves them all in.
    pub fn commit(self) -> Result<()> {
        let _deferred = signals::Deferred::new();
        drop(self.room);
        let mut named = Vec::new();
        for file in self.files {
            let hidden = file.under_hidden_name().with_context(|| cannot_write(&file.path))?;
            named.push((hidden, file.target, file.path));
        }
        for (hidden, target, path) in named {
            target.replace_with(hidden).with_context(|| cannot_write(&path))?;
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, parts: Vec<&'a [u8]>) -> io::Result<()> {
        let target = Target::find(path)?;
        let draft = if self.spare_descriptors > 0 { target.draft().ok() } else { None };
        if let Some(draft) = &draft {
            self.spare_descriptors -= 1;
            write_parts(draft, &parts)?;
        } else {
            self.room.reserve(target.folder(), parts.iter().map(|part| part.len() as u64).sum())?;
        }
        self.files.push(Pending { path: path.into(), target, parts, draft });
        Ok(())
    }
}

impl Pending<'_> {
    fn under_hidden_name(&self) -> io::Result<TempPath> {
        if let Some(Ok(hidden)) = self.draft.as_ref().map(|draft| self.target.name_draft(draft)) {
            return Ok(hidden);
        }
        let hidden = self.target.hidden_file()?;
        write_parts(hidden.as_file(), &self.parts)?;
        Ok(hidden.into_temp_path())
    }
}

fn open_stream(path: &Path) -> io::Result<File> {
    if path == "-" {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    File::options().append(true).open(path)
}

fn write_parts(mut file: &File, parts: &[&[u8]]) -> io::Result<()> {
    parts.iter().try_for_each(|part| file.write_all(part))
}

fn free_descriptors() -> Option<usize> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current?;
    let open = fs::read_dir("/proc/self/fd").ok()?.count();
    usize::try_from(limit).ok()?.checked_sub(open)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write '{}'", path.display())
}
