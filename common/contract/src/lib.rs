//! What hlolink's lowerings and its runtime agree on. This crate knows neither MLIR nor MPI.
//!
//! A custom call is a [`Target`] name, the parameters of a [`Call`], and buffers. Operands are the
//! op's tensors, then a kernel's constants and its embedded CPU code, then the token of an ordered call.
//! Results are the op's tensors, then any scratch memory, then the token. The [`legacy`] ABI puts two constant operands in
//! front on the CPU.

#![forbid(unsafe_code)]

mod aliases;
pub mod brainpy;
mod call;
pub mod cpu;
mod dtype;
mod kernel;
mod launch;
pub mod legacy;
pub mod limits;
mod mpi;
mod op;
mod params;
mod reduction;
mod target;
mod uneven;

pub use aliases::aliased_tensors;
pub use call::{Action, Call, ID};
pub use dtype::{DType, Kind, TOKEN_CODE, TensorType};
pub use kernel::{Code, Convention, Kernel, OBJECT_ENTRY, digest};
pub use launch::{Launch, Launches, Step};
pub use mpi::{Mpi, Scope, as_blocks};
pub use op::{
    Collective, Facts, Family, Message, Nonblocking, Op, Operands, Operation, Query, Ranks, Results,
};
pub use params::{DecodeError, Params, Value};
pub use reduction::Reduction;
pub use target::{Abi, Platform, SUM_IN_PLACE, Target};
pub use uneven::{Misfit, Side};

/// The newest version that a call can carry. A runtime serves every version up to its own.
///
/// Version 2 adds counts, a root that is an operand, several tensors in every collective, and the
/// non-blocking ops.
pub const VERSION: i64 = 2;
