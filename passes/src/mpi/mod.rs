//! The passes of the `mpi` dialect.

mod fuse;
mod lower;
mod tokens;

pub use fuse::fuse;
pub use lower::lower;
pub use tokens::{has_token, thread_tokens};
