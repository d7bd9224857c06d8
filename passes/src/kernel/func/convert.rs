//! The pipelines of upstream's passes, and the few rewrites that they need around them.

use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, TypeLike, ValueLike};

use super::llvm;
use super::unit::{Outcome, Unit};
use crate::build;

/// Leaves every loop as `scf`, and every access as `memref` or `vector`.
pub fn to_loops<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    // Upstream copies views that have gaps by calling a library of its own.
    for op in structure::find_all(unit.module(), &["memref.copy"]) {
        let operands = structure::operands(op);
        let shapes: Option<Vec<_>> =
            operands.iter().map(|memref| types::memref_shape(memref.r#type())).collect();
        let element = shapes.ok_or_else(|| Error::new(op, "needs ranked memrefs"))?[0].1;
        let segments = [("operandSegmentSizes", attributes::i32_array(op.context(), &[1, 1]))];
        let (_, end) =
            build::with_body(op, "linalg.copy", &operands, &[], &segments, "linalg.yield");
        let [from, _] =
            [(); 2].map(|()| end.block().map(|body| body.add_argument(element, op.location())));
        structure::set_operands(end, from.as_slice());
        // SAFETY: it has no results, and each op is read only when its turn comes.
        unsafe { structure::replace(op, &[]) }
    }
    unit.run("convert-linalg-to-parallel-loops,scf-forall-to-parallel,affine-expand-index-ops,lower-affine")
}

/// Leaves only ops that map to LLVM one by one, in structured control flow.
pub fn to_basic_ops<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    unit.run(
        "canonicalize,func.func(lower-vector-mask,lower-vector-multi-reduction),convert-vector-to-scf{full-unroll},\
         expand-realloc,memref-expand,expand-strided-metadata,lower-affine,convert-complex-to-standard,\
         math-expand-ops{ops=clampf},convert-math-to-funcs,arith-expand,canonicalize,cse",
    )?;
    // Upstream would compute exp(x) - 1, which is what `expm1` is there to avoid.
    for (index, op) in structure::find_all(unit.module(), &["math.expm1"]).into_iter().enumerate() {
        let (operand, name) = (structure::operands(op)[0], format!("hlolink.expm1.{index}"));
        let t = operand.r#type();
        let exact = unit.sibling(&format!(
            "func.func @{name}(%x: {t}) -> {t} {{ %y = math.expm1 %x : {t}\n return %y : {t} }}"
        ))?;
        exact.run("convert-math-to-libm")?;
        unit.absorb(&exact);
        // SAFETY: the call has the op's result, and each op is read only when its turn comes.
        unsafe { structure::replace(op, &[unit.call(op, &name, &[operand], t)]) }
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
    let mut left = Vec::new();
    structure::walk(module, &mut |op| {
        left.extend((!structure::name(op).starts_with("llvm.")).then_some(op))
    });
    // A cast is left only next to the op that is to blame.
    match left.iter().min_by_key(|&&op| structure::name(op).starts_with("builtin.")) {
        Some(&op) => Err(Error::new(op, "has no lowering to LLVM for these types").into()),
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
