//! The passes of the `kernel` dialect.

mod lower;

pub use lower::lower;
