//! XLA custom-call targets for MPI and native kernels. `include/hlolink.h` is the interface.
//!
//! This library links neither MLIR, MPI nor CUDA. It opens the last two when a program first needs them.

mod api;
mod collectives;
mod cuda;
mod doors;
mod ending;
mod error;
mod foreign;
mod frame;
mod groups;
mod handlers;
mod intern;
mod kernel;
mod mailbox;
mod memory;
mod memory_file;
mod mpi;
mod pairing;
mod plans_api;
mod reduce;
mod root;
mod session;
mod settings;
mod watchdog;

#[doc(hidden)]
pub use doors::xla;
