//! Keeps a kernel's own memory from piling up, on the stack within a call or on the heap across calls.

#![forbid(unsafe_code)]

use hlolink_contract::{DType, Platform};
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::r#type::IntegerType;
use melior::ir::{BlockLike, Type, ValueLike};

use super::memory;
use super::unit::{Outcome, Unit};
use crate::build;

/// How a platform's kernels use the stack.
struct Stack {
    /// What one function may put there.
    bytes: usize,
    /// Whether an allocation on the heap moves there if it fits.
    is_preferred: bool,
}

/// What one thread of a GPU may put on its stack.
pub const GPU_STACK_BYTES: usize = 8 << 10;

impl Stack {
    const fn of(platform: Platform) -> Self {
        match platform {
            Platform::Cpu => Self { bytes: 128 << 10, is_preferred: false },
            // A GPU sets a stack aside for each thread that it can hold. Its heap is small and slow,
            // and all of its threads share it.
            Platform::Cuda => Self { bytes: GPU_STACK_BYTES, is_preferred: true },
        }
    }
}

pub fn place<'c>(unit: &Unit<'c>, platform: Platform) -> Outcome<'c> {
    let stack = Stack::of(platform);
    for function in structure::find_all(unit.module(), &["func.func"]) {
        let mut room = stack.bytes;
        if stack.is_preferred {
            move_to_stack(unit, function, room);
        }
        for op in structure::find_all(function, &memory::ALLOCATIONS) {
            let memref = structure::results(op)[0];
            let users = memory::users(function, memref);
            let end = op
                .block()
                .and_then(|block| block.terminator())
                .filter(|_| stays_in_its_block(op, &users));
            let is_freed = users.iter().any(|&user| structure::name(user) == "memref.dealloc");
            match (
                structure::name(op),
                bytes(memref.r#type()).filter(|&bytes| bytes <= room && op.operand_count() == 0),
                end,
            ) {
                // LLVM would take more of the stack on each trip of a loop.
                ("memref.alloca", Some(bytes), _) => {
                    room -= bytes;
                    let first = structure::blocks(function).flat_map(structure::ops).next();
                    first
                        .into_iter()
                        .filter(|&first| first != op)
                        .for_each(|first| structure::move_before(op, first));
                }
                ("memref.alloca", None, Some(end)) => {
                    let heap = respell(op, "memref.alloc");
                    build::insert(end, "memref.dealloc", &structure::results(heap), &[], &[]);
                    unit.rewriter.replace(op, &structure::results(heap));
                }
                ("memref.alloca", None, None) => {
                    return Err(Error::new(
                        op,
                        "may be too large for the stack; use memref.alloc and memref.dealloc",
                    )
                    .into());
                }
                (_, _, Some(end)) if !is_freed => {
                    _ = build::insert(end, "memref.dealloc", &[memref], &[], &[])
                }
                _ => {}
            }
        }
    }
    // The C library gives an address even for no bytes, so none means no memory.
    for op in structure::find_all(unit.module(), &["memref.alloc"]) {
        let (memref, next) =
            (structure::results(op), op.next_in_block().expect("a terminator follows"));
        let address = build::insert(
            next,
            "memref.extract_aligned_pointer_as_index",
            &memref,
            &[unit.r#type("index")],
            &[],
        );
        unit.assert_zero(next, structure::results(address)[0], false, "out of memory");
    }
    Ok(())
}

fn move_to_stack<'c>(unit: &Unit<'c>, function: Op<'c>, mut room: usize) {
    for op in structure::find_all(function, &["memref.alloc"]) {
        let memref = structure::results(op)[0];
        let users = memory::users(function, memref);
        let fits = |&bytes: &usize| {
            bytes <= room && op.operand_count() == 0 && stays_in_its_block(op, &users)
        };
        let Some(bytes) = bytes(memref.r#type()).filter(fits) else { continue };
        room -= bytes;
        let frees = users.into_iter().filter(|&user| structure::name(user) == "memref.dealloc");
        frees.for_each(|free| unit.rewriter.erase(free));
        unit.rewriter.replace(op, &structure::results(respell(op, "memref.alloca")));
    }
}

/// The other kind of allocation, in front of this one.
fn respell<'c>(op: Op<'c>, name: &str) -> Op<'c> {
    let kept = ["operandSegmentSizes", "alignment"].into_iter();
    let kept: Vec<_> = kept.filter_map(|name| Some((name, attributes::get(op, name)?))).collect();
    build::insert(
        op,
        name,
        &structure::operands(op),
        &structure::types(&structure::results(op)),
        &kept,
    )
}

/// Whether none of an allocation's `users` hands it on.
pub fn stays_in_its_block(op: Op<'_>, users: &[Op<'_>]) -> bool {
    let is_only_block =
        op.block().and_then(|block| structure::only_block(block.parent_region()?)).is_some();
    let hands_it_on = |&user: &Op<'_>| {
        user.next_in_block().is_none()
            || structure::results(user)
                .into_iter()
                .any(|result| memory::is_memref(result) && structure::is_used(result))
    };
    is_only_block && !users.iter().any(hands_it_on)
}

/// At least the size of a memref of static shape.
pub fn bytes(memref: Type<'_>) -> Option<usize> {
    let (dims, element) = types::memref_shape(memref)?;
    let mut lanes = types::vector_dims(element).unwrap_or_default();
    // LLVM pads each row of a vector.
    if let Some(last) = lanes.last_mut() {
        *last = i64::try_from((*last as u64).checked_next_power_of_two()?).ok()?;
    }
    let multiply = |bytes: usize, &size: &i64| bytes.checked_mul(size.try_into().ok()?);
    [dims, lanes].concat().iter().try_fold(scalar_bytes(element), multiply)
}

/// At least the size of an element, or of one of its lanes.
fn scalar_bytes(element: Type<'_>) -> usize {
    // Two pointers, an offset, and each dimension's size and stride.
    if let Some((dims, _)) = types::memref_shape(element) {
        return 8 * (3 + 2 * dims.len());
    }
    let scalar = types::element(element);
    match (types::dtype(scalar), IntegerType::try_from(scalar)) {
        (Some(dtype), _) => dtype.size(),
        (None, Ok(integer)) => (integer.width() as usize).div_ceil(8).next_power_of_two(),
        (None, Err(_)) => DType::C128.size(),
    }
}
