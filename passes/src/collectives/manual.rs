//! Makes a `main` that is one `shard_map` take and return one device's shards.

use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, Type, ValueLike};

use super::mesh::{self, Layout, Mesh};
use crate::calls::{callee, symbol_name};
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;

pub const MANUAL: &str = "sdy.manual_computation";
pub const SHARDINGS: [&str; 2] = ["sdy.sharding", "mhlo.sharding"];
const AUTOMATIC: &str = "this pass takes only a program that is one fully manual shard_map, \
    and `hlolink run` has XLA partition any other";

/// The outermost function around a `shard_map`, which now takes and returns shards.
pub struct Inlined<'c> {
    pub function: Op<'c>,
    pub mesh: Mesh,
    /// Those of its arguments, and of its results.
    pub layouts: [Vec<Layout>; 2],
}

/// Gives nothing if the module has no `shard_map`.
pub fn inline<'c>(
    module: Op<'c>,
    symbols: &Symbols<'c>,
    rewriter: &Rewriter,
) -> Result<Option<Inlined<'c>>, Error<'c>> {
    let found = structure::find_all(module, &[MANUAL]);
    let is_whole =
        attributes::get(module, "mhlo.num_partitions").and_then(attributes::as_number) == Some(1);
    let manual = match found[..] {
        [] if is_whole => {
            drop_constraints(module, rewriter);
            return Ok(None);
        }
        [] => return check_unsharded(module).map(|()| None),
        [manual] => manual,
        [_, second, ..] => {
            return Err(Error::new(second, format!("is a second shard_map; {AUTOMATIC}")));
        }
    };
    let mesh = check_fully_manual(manual, symbols)?;
    // Where all is manual these say nothing.
    drop_constraints(manual, rewriter);
    let body = structure::blocks(manual).next().ok_or_else(|| Error::new(manual, "has no body"))?;
    let (arguments, mut inner) = (structure::arguments(body), Vec::from_iter(structure::ops(body)));
    let returned = inner.pop().map(structure::operands).unwrap_or_default();
    if (arguments.len(), returned.len()) != (manual.operand_count(), manual.result_count()) {
        return Err(Error::new(
            manual,
            "must have an argument for each operand, and return each result",
        ));
    }

    // Each `jit` around it is a function that only calls the next.
    let calls = structure::find_all(module, &["func.call"]);
    let (mut core, mut signature) =
        (manual, [structure::types(&arguments), structure::types(&returned)]);
    let mut layouts = ["in_shardings", "out_shardings"].map(|name| {
        attributes::get(manual, name).map(|value| mesh.layouts(value)).unwrap_or_default()
    });
    let mut function = module;
    for _ in 0..=calls.len() {
        layouts = check_layouts(core, &layouts, &mesh, symbols, rewriter)?;
        function = shrink(core, &signature)?;
        let mut callers = calls.iter().filter(|&&call| callee(call) == symbol_name(function));
        match (callers.next(), callers.next()) {
            (None, _) => break,
            (Some(&caller), None) => (core, signature) = (caller, structure::signature(function)),
            (_, Some(&second)) => {
                return Err(Error::new(second, format!("runs a shard_map again; {AUTOMATIC}")));
            }
        }
    }

    // Those that are left are in functions that the body calls.
    drop_constraints(module, rewriter);
    arguments
        .into_iter()
        .zip(structure::operands(manual))
        .for_each(|(argument, operand)| structure::replace_uses(argument, operand));
    inner.into_iter().for_each(|op| structure::move_before(op, manual));
    let returned = structure::ops(body).next().map(structure::operands).unwrap_or_default();
    rewriter.replace(manual, &returned);
    Ok(Some(Inlined { function, mesh, layouts }))
}

/// Removes what would have XLA partition the program again.
pub fn forget_devices<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let context = module.context();
    for op in structure::descendants(module) {
        forget_shardings(op);
        match structure::name(op) {
            "sdy.mesh" if op.result_count() + op.region_count() == 0 => rewriter.erase(op),
            name if name.starts_with("sdy.") => {
                return Err(Error::new(op, format!("shards automatically; {AUTOMATIC}")));
            }
            _ => {}
        }
    }
    for name in ["mhlo.num_replicas", "mhlo.num_partitions"]
        .into_iter()
        .filter(|name| attributes::get(module, name).is_some())
    {
        attributes::set(module, name, attributes::int(context, 32, 1));
    }
    Ok(())
}

