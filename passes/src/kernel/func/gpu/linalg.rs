//! Turns each `linalg.generic` that folds many terms into few results into a tree of parallel loops.

use hlolink_dialect::ir::affine::{self, Linear};
use hlolink_dialect::ir::{Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, ValueLike};

use super::code;
use super::combiner::Combiner;
use super::threads::ENOUGH_THREADS;
use super::tree::{self, Tree};
use crate::build;
use crate::kernel::func::unit::{MAIN, Unit, parameters};
use crate::kernel::func::{cost, memory};

/// One thread folds fewer in the time that a further launch would take.
const FEWEST_TERMS: u64 = 256;
/// With more, a thread for each result keeps a GPU busy.
const MOST_RESULTS: u64 = ENOUGH_THREADS / 16;

pub fn split_all(unit: &Unit<'_>) {
    let is_loop = |op| ["linalg.generic", "scf.parallel"].contains(&structure::name(op));
    for op in structure::find_outermost(unit.function(MAIN), &is_loop) {
        let Some(nest) = Nest::read(op) else { continue };
        if nest.is_long() {
            match nest.combiner(unit) {
                Ok(combiner) => {
                    nest.split(unit, &combiner);
                    continue;
                }
                Err(obstacle) => {
                    unit.remark(op, format!("has one thread for each result: {obstacle}"))
                }
            }
        }
        if nest.check_memory().is_ok() {
            nest.put_parallel_loops_first(unit);
        }
    }
}

/// Whether at least so many of the op's trips can be shared among threads, as far as its types tell.
pub fn has_threads<'c>(unit: &Unit<'c>, op: Op<'c>, least: u64) -> bool {
    let Some(nest) = Nest::read(op) else { return false };
    let has = |loops: &[usize]| nest.trips(loops).is_some_and(|trips| trips >= least);
    has(&nest.kept) || has(&nest.reduced) && nest.combiner(unit).is_ok()
}

struct Nest<'c> {
    op: Op<'c>,
    /// The first operands.
    inputs: usize,
    /// Each operand's indices.
    maps: Vec<Vec<Linear>>,
    sizes: Vec<Size<'c>>,
    /// The numbers of the parallel loops, and of the others.
    kept: Vec<usize>,
    reduced: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Size<'c> {
    Static(u64),
    /// That of a memref's dimension.
    Of(Val<'c>, usize),
}

