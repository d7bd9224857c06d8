//! Makes dense loops fast on a CPU. The steps here choose, and upstream's transforms tile, unroll and vectorise.
//!
//! Each step reads `linalg.generic` ops as [`nest::Nest`]s, and writes such ops again. None changes the order
//! in which one element of a result is reduced, unless the op allows that.

#![forbid(unsafe_code)]

mod body;
mod distribute;
mod fuse;
mod group;
mod nest;
mod pack;
mod peel;
mod raise;
mod schedule;
mod space;
mod tile;

use hlolink_dialect::ir::structure;

use self::schedule::Machine;
use super::reductions;
use super::unit::{MAIN, Outcome, Unit};
use crate::Cpu;

/// Those that have bounds.
const COUNTED_LOOPS: [&str; 2] = ["scf.for", "scf.parallel"];

pub fn optimise<'c>(unit: &Unit<'c>, cpu: &Cpu) -> Outcome<'c> {
    let machine = Machine::of(cpu);
    unit.run("linalg-generalize-named-ops,scf-forall-to-parallel,lower-affine,canonicalize,cse")?;
    peel::run(unit)?;
    reductions::allow_any_order(unit.module());
    for op in structure::find_all(unit.module(), &["scf.parallel"]) {
        reductions::carry_sums(unit, op);
    }
    distribute::within(unit, unit.function(MAIN));
    unit.run("canonicalize")?;
    raise::within(unit, unit.function(MAIN), machine);
    if structure::find_all(unit.module(), &["linalg.generic"]).is_empty() {
        return Ok(());
    }
    pack::run(unit, machine);
    fuse::within(unit, unit.function(MAIN), machine);
    tile::run(unit, machine)
}
