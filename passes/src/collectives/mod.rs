//! `--stablehlo-collectives-to-mpi`: makes a program for many devices the program of one rank.

#![forbid(unsafe_code)]

mod grid;
mod kind;
mod manual;
mod mesh;
mod messages;
mod ragged;
mod reductions;
mod rewrite;
mod site;
mod tiling;

use hlolink_dialect::ir::{Error, Op, structure};

use self::kind::Kind;
pub use self::kind::{attribute, spans_devices};
pub use self::manual::{MANUAL, SHARDINGS, forget_shardings};
use self::site::Site;
pub use self::tiling::{Sharding, Tiling, declared_counts, devices, sharding};
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;

pub fn to_mpi<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let has_mapping = |op: Op<'c>| Kind::of(op).is_some();
    let symbols = Symbols::of(module);
    let mapped: Vec<_> =
        structure::descendants(module).into_iter().filter(|&op| has_mapping(op)).collect();
    let grid = grid::Grid::of(module, &mapped, &symbols)?;
    manual::inline(module, &symbols, rewriter)?;
    for op in structure::find_outermost(module, &has_mapping) {
        rewrite::replace(&Site { op, grid: &grid, symbols: &symbols, rewriter })?;
    }
    // XLA would run such an op on this rank's one device, as if there were no others.
    if let Some(&left) = structure::find_outermost(module, &spans_devices).first() {
        let place = if has_mapping(left) { " within a reducer" } else { "" };
        return Err(Error::new(left, format!("has no mapping to MPI{place}")));
    }
    manual::forget_devices(module, rewriter)
}
