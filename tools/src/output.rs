//! Writes a file whole or not at all.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// An output that takes its place only on [`Staged::commit`].
pub struct Staged {
    path: PathBuf,
    destination: Destination,
}

enum Destination {
    /// A terminal, pipe or device, which cannot be replaced and has no contents to lose.
    Stream(File),
    Replace(NamedTempFile, PathBuf),
}

impl Staged {
    /// `-` is standard output.
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), destination: open(path).with_context(|| cannot_write(path))? })
    }

    /// Fails as [`Self::new`] would, and leaves no trace.
    pub fn check(path: &Path) -> Result<()> {
        // Opening a named pipe and closing it again would end its reader's input.
        if is_stream(path) { Ok(()) } else { Self::new(path).map(drop) }
    }

    fn file(&self) -> &File {
        match &self.destination {
            Destination::Stream(file) => file,
            Destination::Replace(temporary, _) => temporary.as_file(),
        }
    }

    pub fn write_with(&self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        write(self.file()).with_context(|| cannot_write(&self.path))
    }

    pub fn commit(self) -> Result<()> {
        let Destination::Replace(temporary, target) = self.destination else { return Ok(()) };
        temporary
            .persist(target)
            .map(drop)
            .map_err(io::Error::from)
            .with_context(|| cannot_write(&self.path))
    }
}

fn open(path: &Path) -> io::Result<Destination> {
    if path == "-" {
        return Ok(Destination::Stream(io::stdout().as_fd().try_clone_to_owned()?.into()));
    }
    if is_stream(path) {
        return File::options().append(true).open(path).map(Destination::Stream);
    }
    // Opening for writing changes nothing, and refuses a folder or a read-only file.
    let permissions = match File::options().write(true).open(path) {
        Ok(existing) => Some(existing.metadata()?.permissions()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    // The open above has already refused a loop of links.
    let mut target = std::path::absolute(path)?;
    while let Ok(next) = fs::read_link(&target) {
        target.pop();
        target.push(next);
    }
    let folder = target.parent().unwrap_or(&target);
    fs::metadata(folder)?;
    let temporary = tempfile::Builder::new()
        .prefix(".hlolink")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    permissions.map_or(Ok(()), |permissions| temporary.as_file().set_permissions(permissions))?;
    Ok(Destination::Replace(temporary, target))
}

fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|prefix| path.starts_with(prefix));
    is_descriptor || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write '{}'", path.display())
}
