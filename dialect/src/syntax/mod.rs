//! The custom assembly of StableHLO, CHLO and Shardy, driven by one table.
//!
//! This is syntax only. Ops keep whatever operands, types and attributes they were given, and the
//! dialects' own attributes and types are kept as text. XLA does the type checking.

mod format;
mod grammar;
mod hooks;
mod parser;
mod printer;
mod regions;
mod signature;
mod special;
mod spelling;
mod text;

/// Every op in the grammar, with the names of its inherent attributes.
pub fn known_ops() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    hooks::ENTRIES.iter().map(|entry| (entry.name.as_str(), entry.attributes.as_slice()))
}
