//! XLA custom-call targets for MPI and native kernels. `include/hlolink.h` is the interface.
//!
//! This library links neither MLIR, MPI nor CUDA. It opens the last two when a program first needs them.

// The layers, from the top. Each uses only those after it; see docs/architecture.md.
mod abi;

#[forbid(unsafe_code)]
mod handlers;

mod comm;

mod kernel;

mod transport;

#[forbid(unsafe_code)]
mod pairing;

mod device;

mod mpi;

mod buffer;
#[forbid(unsafe_code)]
mod error;
mod foreign;
#[forbid(unsafe_code)]
mod hash;
#[forbid(unsafe_code)]
mod intern;
#[forbid(unsafe_code)]
mod lock;
mod memory;
#[forbid(unsafe_code)]
mod memory_file;
mod reduce;
#[forbid(unsafe_code)]
mod settings;
#[forbid(unsafe_code)]
mod text;

#[doc(hidden)]
pub use abi::xla;
