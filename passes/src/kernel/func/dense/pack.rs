//! Copies a reduction's operands into rows that vectors can read, where they do not lie so already.

use hlolink_dialect::ir::{Op, structure};
use melior::ir::Location;

use super::nest::Nest;
use super::schedule::{Machine, Schedule};
use super::space::{Access, Offset, Space};
use crate::build;
use crate::kernel::func::unit::Unit;

const LINE_BYTES: i64 = 64;
const PAGE_BYTES: i64 = 4096;
/// Rows at a distance of a large power of two share few of a cache's sets. So many bytes of those stay in it.
const MOST_ALIASED_BYTES: i64 = 256 << 10;
/// An operand that is read this often is worth a copy for the cache's sake alone.
const LEAST_REUSE: i64 = 32;

pub fn run(unit: &Unit<'_>, machine: Machine) {
    for op in structure::find_all(unit.module(), &["linalg.generic"]) {
        repack(unit, op, machine);
    }
}

fn repack<'c>(unit: &Unit<'c>, op: Op<'c>, machine: Machine) -> Option<()> {
    let mut nest = Nest::read(op).ok()?;
    let Schedule::Tiles { across, .. } = machine.choose(&nest, true)? else { return None };
    let old = nest.space.clone();
    let mut copies = Vec::new();
    for (at, access) in nest.space.accesses_mut().enumerate() {
        if access.strides[across] > 1
            || access.strides[across] == 1 && leaves_the_cache(&old, access)
        {
            let mut dims = old.loops_of(access);
            dims.sort_by_key(|&dim| dim == across);
            let packed = buffer(unit, op, &old, &dims, access);
            copy(unit, op, &old, access, &packed);
            copies.push((
                std::mem::replace(access, packed.clone()),
                packed,
                at >= old.inputs.len(),
            ));
        }
    }
    (!copies.is_empty()).then_some(())?;
    nest.emit(unit, op);
    for (original, packed, is_output) in &copies {
        if *is_output {
            copy(unit, op, &old, packed, original);
        }
        build::insert(op, "memref.dealloc", &[packed.view], &[], &[]);
    }
    unit.remark(
        op,
        format!("{} of its operands are first copied into rows that suit vectors", copies.len()),
    );
    unit.rewriter.erase(op);
    Some(())
}

/// Whether the rows that one tile reads would be gone from the cache when the next tile needs them.
fn leaves_the_cache<'c>(space: &Space<'c>, access: &Access<'c>) -> bool {
    let dims = space.loops_of(access);
    let reuse = space.trips(&space.real_loops()) / space.trips(&dims);
    let is_aliased = |&dim: &usize| {
        let period =
            1i64 << (access.strides[dim] * access.element_bytes()).trailing_zeros().min(62);
        let period = period.min(PAGE_BYTES);
        space.loops[dim].is_reduction
            && period >= PAGE_BYTES / 4
            && period * space.loops[dim].size > MOST_ALIASED_BYTES
    };
    reuse >= LEAST_REUSE && can_grow(space, access) && dims.iter().any(is_aliased)
}

fn can_grow<'c>(space: &Space<'c>, access: &Access<'c>) -> bool {
    let dims = space.loops_of(access);
    space.trips(&dims) <= space.span(access, &dims)
}

/// A new buffer with these dimensions. Long rows begin on cache lines, at a distance that is no power of two.
fn buffer<'c>(
    unit: &Unit<'c>,
    anchor: Op<'c>,
    space: &Space<'c>,
    dims: &[usize],
    like: &Access<'c>,
) -> Access<'c> {
    let (element, line) = (like.element(), LINE_BYTES / like.element_bytes());
    let (mut strides, mut length) = (vec![0; space.loops.len()], 1);
    for &dim in dims.iter().rev() {
        strides[dim] = length;
        length *= space.loops[dim].size;
        if strides[dim] == 1 && length > line {
            let lines = (length + line - 1) / line;
            length = line * if lines % 8 == 0 { lines + 1 } else { lines };
        }
    }
    let view =
        unit.allocate(anchor, "memref.alloc", unit.r#type(&format!("memref<{length}x{element}>")));
    Access { view, offset: Offset::default(), strides }
}

fn copy<'c>(unit: &Unit<'c>, anchor: Op<'c>, like: &Space<'c>, from: &Access<'c>, to: &Access<'c>) {
    let mut space = Space { inputs: vec![from.clone()], outputs: vec![to.clone()], ..like.clone() };
    space.loops.iter_mut().for_each(|one| one.is_reduction = false);
    let op = space.emit(unit, anchor, &like.loops_of(to), |_, values| vec![values[0]]);
    // A report is about the user's loops.
    structure::set_location(op, Location::unknown(unit.context()));
}