/// Removes the shardings of an op, and those of its arguments and results if it is a function.
pub fn forget_shardings(op: Op<'_>) {
    let context = op.context();
    SHARDINGS.into_iter().for_each(|name| attributes::remove(op, name));
    for side in ["arg_attrs", "res_attrs"] {
        let Some(list) = attributes::get(op, side).and_then(attributes::as_list) else {
            continue;
        };
        let keep = |entries| {
            let mut entries = attributes::as_dictionary(entries).unwrap_or_default();
            entries.retain(|(name, _)| !SHARDINGS.contains(name));
            attributes::dictionary(context, &entries)
        };
        attributes::set(
            op,
            side,
            attributes::list(context, &Vec::from_iter(list.into_iter().map(keep))),
        );
    }
}

/// With no `shard_map`, a sharding on several partitions leaves the collectives to XLA's partitioner.
fn check_unsharded(module: Op<'_>) -> Result<(), Error<'_>> {
    let mut first = None;
    structure::walk(module, &mut |op| {
        let described = ["arg_attrs", "res_attrs"]
            .into_iter()
            .filter_map(|side| attributes::as_list(attributes::get(op, side)?));
        let described: Vec<_> = described.flatten().collect();
        let has = |name| {
            attributes::get(op, name).is_some()
                || described.iter().any(|&entries| attributes::entry(entries, name).is_some())
        };
        first = first.or(SHARDINGS.into_iter().any(has).then_some(op));
    });
    match first {
        Some(op) => {
            Err(Error::new(op, format!("is sharded automatically, or without Shardy; {AUTOMATIC}")))
        }
        None => Ok(()),
    }
}

fn check_fully_manual<'c>(manual: Op<'c>, symbols: &Symbols<'c>) -> Result<Mesh, Error<'c>> {
    let shardings = ["in_shardings", "out_shardings"]
        .into_iter()
        .filter_map(|name| attributes::get(manual, name));
    let mesh = shardings
        .filter_map(|value| Mesh::in_attribute(manual, value, symbols))
        .max_by_key(|mesh| mesh.axes.len());
    let mesh = mesh.ok_or_else(|| Error::new(manual, "names no mesh that the module has"))?;
    let names = attributes::get(manual, "manual_axes").map(mesh::names).unwrap_or_default();
    match mesh.axes.iter().find(|(name, size)| *size > 1 && !names.contains(name)) {
        Some((name, _)) => Err(Error::new(
            manual,
            format!("leaves the axis '{name}' to automatic sharding; {AUTOMATIC}"),
        )),
        None => Ok(mesh),
    }
}

/// Removes the sharding constraints within an op, and gives what they asked of which value.
fn drop_constraints<'c>(within: Op<'c>, rewriter: &Rewriter) -> Vec<(Val<'c>, Attribute<'c>)> {
    let remove = |op: Op<'c>| {
        let (&[value], 1, 0) = (&structure::operands(op)[..], op.result_count(), op.region_count())
        else {
            return None;
        };
        let sharding = attributes::get(op, "sharding");
        rewriter.replace(op, &[value]);
        Some((value, sharding?))
    };
    structure::find_all(within, &["sdy.sharding_constraint"])
        .into_iter()
        .filter_map(remove)
        .collect()
}

