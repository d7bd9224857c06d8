//! `--stablehlo-collectives-to-mpi`: makes a program for many devices the program of one rank.

#![forbid(unsafe_code)]

mod grid;
mod manual;
mod mesh;
mod rewrite;
mod tiling;

use hlolink_dialect::ir::{Error, Op, structure};

pub use self::manual::{MANUAL, SHARDINGS, forget_shardings};
pub use self::rewrite::OPS;
pub use self::tiling::{Sharding, Tiling, declared_counts, devices, sharding};
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;

pub fn to_mpi<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let symbols = Symbols::of(module);
    let grid = grid::Grid::of(module, &structure::find_all(module, &OPS), &symbols)?;
    manual::inline(module, &symbols, rewriter)?;
    for op in structure::find_outermost(module, &|op| OPS.contains(&structure::name(op))) {
        rewrite::replace(op, &grid, &symbols, rewriter)?;
    }
    manual::forget_devices(module, rewriter)
}
