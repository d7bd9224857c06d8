//! Holds disk space for files that will be written later.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// One file with no name on each file system, by its device number. Dropping them frees the space.
#[derive(Default)]
pub struct Room(HashMap<u64, File>);

impl Room {
    /// Fails as writing a file of this length into the folder would.
    pub fn reserve(&mut self, folder: &Path, length: u64) -> io::Result<()> {
        // Making one each time also checks that this very folder takes new files.
        let new = tempfile::tempfile_in(folder)?;
        let filler = match self.0.entry(fs::metadata(folder)?.dev()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(new),
        };
        if length == 0 {
            return Ok(());
        }
        let start = libc::off_t::try_from(filler.metadata()?.len()).map_err(io::Error::other)?;
        // A file takes whole blocks.
        let length =
            libc::off_t::try_from(length.next_multiple_of(4096)).map_err(io::Error::other)?;
        // SAFETY: the descriptor is open. Where a file system cannot allocate, glibc writes each block.
        match unsafe { libc::posix_fallocate(filler.as_raw_fd(), start, length) } {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// A network file system may report a lack of space only now.
    pub fn confirm(&self) -> io::Result<()> {
        self.0.values().try_for_each(File::sync_data)
    }
}
