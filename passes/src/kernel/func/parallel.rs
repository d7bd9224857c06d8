//! Moves each outer parallel loop that may be long into a function that threads can share.

#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet};

use hlolink_contract::DType;
use hlolink_dialect::ir::{Id, Op, Val, attributes, structure, types};
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Operation, TypeLike, ValueLike};

use super::flatten::flatten;
use super::trips::{narrow, trip_count};
use super::unit::{MAIN, Outcome, Unit, parameters};
use super::{cost, memory, reductions, streaming};

/// A loop that is now the function `name(call, begin, end, captures...)`. Where it was, `MAIN` calls
/// `name.launch(call, trips, captures...)`, which is yet to be defined.
pub struct Outlined {
    pub name: String,
    /// A launch of fewer trips is too short to ask the runtime about.
    pub fewest_trips: u64,
    /// The first captures, which the loop only adds to, with atomics. Each thread can have its own.
    pub sums: Vec<Sum>,
    /// Whether no two of its memrefs can be the same memory, unless both are only read.
    pub are_apart: bool,
    /// Whether its stores should bypass the cache.
    pub streams: bool,
}

pub struct Sum {
    pub dtype: DType,
    pub dims: Vec<i64>,
}

/// A loop that costs less takes a few microseconds, and stays where it is.
pub const LEAST_COST: u64 = 20_000;
/// With fewer trips along the first dimension, some threads would have none.
const FEWEST_TRIPS: u64 = 256;

pub const SHARED: &str = "shared among threads, whenever it takes long enough";

pub fn outline<'c>(unit: &Unit<'c>) -> Outcome<'c, Vec<Outlined>> {
    let main = unit.function(MAIN);
    let is_parallel = |op: Op<'c>| structure::name(op) == "scf.parallel";
    for op in structure::find_outermost(main, &|op| cost::LOOPS.contains(&structure::name(op))) {
        if !is_parallel(op) {
            unit.remark(op, "runs on one thread: it is not a parallel loop");
        }
    }
    let mut outlined = Vec::new();
    for op in structure::find_outermost(main, &is_parallel) {
        if cost::of(op).is_some_and(|cost| cost < LEAST_COST) {
            unit.remark(op, "runs on one thread: it takes only microseconds");
            continue;
        }
        let shared = if op.result_count() == 0 {
            Some(spread(unit, op))
        } else {
            reductions::split(unit, op)?.map(|[shared, _]| shared)
        };
        match shared {
            Some(op) => {
                unit.remark(op, SHARED);
                outlined.push(outline_one(unit, op, format!("hlolink.loop{}", outlined.len()))?);
            }
            None => unit.remark(op, "runs on one thread: its scf.reduce is not one plain arith op"),
        }
    }
    Ok(outlined)
}

/// Lets threads share all of a loop's dimensions, if the first is short and each trip has a loop of its own.
fn spread<'c>(unit: &Unit<'c>, op: Op<'c>) -> Op<'c> {
    let ranges = cost::ranges(op);
    let is_short = cost::trips(ranges[0]).is_some_and(|trips| trips < FEWEST_TRIPS);
    let has_loops = !structure::find_all(op, &cost::LOOPS).is_empty();
    if ranges.len() > 1 && is_short && has_loops { flatten(unit, op) } else { op }
}

