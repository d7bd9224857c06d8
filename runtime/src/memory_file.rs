//! Gives embedded libraries a path for the dynamic loader.

use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::path::PathBuf;

/// A path to these bytes that needs no writable folder, and leaves nothing behind.
pub fn memory_file(name: &str, bytes: &[u8]) -> std::io::Result<PathBuf> {
    let mut file = File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    // The loader knows a library by its path, so the number must never be reused.
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()).into())
}
