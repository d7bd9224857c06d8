//! The passes of the `mpi` dialect.

mod lower;
mod tokens;

pub use lower::lower;
pub use tokens::{ops_to_lower, thread_tokens};
