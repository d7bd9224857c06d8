//! Safe calls of CUDA's driver and of NCCL, which are both opened on first use.

mod driver;
mod module;
mod nccl;
mod pinned;
mod routes;
mod stream;

pub use driver::{describe, device_for};
pub use module::{Function, Module};
pub use pinned::{Slot, with_slots};
pub use routes::{Routes, Way, allows_direct, survey};
pub use stream::{Memory, Stream};
