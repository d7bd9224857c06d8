//! Finds the loops that fill a result too large for any cache. Their stores can bypass it, which
//! spares reading each line before it is overwritten.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Op, Val, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use super::memory;
use super::unit::parameters;
use crate::build;

const LEAST_BYTES: usize = 16 << 20;
/// XLA's own code assumes this much of every buffer.
pub const ALIGNMENT: u32 = 16;

/// Tells whether all that the `scf.parallel` writes is such results, element after element. If so, it
/// tells LLVM their alignment, without which a store cannot bypass the cache.
pub fn prepare<'c>(op: Op<'c>, buffers: &[Val<'c>]) -> bool {
    let fills = |&store: &Op<'c>| {
        let Some((memref, indices)) = memory::accessed(store) else { return false };
        let bytes = types::memref_shape(memref.r#type())
            .and_then(|(dims, element)| types::dtype(element)?.bytes(&dims));
        structure::name(store) == "memref.store"
            && store.parent_operation().map(structure::id) == Some(structure::id(op))
            && indices == parameters(op)
            && buffers.contains(&memref)
            && !memory::has_layout(memref.r#type())
            && bytes >= Some(LEAST_BYTES)
            && memory::users(op, memref).len() == 1
    };
    let stores = structure::find_all(op, &memory::WRITERS);
    let streams = !stores.is_empty() && stores.iter().all(fills);
    for store in stores.into_iter().filter(|_| streams) {
        let mut operands = structure::operands(store);
        let named = [("alignment", attributes::int(op.context(), 32, ALIGNMENT.into()))];
        let aligned = build::insert(
            op,
            "memref.assume_alignment",
            &operands[1..2],
            &[operands[1].r#type()],
            &named,
        );
        operands[1] = structure::results(aligned)[0];
        structure::set_operands(store, &operands);
    }
    streams
}
