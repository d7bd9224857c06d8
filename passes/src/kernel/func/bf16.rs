//! Computes on `bf16` with ops that LLVM can vectorise. It would round each result with a call.

#![forbid(unsafe_code)]

use hlolink_contract::DType;
use hlolink_dialect::ir::{Op, Val, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{Type, TypeLike, ValueLike};

use super::unit::{Outcome, Unit};
use crate::build;

const ARITHMETIC: [&str; 12] = [
    "arith.addf",
    "arith.cmpf",
    "arith.divf",
    "arith.maximumf",
    "arith.maxnumf",
    "arith.minimumf",
    "arith.minnumf",
    "arith.mulf",
    "arith.subf",
    "math.fma",
    "math.rsqrt",
    "math.sqrt",
];

pub fn expand<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    for op in structure::find_all(unit.module(), &ARITHMETIC) {
        if is_bf16(structure::operands(op)[0]) {
            compute_in_f32(unit, op);
        }
    }
    for op in structure::find_all(unit.module(), &["arith.truncf"]) {
        let (operand, result) = (structure::operands(op)[0], structure::results(op)[0]);
        let has_mode = op.attribute("roundingmode").is_ok();
        if is_bf16(result) && types::element(operand.r#type()).is_f32() && !has_mode {
            unit.rewriter.replace(op, &unit.expand(op, &rounding(operand.r#type()), &[operand])?);
        }
    }
    Ok(())
}

fn is_bf16(value: Val<'_>) -> bool {
    types::dtype(types::element(value.r#type())) == Some(DType::BF16)
}

fn compute_in_f32<'c>(unit: &Unit<'c>, op: Op<'c>) {
    let (operands, result) = (structure::operands(op), structure::results(op)[0]);
    let narrow = operands[0].r#type();
    let wide = unit.r#type(&like(narrow, "f32"));
    let widen = |&operand: &Val<'c>| build::value(op, "arith.extf", &[operand], wide, &[]);
    structure::set_operands(op, &operands.iter().map(widen).collect::<Vec<_>>());
    if is_bf16(result) {
        let next = op.next_in_block().expect("a terminator follows");
        result.set_type(wide);
        let rounded = build::insert(next, "arith.truncf", &[result], &[narrow], &[]);
        structure::replace_uses(result, structure::results(rounded)[0]);
        structure::set_operands(rounded, &[result]);
    }
}

/// A function that rounds to the nearest `bf16`, and a tie to the even one.
fn rounding(wide: Type<'_>) -> String {
    let [bits, short, narrow] = ["i32", "i16", "bf16"].map(|element| like(wide, element));
    let constant = |number: u32| match wide.is_vector() {
        true => format!("arith.constant dense<{number}> : {bits}"),
        false => format!("arith.constant {number} : {bits}"),
    };
    let [one, sixteen, almost_half, nan] = [1, 16, 0x7fff, 0x7fc0_0000].map(constant);
    let truth = like(wide, "i1");
    format!(
        "func.func @round(%x: {wide}) -> {narrow} {{
           %one = {one}
           %sixteen = {sixteen}
           %almost_half = {almost_half}
           %nan = {nan}
           %bits = arith.bitcast %x : {wide} to {bits}
           %kept = arith.shrui %bits, %sixteen : {bits}
           %is_odd = arith.andi %kept, %one : {bits}
           %nudge = arith.addi %almost_half, %is_odd : {bits}
           %nudged = arith.addi %bits, %nudge : {bits}
           %is_nan = arith.cmpf uno, %x, %x : {wide}
           %chosen = arith.select %is_nan, %nan, %nudged : {truth}, {bits}
           %high = arith.shrui %chosen, %sixteen : {bits}
           %short = arith.trunci %high : {bits} to {short}
           %y = arith.bitcast %short : {short} to {narrow}
           return %y : {narrow}
         }}"
    )
}

/// A number or a vector, with another element type.
fn like(shape: Type<'_>, element: &str) -> String {
    match types::vector_dims(shape) {
        Some(dims) => {
            let dims: String = dims.iter().map(|dim| format!("{dim}x")).collect();
            format!("vector<{dims}{element}>")
        }
        None => element.into(),
    }
}
