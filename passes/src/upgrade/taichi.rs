//! Raises BrainPy's calls of Taichi kernels to `kernel.call`.

use std::collections::HashMap;

use hlolink_contract::{Platform, brainpy};
use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{Type, ValueLike};

use crate::build;
use crate::kernel::leading_constants;
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;

/// `calls` are custom calls of BrainPy's targets, with those targets' names.
pub fn raise<'c>(
    module: Op<'c>,
    calls: &[(Op<'c>, &'c str)],
    rewriter: &Rewriter,
) -> Result<(), Error<'c>> {
    if calls.is_empty() {
        return Ok(());
    }
    let (mut symbols, mut declared, mut constants) =
        (Symbols::of(module), HashMap::new(), HashMap::new());
    for &(op, target) in calls {
        let Some(saved) = Saved::read(op, target)? else { continue };
        let context = op.context();
        let in_module = |op: &Op<'c>| {
            op.parent_operation().is_some_and(|parent| structure::name(parent) == "builtin.module")
        };
        let top = [op].into_iter().chain(structure::ancestors(op)).find(in_module).unwrap_or(op);
        let symbol = brainpy::symbol(saved.platform);
        let name = *declared
            .entry((top.parent_operation().map(structure::id), saved.path, symbol))
            .or_insert_with(|| {
                let name = symbols.unused(top, "taichi");
                let named = [
                    ("sym_name", name),
                    ("path", saved.path.as_bytes()),
                    ("symbol", symbol.as_bytes()),
                ];
                let named = named.map(|(key, text)| (key, attributes::string(context, text)));
                symbols.add(build::insert(top, "kernel.taichi", &[], &[], &named));
                name
            });
        let mut named = vec![("callee", attributes::symbol(context, name))];
        let effect = attributes::get(op, "has_side_effect")
            .filter(|&value| attributes::as_bool(value) == Some(true));
        named.extend(effect.map(|value| ("side_effect", value)));
        let mut results = structure::results(build::insert(
            op,
            "kernel.call",
            &saved.inputs,
            &saved.results,
            &named,
        ));
        if let Some(tuple) = saved.tuple {
            results =
                structure::results(build::insert(op, "stablehlo.tuple", &results, &[tuple], &[]));
        }
        constants
            .extend(saved.constants.iter().map(|&constant| (structure::id(constant), constant)));
        rewriter.replace(op, &results);
    }
    let unused = constants.into_values().filter(|&constant| {
        constant.region_count() == 0
            && !structure::results(constant).into_iter().any(structure::is_used)
    });
    unused.for_each(|constant| rewriter.erase(constant));
    Ok(())
}

/// A call in BrainPy's convention.
struct Saved<'c> {
    platform: Platform,
    path: &'c str,
    /// The ops that give its leading operands.
    constants: Vec<Op<'c>>,
    inputs: Vec<Val<'c>>,
    results: Vec<Type<'c>>,
    /// The op's one result type, if it returns the results as a tuple.
    tuple: Option<Type<'c>>,
}

impl<'c> Saved<'c> {
    /// Gives `None` for a call that is described by other than constants, which the runtime serves as it is.
    fn read(op: Op<'c>, target: &str) -> Result<Option<Self>, Error<'c>> {
        let fault = |fault: &str| Error::new(op, format!("@{target} {fault}"));
        let Some(platform) = brainpy::platform(target) else { return Ok(None) };
        let count = match platform {
            Platform::Cpu => brainpy::LEADING_OPERANDS,
            Platform::Cuda => 0,
        };
        let operands = structure::operands(op);
        let (leading, inputs) = operands
            .split_at_checked(count)
            .ok_or_else(|| fault("lacks the operands that describe it"))?;
        let constant = |&value: &Val<'c>| {
            structure::definition(value).filter(|&op| structure::name(op) == "stablehlo.constant")
        };
        let Some(constants) = leading.iter().map(constant).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let values: Vec<_> =
            constants.iter().filter_map(|&constant| attributes::get(constant, "value")).collect();
        let path = match platform {
            Platform::Cpu => values
                .last()
                .copied()
                .and_then(attributes::as_byte_tensor)
                .and_then(|path| str::from_utf8(path.strip_suffix(b"\0")?).ok()),
            Platform::Cuda => attributes::get(op, "backend_config")
                .and_then(attributes::as_str)
                .and_then(brainpy::gpu_path),
        };
        let path = path
            .filter(|path| !path.is_empty() && !path.contains('\0'))
            .ok_or_else(|| fault("has no path to its module"))?;

        let mut results: Vec<_> = op.results().map(|result| result.r#type()).collect();
        let tuple = results
            .first()
            .copied()
            .filter(|&first| results.len() == 1 && types::tuple_members(first).is_some());
        results = tuple.and_then(types::tuple_members).unwrap_or(results);
        let tensors = |types: &[Type<'c>]| {
            let tensors: Result<Vec<_>, _> =
                types.iter().map(|&r#type| types::static_tensor(r#type)).collect();
            tensors.map_err(|why| fault(&format!("has a buffer that {why}")))
        };
        let (ins, outs) = (tensors(&structure::types(inputs))?, tensors(&results)?);
        let call = brainpy::Call::new(path, &ins, &outs)
            .map_err(|what| fault(&format!("cannot take {what}")))?;
        let expected = leading_constants(op.context(), &call);
        if let Some(at) =
            values.iter().zip(expected).position(|(&value, expected)| value != expected)
        {
            return Err(fault(&format!(
                "has {} as operand {at}, but its buffers call for {}",
                values[at], expected[at]
            )));
        }
        for (side, skipped, types) in
            [("operand_layouts", count, &ins), ("result_layouts", 0, &outs)]
        {
            let layouts =
                attributes::get(op, side).and_then(attributes::as_list).unwrap_or_default();
            let mut pairs = layouts.into_iter().skip(skipped).zip(types);
            if pairs
                .any(|(layout, r#type)| attributes::as_numbers(layout) != Some(r#type.row_major()))
            {
                return Err(fault("must have row-major layouts"));
            }
        }
        Ok(Some(Self { platform, path, constants, inputs: inputs.into(), results, tuple }))
    }
}
