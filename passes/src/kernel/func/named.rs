//! What a named `linalg` op may do with its sums, on every platform and whether or not it is optimised.

#![forbid(unsafe_code)]

use std::fmt::Write;

use hlolink_contract::DType;
use hlolink_dialect::ir::{Op, Val, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use super::reductions::ROUNDING_FOLDS;
use super::unit::{Outcome, Unit, parameters};
use crate::build;

/// Marks the op that adds to a sum of a narrow type. Unlike a mark on the named op, it stays in the generic one.
const NARROW: &str = "hlolink.narrow";

/// Makes each named op a `linalg.generic`, whose flags say what it allowed. A widened sum gets two named copies.
pub fn generalise<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    let is_named = |&op: &Op<'c>| {
        let name = structure::name(op);
        name.starts_with("linalg.") && name != "linalg.generic" && name != "linalg.map"
    };
    for op in structure::descendants(unit.module()).into_iter().filter(is_named) {
        free_sums(unit, op);
    }
    unit.run("linalg-generalize-named-ops")?;
    for combiner in structure::descendants(unit.module()) {
        if attributes::get(combiner, NARROW).is_some() {
            attributes::remove(combiner, NARROW);
            widen(unit, combiner)?;
        }
    }
    Ok(())
}

/// Lets an op add or multiply in any order, and fuse a product with its sum.
fn free_sums<'c>(unit: &Unit<'c>, op: Op<'c>) {
    let end = structure::blocks(op).flat_map(structure::ops).last();
    let results = end.map(structure::operands).unwrap_or_default();
    for (&result, old) in results.iter().rev().zip(parameters(op).iter().rev()) {
        let is_fold = |&combiner: &Op<'c>| {
            let name = structure::name(combiner);
            (ROUNDING_FOLDS.contains(&name) || name == "complex.add")
                && structure::operands(combiner).contains(old)
        };
        let Some(combiner) = structure::definition(result).filter(is_fold) else { continue };
        attributes::set(combiner, "fastmath", unit.attribute("#arith.fastmath<reassoc, contract>"));
        for product in products(combiner) {
            attributes::set(product, "fastmath", unit.attribute("#arith.fastmath<contract>"));
        }
        let is_narrow = matches!(types::dtype(result.r#type()), Some(DType::F16 | DType::BF16));
        if is_narrow && results.len() == 1 {
            attributes::set(combiner, NARROW, unit.attribute("unit"));
        }
    }
}

/// The multiplications beside an op whose results it takes.
fn products(combiner: Op<'_>) -> Vec<Op<'_>> {
    let makers = structure::operands(combiner).into_iter().filter_map(structure::definition);
    makers
        .filter(|&op| structure::name(op) == "arith.mulf" && op.block() == combiner.block())
        .collect()
}

/// Has a generic op keep its sums in a buffer of `f32` until they are whole.
fn widen<'c>(unit: &Unit<'c>, combiner: Op<'c>) -> Outcome<'c> {
    let op = combiner.parent_operation().expect("a linalg op holds it");
    let body: Vec<_> = structure::blocks(op).flat_map(structure::ops).collect();
    let uses = |value: Val<'c>| {
        body.iter().flat_map(|&op| structure::operands(op)).filter(|&used| used == value).count()
    };
    let (mut operands, old) = (structure::operands(op), parameters(op).pop());
    let (Some(old), Some(narrow), Some(next)) = (old, operands.pop(), op.next_in_block()) else {
        return Ok(());
    };
    if uses(old) > 1 || uses(structure::results(combiner)[0]) > 1 {
        return Ok(());
    }
    let f32 = unit.r#type("f32");
    old.set_type(f32);
    let own_products =
        products(combiner).into_iter().filter(|&product| uses(structure::results(product)[0]) == 1);
    for step in own_products.chain([combiner]).collect::<Vec<_>>() {
        let wide = |value: Val<'c>| match value.r#type() == f32 {
            true => value,
            false => build::value(step, "arith.extf", &[value], f32, &[]),
        };
        structure::set_operands(
            step,
            &structure::operands(step).into_iter().map(wide).collect::<Vec<_>>(),
        );
        structure::results(step)[0].set_type(f32);
    }

    let from = narrow.r#type();
    let rank = types::memref_shape(from).map_or(0, |(dims, _)| dims.len());
    let to = format!("memref<{}f32>", "?x".repeat(rank));
    let mut dims = String::new();
    for dim in 0..rank {
        _ = writeln!(dims, "%c{dim} = arith.constant {dim} : index");
        _ = writeln!(dims, "%n{dim} = memref.dim %narrow, %c{dim} : {from}");
    }
    let sizes = (0..rank).map(|dim| format!("%n{dim}")).collect::<Vec<_>>().join(", ");
    let begin = format!(
        "func.func @begin(%narrow: {from}) -> {to} {{
           {dims}
           %wide = memref.alloc({sizes}) : {to}
           linalg.copy ins(%narrow : {from}) outs(%wide : {to})
           return %wide : {to}
         }}"
    );
    let end = format!(
        "func.func @end(%narrow: {from}, %wide: {to}) {{
           linalg.copy ins(%wide : {to}) outs(%narrow : {from})
           memref.dealloc %wide : {to}
           return
         }}"
    );
    let wide = unit.expand(op, &begin, &[narrow])?[0];
    structure::set_operands(op, &[operands, vec![wide]].concat());
    unit.expand(next, &end, &[narrow, wide])?;
    unit.remark(op, "its sums are kept in f32");
    Ok(())
}