fn outline_one<'c>(unit: &Unit<'c>, op: Op<'c>, name: String) -> Outcome<'c, Outlined> {
    let fewest_trips = cost::of_outer_trip(op).map_or(0, |cost| LEAST_COST / cost.max(1)).max(2);
    let (main, place) = (unit.function(MAIN), op.next_in_block().expect("a terminator follows"));
    let streams = streaming::prepare(op, &parameters(main));
    // Such a loop along one dimension is shared in whole cache lines, so that each piece is aligned.
    let width = if streams && parameters(op).len() == 1 { 64 } else { 1 };
    let [all, width] =
        [trip_count(unit, op, cost::ranges(op)[0]), unit.constant(op, &format!("{width} : index"))];
    let trips = unit.apply(op, "arith.ceildivui", &[all, width]);
    unit.absorb(&unit.sibling(&format!(
        "func.func @{name}(%call: !llvm.ptr, %begin: index, %end: index) -> i32 {{
           %fine = arith.constant 0 : i32
           return %fine : i32
         }}"
    ))?);
    let function = unit.function(&name);
    let entry = structure::blocks(function).next().expect("it was made with a body");
    structure::move_before(op, entry.terminator().expect("it was made with a return"));
    let [begin, end] =
        [1, 2].map(|index| unit.apply(op, "arith.muli", &[parameters(function)[index], width]));
    narrow(unit, op, [begin, unit.apply(op, "arith.minui", &[end, all])]);

    let mut captures = captures(function);
    let is_buffer = |&memref: &Val<'c>| memory::is_buffer(main, memref);
    let are_apart = captures.iter().filter(|&&value| memory::is_memref(value)).all(is_buffer);
    let sums = sums(function, &captures).filter(|_| are_apart).unwrap_or_default();
    captures.retain(|value| sums.iter().all(|sum| sum.0 != *value));
    captures.splice(..0, sums.iter().map(|sum| sum.0));

    let argument = |&value: &Val<'c>| {
        (structure::value_id(value), entry.add_argument(value.r#type(), op.location()))
    };
    replace_within(function, &captures.iter().map(argument).collect());
    let (context, status) = (op.context(), unit.r#type("i32"));
    let signature =
        |values: &[Val<'c>]| types::function(context, &structure::types(values), &[status]);
    attributes::set(
        function,
        "function_type",
        TypeAttribute::new(signature(&parameters(function))).into(),
    );

    let (launch, arguments) =
        (format!("{name}.launch"), [&[parameters(main)[0], trips], &captures[..]].concat());
    unit.absorb(&unit.sibling(&format!("func.func private @{launch}{}", signature(&arguments)))?);
    // The piece that failed has given the message.
    unit.assert_zero(place, unit.call(place, &launch, &arguments, status), true, "");
    Ok(Outlined {
        name,
        fewest_trips,
        are_apart,
        streams,
        sums: sums.into_iter().map(|sum| sum.1).collect(),
    })
}

/// The values that a function uses but does not have. It first gets its own copies of constants and
/// views, so that LLVM knows their values and what they point to.
fn captures(function: Op<'_>) -> Vec<Val<'_>> {
    loop {
        let mut seen: HashSet<_> =
            parameters(function).into_iter().map(structure::value_id).collect();
        let mut used = Vec::new();
        structure::walk(function, &mut |op| {
            let defined =
                structure::blocks(op).flat_map(structure::arguments).chain(structure::results(op));
            seen.extend(defined.map(structure::value_id));
            used.extend(structure::operands(op));
        });
        used.retain(|&value| seen.insert(structure::value_id(value)));
        let is_cheap = |name| {
            memory::VIEWS.contains(&name) || ["arith.constant", "memref.get_global"].contains(&name)
        };
        let copy = |&value| {
            let maker =
                structure::definition(value).filter(|&maker| is_cheap(structure::name(maker)))?;
            let first = structure::blocks(function).flat_map(structure::ops).next()?;
            Some((
                structure::value_id(value),
                structure::results(structure::insert_before(first, Operation::clone(&maker)))[0],
            ))
        };
        // One at a time, so that each copy lands in front of those that use it.
        match used.iter().find_map(copy) {
            Some(copy) => replace_within(function, &HashMap::from([copy])),
            None => return used,
        }
    }
}

fn replace_within<'c>(function: Op<'c>, new: &HashMap<Id, Val<'c>>) {
    structure::walk(function, &mut |op| {
        let replace = |old| new.get(&structure::value_id(old)).copied().unwrap_or(old);
        structure::set_operands(
            op,
            &structure::operands(op).into_iter().map(replace).collect::<Vec<_>>(),
        );
    });
}

/// The captures that the function's atomics go to, if all of those only add, and nothing else there
/// looks at what they add to.
fn sums<'c>(function: Op<'c>, captures: &[Val<'c>]) -> Option<Vec<(Val<'c>, Sum)>> {
    // The codes of `addf` and `addi`.
    let only_adds = |op: Op<'c>| {
        structure::name(op) == "memref.atomic_rmw"
            && matches!(attributes::get(op, "kind").and_then(attributes::as_number), Some(0 | 1))
            && !structure::is_used(structure::results(op)[0])
    };
    let mut sums: Vec<(Val<'c>, Sum)> = Vec::new();
    for atomic in structure::find_all(function, &memory::ATOMICS) {
        let view = memory::accessed(atomic)?.0;
        let root = memory::root(view);
        let ((dims, element), (_, added)) =
            (types::memref_shape(root.r#type())?, types::memref_shape(view.r#type())?);
        // A buffer of the call is dense in any layout. One that the kernel allocates need not be.
        let is_dense = structure::definition(root).is_none() || !memory::has_layout(root.r#type());
        let fits = captures.contains(&root)
            && is_dense
            && element == added
            && dims.iter().all(|&dim| dim >= 0);
        (fits && memory::users(function, root).into_iter().all(only_adds)).then_some(())?;
        if sums.iter().all(|sum| sum.0 != root) {
            let dtype = if element.is_index() {
                DType::I64
            } else {
                types::dtype(element).filter(|&dtype| dtype != DType::I1)?
            };
            sums.push((root, Sum { dtype, dims }));
        }
    }
    Some(sums)
}
