//! Maps a body to a CPU, whose threads share each long parallel loop.

#![forbid(unsafe_code)]

use hlolink_contract::Platform;

use super::unit::{MAIN, Outcome, Unit};
use super::{Specialisation, allocations, bf16, checks, convert, glue, llvm, math, parallel};
use crate::Cpu;

/// Goes on from a body whose loops are all `scf`, and gives an object file.
pub fn build<'c>(
    unit: &Unit<'c>,
    specialisation: &Specialisation,
    sites: &[String],
    cpu: &Cpu,
    libm: bool,
) -> Outcome<'c, Vec<u8>> {
    let loops = parallel::outline(unit)?;
    allocations::place(unit, Platform::Cpu)?;
    unit.show("mlir", || unit.module().to_string().into());
    convert::to_basic_ops(unit)?;
    if !libm {
        math::call_own(unit)?;
    }
    bf16::expand(unit)?;
    convert::to_library_calls(unit)?;
    let messages = checks::lower_assertions(unit, sites)?;
    convert::to_llvm_dialect(unit)?;
    glue::add(unit, specialisation, &loops, &messages)?;
    let promises = loops.iter().map(|outlined| llvm::cpu::Promise {
        function: &outlined.name,
        are_apart: outlined.are_apart,
        streams: outlined.streams,
        is_unshared: !outlined.sums.is_empty(),
    });
    let main =
        llvm::cpu::Promise { function: MAIN, are_apart: true, is_unshared: true, streams: false };
    llvm::cpu::emit(unit, cpu, &promises.chain([main]).collect::<Vec<_>>())
}
