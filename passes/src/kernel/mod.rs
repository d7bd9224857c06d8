//! The passes of the `kernel` dialect.

mod brainpy;
mod c;
mod compile;
mod cpu;
mod func;
mod lower;
mod symbols;

pub use brainpy::leading_constants;
pub use compile::compile;
pub use cpu::Cpu;
use hlolink_cache::{Key, Kind};
pub use lower::lower;
pub use symbols::Symbols;

/// How the cache key of every compiled kernel begins.
fn key(name: &str, cpu: &Cpu) -> Key {
    Key::new(Kind::Kernel, name).with(env!("HLOLINK_COMPILER_HASH")).with(cpu.features().join(","))
}