impl<'c> Nest<'c> {
    fn read(op: Op<'c>) -> Option<Self> {
        let list = |name| attributes::get(op, name).and_then(attributes::as_list);
        let kinds = list("iterator_types")?;
        let maps = list("indexing_maps")?.into_iter().map(affine::as_linear_map);
        let maps = maps.collect::<Option<Vec<_>>>()?;
        let mut sizes = vec![None; kinds.len()];
        for (operand, map) in structure::operands(op).into_iter().zip(&maps) {
            let dims =
                types::memref_shape(operand.r#type()).map(|(dims, _)| dims).unwrap_or_default();
            for (dim, (size, index)) in dims.into_iter().zip(map).enumerate() {
                let Some(at) = plain_loop(index) else { continue };
                sizes[at] = match u64::try_from(size) {
                    Ok(size) => Some(Size::Static(size)),
                    Err(_) => sizes[at].or(Some(Size::Of(operand, dim))),
                };
            }
        }
        let (reduced, kept) =
            (0..kinds.len()).partition(|&at| kinds[at].to_string().contains("reduction"));
        let outputs = structure::blocks(op).flat_map(structure::ops).last()?.operand_count();
        let sizes = sizes.into_iter().collect::<Option<_>>()?;
        Some(Self { op, inputs: op.operand_count() - outputs, maps, sizes, kept, reduced })
    }

    fn trips(&self, loops: &[usize]) -> Option<u64> {
        loops.iter().try_fold(1u64, |all, &at| match self.sizes[at] {
            Size::Static(size) => Some(all.saturating_mul(size)),
            Size::Of(..) => None,
        })
    }

    fn is_long(&self) -> bool {
        self.trips(&self.kept).is_some_and(|results| (1..=MOST_RESULTS).contains(&results))
            && self.trips(&self.reduced).is_none_or(|terms| terms >= FEWEST_TERMS)
    }

    /// The error says why threads cannot share the reduction.
    fn combiner(&self, unit: &Unit<'c>) -> Result<Combiner<'c>, &'static str> {
        self.check_memory()?;
        Combiner::read(unit, self.op, self.inputs)
    }

    /// Checks that each result has a place of its own, and that no term depends on what the op writes.
    fn check_memory(&self) -> Result<(), &'static str> {
        for map in &self.maps[self.inputs..] {
            let mut loops: Vec<_> = map.iter().map(plain_loop).collect();
            loops.sort();
            if !loops.into_iter().eq(self.kept.iter().copied().map(Some)) {
                return Err("an output is not indexed by just its parallel loops");
            }
        }
        let mut read = structure::operands(self.op);
        let outputs = read.split_off(self.inputs);
        for op in structure::descendants(self.op) {
            match structure::name(op) {
                "memref.load" => read.push(structure::operands(op)[0]),
                "linalg.index" | "linalg.yield" | "scf.if" | "scf.yield" | "cf.assert" => {}
                _ if code::is_pure(op) => {}
                _ => return Err("its body has a loop, or may write to memory"),
            }
        }
        let is_output = |&one: &Val<'c>| {
            outputs.iter().any(|&output| memory::root(output) == memory::root(one))
        };
        if read.iter().any(is_output) { Err("it reads a buffer that it writes") } else { Ok(()) }
    }

    /// Otherwise all threads would wait for one another after each term. Each result's terms keep their order.
    fn put_parallel_loops_first(&self, unit: &Unit<'c>) {
        let order = [&self.kept[..], &self.reduced].concat();
        if order.is_sorted() {
            return;
        }
        let list =
            |name| attributes::get(self.op, name).and_then(attributes::as_list).unwrap_or_default();
        // A map's text names its dimensions by their old places.
        let dims = order.iter().map(|at| format!("d{at}")).collect::<Vec<_>>().join(", ");
        let reorder = |map: &Attribute<'c>| {
            let text = map.to_string();
            let (_, indices) = text.split_once("->").expect("it is an affine map");
            unit.attribute(&format!("affine_map<({dims}) ->{indices}"))
        };
        let (context, kinds) = (self.op.context(), list("iterator_types"));
        let maps: Vec<_> = list("indexing_maps").iter().map(reorder).collect();
        let kinds: Vec<_> = order.iter().map(|&at| kinds[at]).collect();
        attributes::set(self.op, "indexing_maps", attributes::list(context, &maps));
        attributes::set(self.op, "iterator_types", attributes::list(context, &kinds));
        for index in structure::find_all(self.op, &["linalg.index"]) {
            let place = order.iter().position(|&at| at == loop_of(index)).expect("the op is valid");
            attributes::set(index, "dim", attributes::int(context, 64, place as i64));
        }
    }

    fn split(&self, unit: &Unit<'c>, combiner: &Combiner<'c>) {
        let (op, operands) = (self.op, structure::operands(self.op));
        let sizes: Vec<_> = self.sizes.iter().map(|size| size.value(unit, op)).collect();
        let count = match self.trips(&self.reduced) {
            Some(count) => unit.index(op, count.min(i64::MAX as u64) as i64),
            None => self.reduced.iter().fold(unit.index(op, 1), |all, &at| {
                unit.apply(op, "arith.muli", &[all, sizes[at]])
            }),
        };
        // Sets the indices of some loops, from the number of their trip.
        let unravel = |anchor, trip: &mut [Val<'c>], loops: &[usize], mut number| {
            let Some((&outermost, inner)) = loops.split_first() else { return };
            for &at in inner.iter().rev() {
                trip[at] = unit.apply(anchor, "arith.remui", &[number, sizes[at]]);
                number = unit.apply(anchor, "arith.divui", &[number, sizes[at]]);
            }
            trip[outermost] = number;
        };
        let place = |anchor, operand: usize, trip: &[Val<'c>]| -> Vec<_> {
            self.maps[operand].iter().map(|index| evaluate(unit, anchor, index, trip)).collect()
        };

        // From here on the body takes a trip's indices too, and gives its terms.
        let body = structure::blocks(op).next().expect("the op is valid");
        let end = structure::ops(body).last().expect("the op is valid");
        let (term_cost, olds) = (cost::of(op), parameters(op).split_off(self.inputs));
        structure::set_operands(end, &combiner.terms);
        let indices = code::add_arguments(end, &sizes);
        for index in structure::find_all(op, &["linalg.index"]) {
            unit.rewriter.replace(index, &[indices[loop_of(index)]]);
        }
        let term = |anchor, row, term| {
            let mut trip = vec![row; sizes.len()];
            unravel(anchor, &mut trip, &self.kept, row);
            unravel(anchor, &mut trip, &self.reduced, term);
            let input = |at: usize| match memory::is_memref(operands[at]) {
                true => code::load(anchor, operands[at], &place(anchor, at, &trip)),
                false => operands[at],
            };
            let mut arguments: Vec<_> = (0..self.inputs).map(input).collect();
            arguments.extend(olds.iter().map(|old| code::poison(unit, anchor, old.r#type())));
            arguments.extend(trip);
            combiner.note_nans(
                unit,
                anchor,
                build::inline_copy(anchor, body, &arguments, &unit.rewriter),
            )
        };

        let rows = self.trips(&self.kept).expect("it has few results");
        let combine = |anchor, earlier: &[Val<'c>], later: &[Val<'c>]| {
            combiner.join(unit, anchor, earlier, later)
        };
        let tree = Tree {
            unit,
            rows,
            rows_are_neighbours: self.results_read_neighbours(),
            types: combiner.types(unit),
            combine: &combine,
            is_commutative: combiner.is_commutative,
        };
        let last = tree.build(op, count, term_cost, &term);

        let (end, row) = code::parallel(unit, op, &[unit.index(op, rows as i64)]);
        let [zero, one] = [0, 1].map(|number| unit.index(end, number));
        let mut own = vec![zero; sizes.len()];
        unravel(end, &mut own, &self.kept, row[0]);
        let places: Vec<_> =
            (self.inputs..operands.len()).map(|at| (operands[at], place(end, at, &own))).collect();
        let initial =
            places.iter().map(|(output, place)| code::load(end, *output, place)).collect();
        let initial = combiner.note_nans(unit, end, initial);
        let mut totals = tree.total(end, &last, row[0], &initial);
        if let Some(&has_nan) = totals.get(places.len()) {
            let is_right = unit.apply(end, "arith.xori", &[has_nan, unit.constant(end, "true")]);
            totals = code::unless(end, is_right, &totals, |end| {
                code::repeat(end, [zero, count, one], &initial, |end, index, so_far| {
                    combine(end, so_far, &term(end, row[0], index))
                })
            });
            unit.remark(
                op,
                "one thread redoes a result that meets a NaN, since the order then matters",
            );
        }
        for (total, (output, place)) in totals.into_iter().zip(&places) {
            code::store(end, total, *output, place);
        }
        unit.remark(op, tree::SHARED);
        unit.rewriter.erase(op);
    }

    /// Whether the last index of the input with the most dimensions follows a parallel loop.
    fn results_read_neighbours(&self) -> bool {
        let largest = self.maps[..self.inputs].iter().rev().max_by_key(|map| map.len());
        let last = largest.and_then(|map| map.last());
        last.is_some_and(|index| self.kept.iter().any(|&at| index.factors[at] != 0))
    }
}

impl<'c> Size<'c> {
    fn value(self, unit: &Unit<'c>, anchor: Op<'c>) -> Val<'c> {
        match self {
            Self::Static(size) => unit.index(anchor, size as i64),
            Self::Of(memref, dim) => {
                let dim = unit.index(anchor, dim as i64);
                build::value(anchor, "memref.dim", &[memref, dim], dim.r#type(), &[])
            }
        }
    }
}

/// The loop that a `linalg.index` asks about.
fn loop_of(index: Op<'_>) -> usize {
    attributes::get(index, "dim").and_then(attributes::as_number).unwrap_or(0) as usize
}

/// The loop whose index this is, with nothing added.
fn plain_loop(index: &Linear) -> Option<usize> {
    let at = index.factors.iter().position(|&factor| factor == 1)?;
    let is_alone = index.factors.iter().filter(|&&factor| factor != 0).count() == 1;
    (is_alone && index.constant == 0).then_some(at)
}

fn evaluate<'c>(unit: &Unit<'c>, anchor: Op<'c>, index: &Linear, trip: &[Val<'c>]) -> Val<'c> {
    let mut sum = unit.index(anchor, index.constant);
    for (&factor, &value) in index.factors.iter().zip(trip).filter(|pair| *pair.0 != 0) {
        let product = unit.apply(anchor, "arith.muli", &[value, unit.index(anchor, factor)]);
        sum = unit.apply(anchor, "arith.addi", &[sum, product]);
    }
    sum
}
