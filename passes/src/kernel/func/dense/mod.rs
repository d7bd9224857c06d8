//! Makes dense loops fast on a CPU. The steps here choose, and upstream's transforms tile, unroll and vectorise.
//!
//! Each step reads `linalg.generic` ops as [`nest::Nest`]s, and writes such ops again. None changes the order
//! in which one element of a result is reduced, unless the op allows that.

#![forbid(unsafe_code)]

mod body;
mod fuse;
mod group;
mod nest;
mod pack;
mod raise;
mod schedule;
mod space;
mod tile;

use hlolink_dialect::ir::{attributes, structure};

use self::schedule::Machine;
use super::unit::{MAIN, Outcome, Unit};
use crate::Cpu;

pub fn optimise<'c>(unit: &Unit<'c>, cpu: &Cpu) -> Outcome<'c> {
    let machine = Machine::of(cpu);
    free_named_reductions(unit);
    unit.run("linalg-generalize-named-ops,scf-forall-to-parallel,lower-affine,canonicalize,cse")?;
    raise::within(unit, unit.function(MAIN), machine);
    if structure::find_all(unit.module(), &["linalg.generic"]).is_empty() {
        return Ok(());
    }
    pack::run(unit, machine);
    fuse::within(unit, unit.function(MAIN), machine);
    tile::run(unit, machine)
}

/// Lets a named op add or multiply in any order, and fuse a product with its sum.
fn free_named_reductions(unit: &Unit<'_>) {
    let flags = unit.attribute("#arith.fastmath<reassoc, contract>");
    for op in structure::descendants(unit.module()) {
        let name = structure::name(op);
        let is_named =
            name.starts_with("linalg.") && name != "linalg.generic" && name != "linalg.map";
        let Some(block) = structure::blocks(op).next().filter(|_| is_named) else { continue };
        let arguments = structure::arguments(block);
        let results = structure::ops(block).last().map(structure::operands).unwrap_or_default();
        for (&result, old) in results.iter().rev().zip(arguments.iter().rev()) {
            let Some(combiner) = structure::definition(result) else { continue };
            let operands = structure::operands(combiner);
            if ["arith.addf", "arith.mulf"].contains(&structure::name(combiner))
                && operands.contains(old)
            {
                attributes::set(combiner, "fastmath", flags);
                for term in
                    structure::ops(block).filter(|&term| structure::name(term) == "arith.mulf")
                {
                    if term != combiner && operands.contains(&structure::results(term)[0]) {
                        attributes::set(
                            term,
                            "fastmath",
                            unit.attribute("#arith.fastmath<contract>"),
                        );
                    }
                }
            }
        }
    }
}
