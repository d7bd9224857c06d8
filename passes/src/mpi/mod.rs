//! The passes of the `mpi` dialect.

mod lower;
mod tokens;

pub use lower::lower;
pub use tokens::{has_token, thread_tokens};
