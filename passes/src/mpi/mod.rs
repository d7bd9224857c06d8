//! The passes of the `mpi` dialect.

#![forbid(unsafe_code)]

mod fuse;
mod lower;
mod ready;
mod tokens;

pub use fuse::fuse;
pub use lower::lower;
pub use ready::ops_to_lower;
pub use tokens::thread_tokens;
