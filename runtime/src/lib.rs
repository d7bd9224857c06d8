//! XLA custom-call targets for MPI and native kernels. `include/hlolink.h` is the interface.
//!
//! This library links neither MLIR, MPI nor CUDA. It opens the last two when a program first needs them.

// The layers, from the top. Each uses only those after it; see docs/architecture.md.
mod abi;

mod handlers;

mod comm;

mod kernel;

mod transport;

mod pairing;

mod device;

mod trace;

mod mpi;

mod buffer;
mod error;
mod foreign;
mod hash;
mod intern;
mod lock;
mod memory;
mod memory_file;
mod reduce;
mod settings;
mod text;

#[doc(hidden)]
pub use abi::xla;
