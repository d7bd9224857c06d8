//! The passes of the `kernel` dialect.

mod brainpy;
mod c;
mod compile;
mod cuda;
mod func;
mod lower;

use std::path::Path;

pub use brainpy::leading_constants;
pub use compile::compile;
pub use cuda::toolkit::describe_nvrtc;
use hlolink_cache::{Key, Kind};
pub use lower::lower;

use crate::Cpu;

/// How the cache key of every compiled kernel begins.
fn key(name: &str) -> Key {
    Key::new(Kind::Kernel, name).with(env!("HLOLINK_COMPILER_HASH"))
}

fn cpu_key(name: &str, cpu: &Cpu) -> Key {
    key(name).with(cpu.features().join(","))
}

/// Opening a pipe would wait for good. The error reads well after "op".
fn read_plain_file(path: &Path) -> Result<Vec<u8>, String> {
    let read = |found: std::fs::Metadata| match found.is_file() {
        true => std::fs::read(path),
        false => Err(std::io::Error::other("it is not a plain file")),
    };
    path.metadata().and_then(read).map_err(|why| format!("cannot read '{}': {why}", path.display()))
}
