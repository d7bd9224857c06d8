//! The `mpi` and `kernel` dialects, and StableHLO's text syntax.
//!
//! The `stablehlo`, `chlo` and `sdy` dialects here are syntax only: they read and print those ops,
//! and leave type checking to XLA.

pub mod ir;
pub mod ops;
mod registration;
mod syntax;

pub use registration::{AlreadyLoaded, extend_registry, is_registered, register};
pub use syntax::is_known_pure;
