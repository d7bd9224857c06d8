//! What a kernel must not do: some of it is refused now, and the rest fails the call.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{TypeLike, ValueLike};

use super::aliases::Aliases;
use super::unit::{MAIN, Outcome, Unit, parameters};
use super::{cost, extract, memory};
use crate::build;

/// Takes the `hlolink_call` and a message's offset, and gives the status that its caller must return.
pub const FAIL: &str = "hlolink.fail";

pub fn at_compile_time<'c>(unit: &Unit<'c>, inputs: usize) -> Outcome<'c> {
    let main = unit.function(MAIN);
    refuse_writes(unit, &parameters(main)[1..=inputs])?;
    for op in structure::descendants(main) {
        let name = structure::name(op);
        if name == "func.call" {
            return Err(Error::new(op, "is recursive, which a kernel cannot be").into());
        }
        let Some((memref, after)) = memory::accessed(op) else { continue };
        if name == "memref.dim"
            && let (Some(dim), Some((dims, _))) =
                (cost::constant(after[0]), types::memref_shape(memref.r#type()))
            && !(0..dims.len() as i64).contains(&dim)
        {
            return Err(Error::new(
                op,
                format!("asks for dimension {dim} of a memref that has {}", dims.len()),
            )
            .into());
        }
        let element = types::memref_shape(memref.r#type()).map(|(_, element)| element);
        if name.starts_with("vector.") && element == Some(unit.r#type("i1")) {
            return Err(Error::new(
                op,
                "would pack eight i1 into a byte, but a tensor has one in each; use i8",
            )
            .into());
        }
    }
    Ok(())
}

/// Refuses an op that may write to an input, or to a constant global.
fn refuse_writes<'c>(unit: &Unit<'c>, inputs: &[Val<'c>]) -> Outcome<'c> {
    let main = unit.function(MAIN);
    let mend = "write to a result, which 'aliases' can start with that input's value";
    let input = |(index, &input)| (input, format!("input {index} is read-only; {mend}"));
    let constant = |op: Op<'c>| {
        let name = attributes::get(op, "name")?;
        attributes::get(unit.symbol(attributes::as_symbol(name)?)?, "constant")?;
        Some((structure::results(op)[0], format!("the constant {name} is read-only")))
    };
    let globals =
        structure::find_all(main, &["memref.get_global"]).into_iter().filter_map(constant);
    let (aliases, writers) = (Aliases::of(main), structure::find_all(main, &memory::WRITERS));
    for (buffer, fault) in inputs.iter().enumerate().map(input).chain(globals) {
        let reached = aliases.reached_from(buffer);
        // A store's value comes first, and may be a memref itself.
        let writes_it = |op: &&Op<'c>| {
            let target =
                structure::operands(**op).into_iter().rfind(|&operand| memory::is_memref(operand));
            target.is_some_and(|target| reached.contains(&structure::value_id(target)))
        };
        if let Some(op) = writers.iter().find(writes_it) {
            return Err(Error::at(op.location(), fault).into());
        }
    }
    Ok(())
}

/// Adds the assertions of `checked`.
pub fn at_run_time<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    let mut divisions = Vec::new();
    structure::walk(unit.module(), &mut |op| {
        let name = structure::name(op)
            .split_once('.')
            .filter(|(dialect, _)| ["arith", "index"].contains(dialect));
        let divides = |(_, name): (_, &str)| {
            (name.contains("div") || name.starts_with("rem")) && !name.ends_with('f')
        };
        divisions.extend(name.is_some_and(divides).then_some(op));
    });
    for op in divisions {
        let mut divisor = structure::operands(op)[1];
        if let Some(dims) = types::vector_dims(divisor.r#type()) {
            let text = divisor.r#type().to_string();
            let element = if text.ends_with("index>") {
                "index"
            } else {
                text.rsplit(['x', '<']).next().unwrap_or_default().trim_end_matches('>')
            };
            let flat = unit.r#type(&format!("vector<{}x{element}>", dims.iter().product::<i64>()));
            let flat = structure::results(build::insert(
                op,
                "vector.shape_cast",
                &[divisor],
                &[flat],
                &[],
            ));
            let least = [("kind", unit.attribute("#vector.kind<minui>"))];
            divisor = build::value(op, "vector.reduction", &flat, unit.r#type(element), &least);
        }
        unit.assert_zero(op, divisor, false, "division by zero");
    }
    let vectors = ["vector.load", "vector.store", "vector.transfer_read", "vector.transfer_write"];
    structure::find_all(unit.module(), &vectors)
        .into_iter()
        .for_each(|op| _ = touch_corners(unit, op));
    unit.run("generate-runtime-verification{verbose-level=0}")
}

/// Upstream checks no vector op. So this adds loads of a plain access's first and last element,
/// whose checks stay when they are dropped as unused.
fn touch_corners<'c>(unit: &Unit<'c>, op: Op<'c>) -> Option<()> {
    let (memref, after) = memory::accessed(op)?;
    let (dims, element) = types::memref_shape(memref.r#type())?;
    let values = [structure::results(op), structure::operands(op)].concat();
    let sizes = types::vector_dims(values[0].r#type()).filter(|_| !element.is_vector())?;
    let leading = dims.len().checked_sub(sizes.len())?;
    if structure::name(op).starts_with("vector.transfer_") {
        let in_bounds = attributes::get(op, "in_bounds").and_then(attributes::as_list)?;
        let map = attributes::get(op, "permutation_map")?;
        let is_plain = attributes::is_minor_identity(map);
        let is_masked = after.last().is_some_and(|last| last.r#type().is_vector())
            || structure::name(op.parent_operation()?) == "vector.mask";
        (is_plain
            && !is_masked
            && in_bounds.into_iter().all(|flag| attributes::as_bool(flag) == Some(true)))
        .then_some(())?;
    }
    let first = &after[..dims.len()];
    let last = |(&index, size): (&Val<'c>, i64)| {
        unit.apply(op, "arith.addi", &[index, unit.constant(op, &format!("{} : index", size - 1))])
    };
    let last: Vec<_> = first[..leading]
        .iter()
        .copied()
        .chain(first[leading..].iter().zip(sizes).map(last))
        .collect();
    for corner in [first, &last] {
        build::insert(op, "memref.load", &[&[memref], corner].concat(), &[element], &[]);
    }
    Some(())
}

/// Turns each `cf.assert` into a call of [`FAIL`]. Gives the messages, each with a NUL.
pub fn lower_assertions<'c>(unit: &Unit<'c>, sites: &[String]) -> Outcome<'c, Vec<u8>> {
    unit.absorb(&unit.sibling(&format!("func.func private @{FAIL}(!llvm.ptr, i64) -> i32"))?);
    let mut messages = Vec::new();
    for op in structure::find_all(unit.module(), &["cf.assert"]) {
        let function = structure::ancestors(op)
            .find(|&parent| structure::name(parent) == "func.func")
            .expect("all code is in functions");
        let fails =
            unit.apply(op, "arith.xori", &[structure::operands(op)[0], unit.constant(op, "true")]);
        let (_, end) = build::with_body(op, "scf.if", &[fails], &[], &[], "scf.yield");
        let offset = unit.constant(end, &format!("{} : i64", messages.len()));
        unit.call(end, FAIL, &[parameters(function)[0], offset], unit.r#type("i32"));

        let text = String::from_utf8_lossy(
            attributes::get(op, "msg").and_then(attributes::as_bytes).unwrap_or_default(),
        );
        // Upstream's checks put a banner and a location around the line that says what is wrong.
        let text = text.lines().find_map(|line| line.strip_prefix("^ ")).unwrap_or(&text);
        let site = extract::origin(op.location()).and_then(|origin| sites.get(origin));
        let site = site.map(|site| format!(" at {site}")).unwrap_or_default();
        messages.extend(format!("{text}{site}").replace('\0', " ").bytes().chain([0]));
        unit.rewriter.erase(op);
    }
    Ok(messages)
}
