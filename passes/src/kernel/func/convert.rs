//! The pipelines of upstream's passes, and the few rewrites that they need around them.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, TypeLike, ValueLike};

use super::unit::{Outcome, Unit};
use super::{expand, llvm, memory, named};
use crate::build;

/// Leaves `linalg` ops in the forms that a platform's own steps read.
pub fn to_generic_ops<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    expand::run(unit)?;
    for op in structure::find_all(unit.module(), &["memref.copy", "memref.atomic_rmw"]) {
        let replacement = match structure::name(op) {
            "memref.copy" => Some(copy_in_loops(unit, op).map(|()| vec![])?),
            _ => multiply_generically(unit, op),
        };
        if let Some(results) = replacement {
            unit.rewriter.replace(op, &results);
        }
    }
    named::generalise(unit)
}

/// Leaves every loop as `scf`, and every access as `memref` or `vector`.
pub fn to_loops<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    unit.run("canonicalize,convert-linalg-to-parallel-loops,scf-forall-to-parallel,lower-affine")
}

/// Upstream copies views that have gaps by calling a library of its own.
fn copy_in_loops<'c>(unit: &Unit<'c>, op: Op<'c>) -> Outcome<'c> {
    let (mut stops, context) = (structure::operands(op), op.context());
    let shapes: Option<Vec<_>> =
        stops.iter().map(|memref| types::memref_shape(memref.r#type())).collect();
    let (dims, element) = shapes.ok_or_else(|| Error::new(op, "needs ranked memrefs"))?.remove(0);
    let segments =
        |sizes: [i32; 2]| [("operandSegmentSizes", attributes::i32_array(context, &sizes))];
    // Two views of one buffer may overlap, so the data goes by way of a third.
    if memory::root(stops[0]) == memory::root(stops[1]) {
        let size = |dim| {
            let dim = unit.constant(op, &format!("{dim} : index"));
            build::value(op, "memref.dim", &[stops[0], dim], dim.r#type(), &[])
        };
        let sizes: Vec<_> = (0..dims.len()).map(size).collect();
        let r#type = unit.r#type(&format!("memref<{}{element}>", "?x".repeat(dims.len())));
        let between = build::insert(
            op,
            "memref.alloca",
            &sizes,
            &[r#type],
            &segments([sizes.len() as i32, 0]),
        );
        stops.insert(1, structure::results(between)[0]);
    }
    for pair in stops.windows(2) {
        let (_, end) =
            build::with_body(op, "linalg.copy", pair, &[], &segments([1, 1]), "linalg.yield");
        let [from, _] =
            [(); 2].map(|()| end.block().map(|body| body.add_argument(element, op.location())));
        structure::set_operands(end, from.as_slice());
    }
    Ok(())
}

/// LLVM has no atomic multiplication. Gives the results of an op that can stand in for one.
fn multiply_generically<'c>(unit: &Unit<'c>, op: Op<'c>) -> Option<Vec<Val<'c>>> {
    let name = match attributes::get(op, "kind").and_then(attributes::as_number)? {
        12 => "arith.mulf",
        13 => "arith.muli",
        _ => return None,
    };
    let operands = structure::operands(op);
    let r#type = operands[0].r#type();
    let (generic, end) = build::with_body(
        op,
        "memref.generic_atomic_rmw",
        &operands[1..],
        &[r#type],
        &[],
        "memref.atomic_yield",
    );
    let old = end.block()?.add_argument(r#type, op.location());
    structure::set_operands(end, &[unit.apply(end, name, &[old, operands[0]])]);
    Some(structure::results(generic))
}

/// Leaves only ops on numbers, vectors and plain memrefs, in structured control flow.
pub fn to_basic_ops<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    unit.run(
        "canonicalize,func.func(lower-vector-mask,lower-vector-multi-reduction),convert-vector-to-scf{full-unroll},\
         expand-realloc,memref-expand,expand-strided-metadata,lower-affine,convert-complex-to-standard,\
         math-expand-ops{ops=clampf},convert-math-to-funcs,canonicalize,cse",
    )?;
    // LLVM has it only as a call of the host's library.
    for op in structure::find_all(unit.module(), &["math.sincos"]) {
        let both =
            ["math.sin", "math.cos"].map(|name| unit.apply(op, name, &structure::operands(op)));
        unit.rewriter.replace(op, &both);
    }
    Ok(())
}

/// Goes on to ops that map to LLVM one by one. What is left of `math` becomes calls of the C library.
pub fn to_library_calls<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    // Upstream would compute exp(x) - 1, which is what `expm1` is there to avoid.
    for (index, op) in structure::find_all(unit.module(), &["math.expm1"]).into_iter().enumerate() {
        let (operand, name) = (structure::operands(op)[0], format!("hlolink.expm1.{index}"));
        let t = operand.r#type();
        let exact = unit.sibling(&format!(
            "func.func @{name}(%x: {t}) -> {t} {{ %y = math.expm1 %x : {t}\n return %y : {t} }}"
        ))?;
        exact.run("convert-math-to-libm")?;
        unit.absorb(&exact);
        unit.rewriter.replace(op, &[unit.call(op, &name, &[operand], t)]);
    }
    unit.run(
        "convert-math-to-llvm{approximate-log1p=false},convert-math-to-libm,convert-vector-to-llvm",
    )
}

/// None of these passes merges blocks, so a call at the end of an `scf.if` stays at the end of its own.
pub fn to_llvm_dialect<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    let module = unit.module();
    attributes::set(
        module,
        "llvm.data_layout",
        attributes::string(module.context(), llvm::DATA_LAYOUT),
    );
    unit.run_unverified(
        "lower-affine,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts",
    )?;
    structure::find_all(module, &["llvm.cmpxchg"])
        .into_iter()
        .for_each(|op| exchange_as_bits(unit, op));
    structure::find_all(module, &["llvm.atomicrmw"])
        .into_iter()
        .for_each(|op| update_as_byte(unit, op));
    let mut left = Vec::new();
    structure::walk(module, &mut |op| {
        left.extend((!structure::name(op).starts_with("llvm.")).then_some(op))
    });
    // A cast is left only next to the op that is to blame.
    match left.iter().min_by_key(|&&op| structure::name(op).starts_with("builtin.")) {
        Some(&op) => {
            Err(Error::new(op, "has no lowering to LLVM in upstream MLIR, at least in this form")
                .into())
        }
        None => Ok(()),
    }
}

/// For an atomic update of a float, upstream compares and exchanges floats, which LLVM cannot.
fn exchange_as_bits<'c>(unit: &Unit<'c>, op: Op<'c>) {
    let (mut operands, pair) = (structure::operands(op), structure::results(op)[0]);
    let float = operands[1].r#type();
    let Some(dtype) = types::dtype(float).filter(|_| float.is_float()) else { return };
    let bits = types::integer(op.context(), 8 * dtype.size() as u32);
    let cast =
        |anchor, value, r#type| build::insert(anchor, "llvm.bitcast", &[value], &[r#type], &[]);
    operands[1..]
        .iter_mut()
        .for_each(|value| *value = structure::results(cast(op, *value, bits))[0]);
    structure::set_operands(op, &operands);
    pair.set_type(unit.r#type(&format!("!llvm.struct<({bits}, i1)>")));
    for user in op.block().into_iter().flat_map(structure::ops) {
        if let ([from], &[old], Some(next)) =
            (&structure::operands(user)[..], &structure::results(user)[..], user.next_in_block())
            && *from == pair
            && old.r#type() == float
        {
            old.set_type(bits);
            let back = cast(next, old, float);
            structure::replace_uses(old, structure::results(back)[0]);
            structure::set_operands(back, &[old]);
        }
    }
}

/// An `i1` has a byte to itself, and LLVM's atomics need a whole one.
fn update_as_byte<'c>(unit: &Unit<'c>, op: Op<'c>) {
    let (operands, old, [bit, byte]) = (
        structure::operands(op),
        structure::results(op)[0],
        ["i1", "i8"].map(|name| unit.r#type(name)),
    );
    let Some(next) = op.next_in_block().filter(|_| old.r#type() == bit) else { return };
    let wide = build::insert(op, "llvm.zext", &operands[1..], &[byte], &[]);
    structure::set_operands(op, &[operands[0], structure::results(wide)[0]]);
    old.set_type(byte);
    let narrow = build::insert(next, "llvm.trunc", &[old], &[bit], &[]);
    structure::replace_uses(old, structure::results(narrow)[0]);
    structure::set_operands(narrow, &[old]);
}