/// Checks that the function around an op asks for no layout but those of the op's operands and results,
/// which XLA would make with collectives of its own. Gives those of the function's arguments and results.
fn check_layouts<'c>(
    core: Op<'c>,
    [inputs, outputs]: &[Vec<Layout>; 2],
    mesh: &Mesh,
    symbols: &Symbols<'c>,
    rewriter: &Rewriter,
) -> Result<[Vec<Layout>; 2], Error<'c>> {
    let (Some(function), Some(block)) = (core.parent_operation(), core.block()) else {
        return Ok(Default::default());
    };
    let mut asked = drop_constraints(function, rewriter);
    let sides = [
        structure::arguments(block),
        structure::ops(block).last().map(structure::operands).unwrap_or_default(),
    ];
    for (values, side) in sides.iter().zip(["arg_attrs", "res_attrs"]) {
        let described =
            attributes::get(function, side).and_then(attributes::as_list).unwrap_or_default();
        asked.extend(values.iter().zip(described).filter_map(|(&value, entries)| {
            Some((value, attributes::entry(entries, SHARDINGS[0])?))
        }));
    }
    let made: Vec<_> = structure::operands(core)
        .into_iter()
        .zip(inputs)
        .chain(structure::results(core).into_iter().zip(outputs))
        .collect();
    // What the op does not touch stays whole.
    let actual = |value: Val<'c>| {
        made.iter().find(|known| known.0 == value).map_or(Some(Vec::new()), |known| known.1.clone())
    };
    // Axes of one name can hold other devices in another mesh.
    let is_split_on_other_mesh = |&(_, sharding): &(Val<'c>, Attribute<'c>)| {
        Mesh::in_attribute(core, sharding, symbols).is_some_and(|own| {
            own != *mesh && own.layouts(sharding).into_iter().flatten().any(|axes| !axes.is_empty())
        })
    };
    let has_other_mesh = asked.iter().any(is_split_on_other_mesh);
    let asked =
        asked.into_iter().map(|(value, sharding)| (value, mesh.layouts(sharding).pop().flatten()));
    let mut all = asked.chain(made.iter().map(|&(value, layout)| (value, layout.clone())));
    let differs = |(value, wanted): (Val<'c>, Layout)| {
        wanted.zip(actual(value)).is_some_and(|(wanted, actual)| wanted != actual)
    };
    if has_other_mesh || all.any(differs) {
        let mend = "shard the arguments and the results as its specs do";
        return Err(Error::new(
            core,
            format!("has a value that would be resharded automatically; {mend}"),
        ));
    }
    Ok(sides.map(|values| values.into_iter().map(actual).collect()))
}

/// Gives an op's operands and results these types, and so the function around it, which it gives.
fn shrink<'c>(core: Op<'c>, [inputs, outputs]: &[Vec<Type<'c>>; 2]) -> Result<Op<'c>, Error<'c>> {
    let function = core.parent_operation().filter(|&parent| structure::name(parent) == "func.func");
    let (function, block) = function
        .zip(core.block())
        .ok_or_else(|| Error::new(core, format!("is within control flow; {AUTOMATIC}")))?;
    let is_neutral =
        |op: &Op<'c>| ["stablehlo.constant", "func.return"].contains(&structure::name(*op));
    if let Some(other) = structure::blocks(function)
        .flat_map(structure::ops)
        .find(|op| structure::id(*op) != structure::id(core) && !is_neutral(op))
    {
        return Err(Error::new(
            other,
            format!("is outside the shard_map, so it is sharded automatically; {AUTOMATIC}"),
        ));
    }
    let operands = structure::operands(core);
    let is_argument = |value: &Val<'c>| structure::definition(*value).is_none();
    operands
        .iter()
        .zip(inputs)
        .filter(|(value, _)| is_argument(value))
        .for_each(|(value, &local)| value.set_type(local));
    if let Some(index) =
        operands.iter().zip(inputs).position(|(value, &local)| value.r#type() != local)
    {
        return Err(Error::new(
            core,
            format!(
                "splits operand {index}, which is a constant or is also split another way; pass it as an argument of its own"
            ),
        ));
    }
    structure::results(core).iter().zip(outputs).for_each(|(value, &local)| value.set_type(local));
    let returned = structure::ops(block).last().map(structure::operands).unwrap_or_default();
    let signature = types::function(
        core.context(),
        &structure::types(&structure::arguments(block)),
        &structure::types(&returned),
    );
    attributes::set(function, "function_type", TypeAttribute::new(signature).into());
    Ok(function)
}
