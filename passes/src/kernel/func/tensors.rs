//! Gives the tensors of a body buffers, by upstream's bufferization.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{TypeLike, ValueLike};

use super::aliases::Aliases;
use super::memory;
use super::unit::{MAIN, Outcome, Unit, parameters};
use crate::build;

/// Marks the op that takes a returned tensor to its result's buffer, with the result's number.
pub const RESULT: &str = "hlolink.result";

/// A call of this stands in front of those ops, so that the copies which they become can be found.
const RETURNING: &str = "hlolink.returning";

/// Upstream bufferizes only the pads, reshapes and transpositions that these two ops stand for.
const LOWER_PACKING: &str = r#"
    %packs = transform.structured.match ops{["linalg.pack"]} in %module : (!op) -> !transform.op<"linalg.pack">
    transform.foreach %packs : !transform.op<"linalg.pack"> {
    ^bb0(%pack: !transform.op<"linalg.pack">):
      %packed:3 = transform.structured.lower_pack %pack : (!transform.op<"linalg.pack">)
          -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">, !transform.op<"linalg.transpose">)
    }
    %unpacks = transform.structured.match ops{["linalg.unpack"]} in %module : (!op) -> !transform.op<"linalg.unpack">
    transform.foreach %unpacks : !transform.op<"linalg.unpack"> {
    ^bb0(%unpack: !transform.op<"linalg.unpack">):
      %unpacked:4 = transform.structured.lower_unpack %unpack : (!transform.op<"linalg.unpack">)
          -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
              !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)
    }
"#;

pub fn bufferize<'c>(unit: &Unit<'c>, inputs: usize) -> Outcome<'c> {
    let gives_tensors = |op: Op<'c>| op.results().any(|result| result.r#type().is_tensor());
    if !structure::descendants(unit.module()).into_iter().any(gives_tensors) {
        return Ok(());
    }
    if !structure::find_all(unit.module(), &["linalg.pack", "linalg.unpack"]).is_empty() {
        unit.transform(LOWER_PACKING)?;
    }
    unit.run("convert-elementwise-to-linalg,canonicalize")?;
    let main = unit.function(MAIN);
    for op in structure::find_all(main, &["bufferization.materialize_in_destination"]) {
        let Some(result) = attributes::get(op, RESULT).and_then(attributes::as_number) else {
            continue;
        };
        prepare_result(unit, op, result)?;
        if result == 0 {
            unit.absorb(&unit.sibling(&format!("func.func private @{RETURNING}() -> i32"))?);
            unit.call(op, RETURNING, &[], unit.r#type("i32"));
        }
    }
    unit.run(
        "eliminate-empty-tensors,one-shot-bufferize{allow-return-allocs-from-loops},canonicalize,cse,canonicalize",
    )?;
    stage_crossed_results(unit, inputs);

    // `allocations` frees only what stays in its block.
    let main = unit.function(MAIN);
    let hands_buffers_on = |op: Op<'c>| {
        op.region_count() > 0 && structure::results(op).into_iter().any(memory::is_memref)
    };
    if structure::descendants(main).into_iter().any(hands_buffers_on)
        && structure::find_all(main, &["memref.dealloc", "memref.realloc"]).is_empty()
    {
        unit.run("buffer-deallocation-pipeline,convert-bufferization-to-memref,inline,symbol-dce")?;
    }
    unit.run("lower-affine,canonicalize")
}

/// Checks a returned tensor's shape, and lets it be computed in its buffer if the body does not read that.
fn prepare_result<'c>(unit: &Unit<'c>, op: Op<'c>, result: i64) -> Outcome<'c> {
    let [tensor, buffer] = structure::operands(op)[..] else { return Ok(()) };
    let wanted = types::memref_shape(buffer.r#type()).map(|(dims, _)| dims).unwrap_or_default();
    let mut source = tensor;
    while let Some(cast) =
        structure::definition(source).filter(|&op| structure::name(op) == "tensor.cast")
    {
        source = structure::operands(cast)[0];
    }
    let given = types::shape(source.r#type()).map(|(dims, _)| dims).unwrap_or_default();
    for (dim, (&given, &wanted)) in given.iter().zip(&wanted).enumerate() {
        if given >= 0 && given != wanted {
            let fault = format!("it returns '{}' for result {result}", source.r#type());
            return Err(
                Error::at(structure::definition(source).unwrap_or(op).location(), fault).into()
            );
        }
        if given < 0 {
            let [dim, wanted] = [dim as i64, wanted].map(|number| unit.index(op, number));
            let length = build::value(op, "tensor.dim", &[source, dim], dim.r#type(), &[]);
            let difference = unit.apply(op, "arith.subi", &[length, wanted]);
            unit.assert_zero(op, difference, true, &format!("result {result} has another shape"));
        }
    }
    if memory::users(unit.function(MAIN), buffer).len() == 1 {
        attributes::set(op, "restrict", unit.attribute("unit"));
    }
    Ok(())
}

/// The copies into the results come last, one after another. One that reads another result's buffer, as
/// when two are swapped, must do so before any of them writes.
fn stage_crossed_results(unit: &Unit<'_>, inputs: usize) {
    let main = unit.function(MAIN);
    let (results, aliases) = (parameters(main).split_off(1 + inputs), Aliases::of(main));
    let is_marker = |&op: &Op<'_>| {
        attributes::get(op, "callee").and_then(attributes::as_symbol) == Some(RETURNING.as_bytes())
    };
    let Some(marker) = structure::find_all(main, &["func.call"]).into_iter().find(is_marker) else {
        return;
    };
    let rest = std::iter::successors(Some(marker), |op| op.next_in_block());
    let copies: Vec<_> = rest.filter(|&op| structure::name(op) == "memref.copy").collect();
    unit.rewriter.erase(marker);
    unit.rewriter.erase(unit.function(RETURNING));
    for &copy in copies.iter().skip(1) {
        let [from, to] = structure::operands(copy)[..] else { continue };
        let is_in =
            |&other: &Val<'_>| aliases.reached_from(other).contains(&structure::value_id(from));
        if results.iter().filter(|&&other| other != to).any(is_in) {
            let staged = unit.allocate(copies[0], "memref.alloc", to.r#type());
            build::insert(copies[0], "memref.copy", &[from, staged], &[], &[]);
            structure::set_operands(copy, &[staged, to]);
        }
    }
}
