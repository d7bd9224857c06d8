//! Rewrites the ops that upstream cannot lower as they are.

#![forbid(unsafe_code)]

use std::fmt::Write;

use hlolink_contract::{DType, Kind};
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{TypeLike, ValueLike};

use super::memory;
use super::unit::{Outcome, Unit};
use crate::build;

pub fn run<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    let softmaxes = structure::find_all(unit.module(), &["linalg.softmax"]);
    for &op in &softmaxes {
        unit.expand(op, &softmax(op)?, &structure::operands(op))?;
        unit.rewriter.erase(op);
    }
    for op in structure::find_all(unit.module(), &["vector.load", "vector.store"]) {
        transfer(unit, op);
    }
    if !structure::find_all(unit.module(), &["vector.scan"]).is_empty() {
        unit.transform(
            "%functions = transform.structured.match ops{[\"func.func\"]} in %module : (!op) -> !op
             transform.apply_patterns to %functions { transform.apply_patterns.vector.lower_scan } : !op",
        )?;
    }
    if softmaxes.is_empty() { Ok(()) } else { unit.run("canonicalize") }
}

/// A function that does the op's work on its two memrefs. Upstream can take apart only one on tensors.
fn softmax(op: Op<'_>) -> Result<String, Error<'_>> {
    let [from, to] = structure::types(&structure::operands(op))[..] else {
        return Err(Error::new(op, "needs one input and one output"));
    };
    let (dims, element) =
        types::memref_shape(from).ok_or_else(|| Error::new(op, "needs memrefs"))?;
    let dtype = types::dtype(element).filter(|dtype| dtype.kind() == Kind::Float);
    let dtype = dtype.filter(|_| types::element(to) == element).ok_or_else(|| {
        Error::new(op, "needs f16, bf16, f32 or f64, and the same in its input and its output")
    })?;
    let axis =
        attributes::get(op, "dimension").and_then(attributes::as_number).unwrap_or(0) as usize;
    let all: Vec<_> = (0..dims.len()).collect();
    let kept: Vec<_> = all.iter().copied().filter(|&dim| dim != axis).collect();

    let (wide, lowest) = match dtype {
        DType::F64 => (DType::F64, "0xFFF0000000000000"),
        _ => (DType::F32, "0xFF800000"),
    };
    let list = |dims: &[usize], name: &str| {
        dims.iter().map(|dim| format!("{name}{dim}")).collect::<Vec<_>>().join(", ")
    };
    let buffer = |dims: &[usize]| format!("memref<{}{wide}>", "?x".repeat(dims.len()));
    let map =
        |dims: &[usize]| format!("affine_map<({}) -> ({})>", list(&all, "d"), list(dims, "d"));
    let (each, row, rows, whole) = (map(&all), map(&kept), buffer(&kept), buffer(&all));
    let mut kinds = vec!["parallel"; dims.len()];
    let parallel = format!("iterator_types = {kinds:?}");
    kinds[axis] = "reduction";
    let reducing = format!("iterator_types = {kinds:?}");
    let mut sizes = String::new();
    for dim in &all {
        _ = writeln!(sizes, "%c{dim} = arith.constant {dim} : index");
        _ = writeln!(sizes, "%n{dim} = memref.dim %x, %c{dim} : {from}");
    }
    // The narrow types are computed in f32, and so their powers need a buffer of their own.
    let (widen, narrow, powers, powers_type) = if dtype == wide {
        let same = format!("arith.bitcast %v : {wide} to {wide}");
        (same.clone(), same, format!("memref.cast %y : {to} to {to}"), to.to_string())
    } else {
        (
            format!("arith.extf %v : {dtype} to {wide}"),
            format!("arith.truncf %v : {wide} to {dtype}"),
            format!("memref.alloc({}) : {whole}", list(&all, "%n")),
            whole,
        )
    };
    let row_sizes = list(&kept, "%n");
    Ok(format!(
        "func.func @softmax(%x: {from}, %y: {to}) {{
           {sizes}
           %lowest = arith.constant {lowest} : {wide}
           %zero = arith.constant 0.0 : {wide}
           %most = memref.alloc({row_sizes}) : {rows}
           %sums = memref.alloc({row_sizes}) : {rows}
           %powers = {powers}
           linalg.fill ins(%lowest : {wide}) outs(%most : {rows})
           linalg.generic {{indexing_maps = [{each}, {row}], {reducing}}}
               ins(%x : {from}) outs(%most : {rows}) {{
           ^bb0(%v: {dtype}, %old: {wide}):
             %w = {widen}
             %new = arith.maximumf %old, %w : {wide}
             linalg.yield %new : {wide}
           }}
           linalg.generic {{indexing_maps = [{each}, {row}, {each}], {parallel}}}
               ins(%x, %most : {from}, {rows}) outs(%powers : {powers_type}) {{
           ^bb0(%v: {dtype}, %largest: {wide}, %old: {wide}):
             %w = {widen}
             %below = arith.subf %w, %largest : {wide}
             %power = math.exp %below : {wide}
             linalg.yield %power : {wide}
           }}
           linalg.fill ins(%zero : {wide}) outs(%sums : {rows})
           linalg.generic {{indexing_maps = [{each}, {row}], {reducing}}}
               ins(%powers : {powers_type}) outs(%sums : {rows}) {{
           ^bb0(%power: {wide}, %old: {wide}):
             %new = arith.addf %old, %power fastmath<reassoc> : {wide}
             linalg.yield %new : {wide}
           }}
           linalg.generic {{indexing_maps = [{each}, {row}, {each}], {parallel}}}
               ins(%powers, %sums : {powers_type}, {rows}) outs(%y : {to}) {{
           ^bb0(%power: {wide}, %sum: {wide}, %old: {dtype}):
             %v = arith.divf %power, %sum : {wide}
             %share = {narrow}
             linalg.yield %share : {dtype}
           }}
           return
         }}"
    ))
}

/// Makes a load or a store of several dimensions a transfer, which upstream cuts into rows.
fn transfer<'c>(unit: &Unit<'c>, op: Op<'c>) -> Option<()> {
    let (memref, indices) = memory::accessed(op)?;
    let vector = [structure::results(op), structure::operands(op)].concat()[0];
    let rank = types::vector_dims(vector.r#type())?.len();
    let leading = indices.len().checked_sub(rank)?;
    if rank < 2 || types::element(memref.r#type()).is_vector() {
        return None;
    }
    let dims: Vec<_> = (0..indices.len()).map(|dim| format!("d{dim}")).collect();
    let map = format!("affine_map<({}) -> ({})>", dims.join(", "), dims[leading..].join(", "));
    let named = |segments: [i32; 4]| {
        [
            ("permutation_map", unit.attribute(&map)),
            ("in_bounds", unit.attribute(&format!("{:?}", vec![true; rank]))),
            ("operandSegmentSizes", attributes::i32_array(op.context(), &segments)),
        ]
    };
    let (mut operands, count) = (structure::operands(op), indices.len() as i32);
    let new = if op.result_count() == 1 {
        unit.context().get_or_load_dialect("ub");
        let named_value = [("value", unit.attribute("#ub.poison"))];
        operands.push(build::value(
            op,
            "ub.poison",
            &[],
            types::element(vector.r#type()),
            &named_value,
        ));
        build::insert(
            op,
            "vector.transfer_read",
            &operands,
            &[vector.r#type()],
            &named([1, count, 1, 0]),
        )
    } else {
        build::insert(op, "vector.transfer_write", &operands, &[], &named([1, 1, count, 0]))
    };
    unit.rewriter.replace(op, &structure::results(new));
    Some(())
}
