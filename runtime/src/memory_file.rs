//! Gives embedded libraries a path for the dynamic loader.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Bytes with a path that needs no writable folder, and leaves nothing behind.
///
/// It holds a descriptor. Drop it once the library is loaded, which then stays mapped without one.
pub struct MemoryFile {
    _file: File,
    path: PathBuf,
}

/// A path to these bytes that lasts, at the cost of one descriptor, as long as the process does.
pub fn memory_file(name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let kept = Box::leak(Box::new(MemoryFile::new(name, bytes)?));
    Ok(kept.path().into())
}

impl MemoryFile {
    pub fn new(name: &str, bytes: &[u8]) -> io::Result<Self> {
        let mut file = File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        let path = unique_path(&file)?;
        Ok(Self { _file: file, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The loader knows a library by the text of its path, and a descriptor's number is soon reused. So
/// the path also spells the file's inode in binary, in steps that lead nowhere: `./` for a 0, and
/// `.//` for a 1.
fn unique_path(file: &File) -> io::Result<PathBuf> {
    let bits = format!("{:b}", file.metadata()?.ino());
    let steps = bits.replace('0', "./").replace('1', ".//");
    Ok(format!("/proc/self/fd/{steps}{}", file.as_raw_fd()).into())
}
