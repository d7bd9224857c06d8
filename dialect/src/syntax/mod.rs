//! The custom assembly of StableHLO, CHLO and Shardy, driven by one table.
//!
//! This is syntax only. Ops keep whatever operands, types and attributes they were given, and the
//! dialects' own attributes and types are kept as text. XLA does the type checking.

mod format;
mod grammar;
mod hooks;
mod mpi;
mod parser;
mod printer;
mod purity;
mod regions;
mod signature;
mod special;
mod spelling;
mod text;

pub use purity::is_known_pure;
