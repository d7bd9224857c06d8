//! `--stablehlo-collectives-to-mpi`: makes a program for many devices the program of one rank.

mod grid;
mod manual;
mod mesh;
mod rewrite;

use hlolink_dialect::ir::{Error, Op, structure};

pub use self::rewrite::OPS;
use crate::symbols::Symbols;

pub fn to_mpi(module: Op<'_>) -> Result<(), Error<'_>> {
    let symbols = Symbols::of(module);
    let grid = grid::Grid::of(module, &structure::find_all(module, &OPS), &symbols)?;
    manual::inline(module, &symbols)?;
    let ops = structure::find_outermost(module, &|op| OPS.contains(&structure::name(op)));
    // SAFETY: each op is read only when its turn comes, and none holds another.
    ops.into_iter().try_for_each(|op| unsafe { rewrite::replace(op, &grid, &symbols) })?;
    manual::forget_devices(module)
}
