//! A file that grows through a mapping, so that a write needs no system call and outlives a kill.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use hlolink_trace::format::EXTENSION;
use memmap2::{MmapMut, MmapOptions};
use rustix::process::{Resource, getrlimit};

/// The file doubles, by steps within these bounds.
const LEAST_STEP: usize = 16 << 10;
const MOST_STEP: usize = 1 << 20;
/// Always left free, for a last record and for the zeros that end a file.
const RESERVE: usize = 32;

static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub struct MappedFile {
    pub path: PathBuf,
    file: File,
    /// The file from `start` to its end, of which the first `used` bytes are written.
    window: MmapMut,
    start: usize,
    used: usize,
}

/// Whether this process is a copy of the one that made the file. It shares the mapping, and must not write.
pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

impl MappedFile {
    /// Makes the folder if need be, and in it a file with a new name that starts with `prefix`.
    pub fn create(folder: &Path, prefix: &str, contents: &[u8]) -> io::Result<Self> {
        extern "C" fn note_fork() {
            IS_FORKED.store(true, Ordering::Relaxed);
        }
        fs::create_dir_all(folder)?;
        let draft = tempfile::Builder::new()
            .prefix(prefix)
            .suffix(&format!(".{EXTENSION}"))
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)?;
        let mut window = extend(draft.as_file(), 0, contents.len() + LEAST_STEP)?;
        window[..contents.len()].copy_from_slice(contents);
        let (file, path) = draft.keep()?;
        // SAFETY: the handler only sets a flag, and is in a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        Ok(Self { path, file, window, start: 0, used: contents.len() })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.used + bytes.len() + RESERVE > self.window.len() {
            let end = self.start + self.used;
            let length = bytes.len() + end.clamp(LEAST_STEP, MOST_STEP);
            self.window = extend(&self.file, end, length)?;
            self.start = end;
            self.used = 0;
        }
        self.window[self.used..][..bytes.len()].copy_from_slice(bytes);
        self.used += bytes.len();
        Ok(())
    }

    /// Ends the file with a few bytes, for which there is always room.
    pub fn close_with(mut self, bytes: &[u8]) {
        self.window[self.used..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Maps so many zeros at this offset of a file.
#[cold]
fn extend(file: &File, offset: usize, length: usize) -> io::Result<MmapMut> {
    // A write past `ulimit -f` would raise a signal.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| (offset + length) as u64 > limit) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // On a full disk this fails, where a store into a hole of the mapping would raise a signal.
    file.write_all_at(&vec![0; length], offset as u64)?;
    // SAFETY: the range was just written, and the file has a random name under which no other writer opens it.
    unsafe { MmapOptions::new().offset(offset as u64).len(length).map_mut(file) }
}
