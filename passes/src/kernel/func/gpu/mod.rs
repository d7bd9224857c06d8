//! Maps a body to a GPU. Its threads can wait for one another only between launches, so each outer
//! parallel loop becomes a launch, and so does each stretch of serial code between them.
//!
//! First `linalg` and `reduce` turn long reductions into plain parallel loops, by way of `tree`. Then `stages`
//! cuts the body into launches. Where the data decides how many there would be, `block` runs them all as one.

#![forbid(unsafe_code)]

mod block;
mod code;
mod combiner;
mod control;
mod linalg;
mod reduce;
mod scratch;
mod selection;
mod stages;
mod threads;
mod tree;

use hlolink_contract::{Platform, Step};
use hlolink_dialect::ir::{Error, structure, types};

use super::unit::{Outcome, Unit};
use super::{Specialisation, allocations, checks, convert, glue, llvm};

/// What a `kernel.func` becomes.
pub struct Program {
    pub ptx: Vec<u8>,
    pub steps: Vec<i64>,
    /// The launches share this much memory, which is a last result of the call unless it is none.
    pub scratch_bytes: i64,
}

/// The function of each launch. Profilers show it, so it begins with as much of the kernel's name as PTX allows.
pub fn entries(kernel: &str, steps: &[i64]) -> Vec<String> {
    let stem: String = kernel
        .chars()
        .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' })
        .collect();
    (0..Step::count_launches(steps)).map(|index| format!("hlolink_{stem}_{index}")).collect()
}

/// Does what needs the body's `linalg` ops, before they become loops.
pub fn prepare<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    unit.run("scf-forall-to-parallel,lower-affine,canonicalize")?;
    control::serialise_short_loops(unit);
    linalg::split_all(unit);
    Ok(())
}

/// Goes on from a body whose loops are all `scf`.
pub fn build<'c>(
    unit: &Unit<'c>,
    kernel: &str,
    specialisation: &Specialisation,
    sites: &[String],
) -> Outcome<'c, Program> {
    check_types(unit)?;
    reduce::split_all(unit);
    unit.run("canonicalize")?;
    let stages::Staged { functions, steps, mut scratch, blocks } =
        stages::cut(unit, specialisation.inputs)?;
    allocations::place(unit, Platform::Cuda)?;
    // That has added ops, and each needs a thread to run it.
    for block in blocks.values() {
        block.share(unit, &mut scratch)?;
    }
    let scratch_bytes = scratch.bytes;
    unit.show("mlir", || unit.module().to_string().into());
    convert::to_basic_ops(unit)?;
    unit.run("arith-expand,canonicalize,cse")?;
    convert::to_library_calls(unit)?;
    let messages = checks::lower_assertions(unit, sites)?;
    convert::to_llvm_dialect(unit)?;
    let steps: Vec<_> = steps.iter().flat_map(Step::encode).collect();
    let entries = entries(kernel, &steps);
    glue::add_for_gpu(
        unit,
        specialisation,
        scratch_bytes,
        functions.iter().zip(&entries),
        &messages,
    )?;
    let mut kernels = Vec::new();
    for (index, name) in entries.iter().enumerate() {
        let block = blocks.get(&index);
        let threads = block.map_or(threads::MOST, |block| block.threads);
        kernels.push(llvm::ptx::Entry { name, threads, has_barriers: block.is_some() });
    }
    Ok(Program { ptx: llvm::ptx::emit(unit, &kernels)?, steps, scratch_bytes })
}

/// LLVM ends the process where it needs a library for a type, and takes a memory space for another.
fn check_types<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    for op in structure::descendants(unit.module()) {
        let name = structure::name(op);
        let converts = name.starts_with("arith.")
            && (name.contains("tofp") || name.contains("fpto"))
            || name == "math.fpowi";
        for r#type in structure::types(&[structure::operands(op), structure::results(op)].concat())
        {
            let text = r#type.to_string();
            let element = text
                .split(',')
                .next()
                .unwrap_or_default()
                .trim_end_matches('>')
                .rsplit(['x', '<'])
                .next()
                .unwrap_or_default();
            let is_wide = |kind| {
                element
                    .strip_prefix(kind)
                    .and_then(|bits| bits.parse().ok())
                    .is_some_and(|bits: u32| bits > 64)
            };
            if is_wide('f') || converts && is_wide('i') || types::has_memory_space(r#type) {
                return Err(Error::new(op, format!("cannot work on '{type}' on a GPU")).into());
            }
        }
    }
    Ok(())
}

impl Program {
    /// For the cache: the scratch bytes, the number of steps' words, those words, and the PTX.
    pub fn pack(&self) -> Vec<u8> {
        let words = [&[self.scratch_bytes, self.steps.len() as i64], &self.steps[..]].concat();
        words.into_iter().flat_map(i64::to_le_bytes).chain(self.ptx.iter().copied()).collect()
    }

    /// The cache gives back only what it was given.
    pub fn unpack(packed: &[u8]) -> Self {
        let mut words = packed.as_chunks().0.iter().map(|&word| i64::from_le_bytes(word));
        let [scratch_bytes, count] = [(); 2].map(|()| words.next().unwrap_or_default());
        let steps: Vec<_> = words.take(count as usize).collect();
        Self {
            ptx: packed.get(8 * (2 + steps.len())..).unwrap_or_default().into(),
            steps,
            scratch_bytes,
        }
    }
}
