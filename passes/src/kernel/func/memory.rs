//! Which memory an op reaches.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Op, Val, structure};
use melior::ir::{Type, TypeLike, ValueLike};

use super::unit::parameters;

/// The ops whose result is another view of their first operand.
pub const VIEWS: [&str; 9] = [
    "memref.assume_alignment",
    "memref.cast",
    "memref.collapse_shape",
    "memref.expand_shape",
    "memref.reinterpret_cast",
    "memref.reshape",
    "memref.subview",
    "memref.transpose",
    "memref.view",
];
pub const ALLOCATIONS: [&str; 2] = ["memref.alloc", "memref.alloca"];
pub const ATOMICS: [&str; 2] = ["memref.atomic_rmw", "memref.generic_atomic_rmw"];
/// The ops that change their [`accessed`] memref, once `linalg` and `affine` are lowered.
pub const WRITERS: [&str; 10] = [
    ATOMICS[0],
    ATOMICS[1],
    "memref.dealloc",
    "memref.realloc",
    "memref.store",
    "vector.compressstore",
    "vector.maskedstore",
    "vector.scatter",
    "vector.store",
    "vector.transfer_write",
];

/// Whether a memref type states a layout, or anything else, after its element type.
pub fn has_layout(memref: Type<'_>) -> bool {
    memref.to_string().contains(',')
}

pub fn is_memref(value: Val<'_>) -> bool {
    value.r#type().is_mem_ref() || value.r#type().is_unranked_mem_ref()
}

/// An op's first memref, with the operands that follow it.
pub fn accessed(op: Op<'_>) -> Option<(Val<'_>, Vec<Val<'_>>)> {
    let mut operands =
        structure::operands(op).into_iter().skip_while(|&operand| !is_memref(operand));
    Some((operands.next()?, operands.collect()))
}

/// What a memref is a view of, as far as the ops that made it tell.
pub fn root(mut memref: Val<'_>) -> Val<'_> {
    while let Some(view) =
        structure::definition(memref).filter(|&op| VIEWS.contains(&structure::name(op)))
    {
        memref = structure::operands(view)[0];
    }
    memref
}

/// Whether it is memory of its own, which no other such value shares: an allocation, or a parameter of `main`.
pub fn is_buffer<'c>(main: Op<'c>, memref: Val<'c>) -> bool {
    match structure::definition(memref) {
        Some(maker) => ALLOCATIONS.contains(&structure::name(maker)),
        None => parameters(main).contains(&memref),
    }
}

pub fn is_global(memref: Val<'_>) -> bool {
    structure::definition(memref).is_some_and(|maker| structure::name(maker) == "memref.get_global")
}

/// Whether a view counts its offsets from another place, or in other elements, than its root does.
pub fn is_recast(mut memref: Val<'_>) -> bool {
    while let Some(view) =
        structure::definition(memref).filter(|&op| VIEWS.contains(&structure::name(op)))
    {
        if structure::name(view) == "memref.view" {
            return true;
        }
        memref = structure::operands(view)[0];
    }
    false
}

/// The ops within `scope` that take the memref or a view of it, other than those that make the views.
pub fn users<'c>(scope: Op<'c>, memref: Val<'c>) -> Vec<Op<'c>> {
    let mut users = Vec::new();
    structure::walk(scope, &mut |op| {
        let takes_it = structure::operands(op).into_iter().any(|operand| root(operand) == memref);
        users.extend((takes_it && !VIEWS.contains(&structure::name(op))).then_some(op));
    });
    users
}
