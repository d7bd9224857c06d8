//! Turns `scf` loops that reduce into a `linalg.generic`, so that they are tiled too.

use std::collections::{HashMap, HashSet};

use hlolink_dialect::ir::{Id, Op, Val, attributes, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{Operation, TypeLike, ValueLike};

use super::COUNTED_LOOPS;
use super::body::{Body, is_pure};
use super::nest::Nest;
use super::schedule::{Machine, Schedule};
use super::space::{Access, Index, Loop, Offset, Space};
use crate::build;
use crate::kernel::func::unit::{MAIN, Unit, parameters};
use crate::kernel::func::{cost, memory};

/// LLVM unrolls a shorter reduction, and then vectorises the loop around it.
const LEAST_TERMS: i64 = 8;
const MOST_LOOPS: usize = 8;
const NOT_RAISED: &str =
    "not tiled: its loops are no plain reduction with constant bounds, or tiles would not help";

/// Tells whether it raised any.
pub fn within<'c>(unit: &Unit<'c>, parent: Op<'c>, machine: Machine) -> bool {
    let mut has_raised = false;
    for op in structure::blocks(parent).flat_map(structure::ops).collect::<Vec<_>>() {
        if raise(unit, op, machine).is_some() || within(unit, op, machine) {
            has_raised = true;
        } else if structure::name(parent) == "func.func"
            && !structure::find_all(op, &["scf.for"]).is_empty()
        {
            unit.remark(op, NOT_RAISED);
        }
    }
    has_raised
}

fn raise<'c>(unit: &Unit<'c>, outer: Op<'c>, machine: Machine) -> Option<()> {
    let mut chain = Chain::new(unit, outer);
    let mut ops = chain.enter(Some(outer).filter(|outer| outer.result_count() == 0)?)?;
    while let Some((&inner, before)) =
        ops.split_last().filter(|(last, _)| last.region_count() > 0 && last.result_count() == 0)
    {
        chain.pass(before)?;
        ops = chain.enter(inner)?;
    }
    match ops.iter().position(|op| op.region_count() > 0) {
        None => chain.with_sums_in_memory(&ops, machine),
        Some(at) => chain.with_sums_in_values(&ops[..at], ops[at], &ops[at + 1..], machine),
    }
}

/// Loops that lie one within the other, from the outside in.
struct Chain<'a, 'c> {
    unit: &'a Unit<'c>,
    outer: Op<'c>,
    loops: Vec<Loop<'c>>,
    indices: Vec<Val<'c>>,
    /// The loads and the pure ops on the way to the innermost body, and in it.
    ops: Vec<Op<'c>>,
    /// The values so far that are linear in the loops' indices.
    linear: HashMap<Id, Index<'c>>,
    defined: HashSet<Id>,
}

impl<'a, 'c> Chain<'a, 'c> {
    fn new(unit: &'a Unit<'c>, outer: Op<'c>) -> Self {
        Self {
            unit,
            outer,
            loops: vec![],
            indices: vec![],
            ops: vec![],
            linear: HashMap::new(),
            defined: HashSet::new(),
        }
    }

    /// Adds a loop that has constant bounds and steps of 1. Gives its ops but the terminator.
    fn enter(&mut self, op: Op<'c>) -> Option<Vec<Op<'c>>> {
        let is_plain = COUNTED_LOOPS.contains(&structure::name(op))
            && attributes::get(op, "unsignedCmp").is_none();
        is_plain.then_some(())?;
        for (range, index) in cost::ranges(op).into_iter().zip(parameters(op)) {
            let fits = cost::constant(range[2]) == Some(1)
                && index.r#type().is_index()
                && self.loops.len() < MOST_LOOPS;
            let size = cost::trips(range).filter(|_| fits)?.try_into().ok()?;
            let first = Offset::fixed(cost::constant(range[0])?);
            let mut factors = vec![0; MOST_LOOPS];
            factors[self.loops.len()] = 1;
            self.linear.insert(structure::value_id(index), Index { start: first.clone(), factors });
            self.loops.push(Loop { size, is_reduction: false, first });
            self.indices.push(index);
        }
        self.defined.extend(parameters(op).into_iter().map(structure::value_id));
        let mut ops: Vec<_> = structure::blocks(op).flat_map(structure::ops).collect();
        ops.pop();
        Some(ops)
    }

    /// Adds ops, which must only compute or load.
    fn pass(&mut self, ops: &[Op<'c>]) -> Option<()> {
        for &op in ops {
            (is_pure(op) || structure::name(op) == "memref.load").then_some(())?;
            if let Some(index) = self.linear_result(op) {
                self.linear.insert(structure::value_id(structure::results(op)[0]), index);
            }
            self.defined.extend(structure::results(op).into_iter().map(structure::value_id));
            self.ops.push(op);
        }
        Some(())
    }

    /// The innermost body loads each sum, adds to it and stores it.
    fn with_sums_in_memory(mut self, ops: &[Op<'c>], machine: Machine) -> Option<()> {
        let (stores, others): (Vec<_>, Vec<_>) =
            ops.iter().partition(|&&op| structure::name(op) == "memref.store");
        self.pass(&others)?;
        let outputs: Vec<_> =
            stores.iter().map(|&store| self.access(store)).collect::<Option<_>>()?;
        for (dim, one) in self.loops.iter_mut().enumerate() {
            one.is_reduction = outputs.first()?.strides[dim] == 0;
        }
        let mut olds = Vec::new();
        for (output, (&store, access)) in stores.iter().zip(&outputs).enumerate() {
            let is_old = |load: &&Op<'c>| {
                structure::name(**load) == "memref.load"
                    && self.access(**load).as_ref() == Some(access)
            };
            let loads = ops.iter().take_while(|&&op| op != store).filter(is_old);
            olds.extend(loads.map(|&load| (structure::results(load)[0], output)));
        }
        let results = stores.iter().map(|&store| structure::operands(store)[0]).collect();
        let nest = self.nest(outputs, olds, results, machine)?;
        nest.emit(self.unit, self.outer);
        self.unit.rewriter.erase(self.outer);
        Some(())
    }

    /// An inner `scf.for` carries the sums. They get buffers, which one copy of the outer loops starts and
    /// another reads.
    fn with_sums_in_values(
        mut self,
        before: &[Op<'c>],
        sum: Op<'c>,
        after: &[Op<'c>],
        machine: Machine,
    ) -> Option<()> {
        let (unit, outer, outer_count) = (self.unit, self.outer, self.loops.len());
        self.pass(before)?;
        let (olds, results) = self.enter_sums(sum)?;
        self.loops[outer_count..].iter_mut().for_each(|one| one.is_reduction = true);
        self.check_rest(after, outer_count)?;

        let dims: String =
            self.loops[..outer_count].iter().map(|one| format!("{}x", one.size)).collect();
        let trips: Vec<_> = self.indices[..outer_count]
            .iter()
            .map(|index| Index {
                start: Offset::default(),
                ..self.linear[&structure::value_id(*index)].clone()
            })
            .collect();
        let buffer = |old: &Val<'c>| {
            hlolink_dialect::ir::types::dtype(old.r#type())?;
            let view = unit.allocate(
                outer,
                "memref.alloc",
                unit.r#type(&format!("memref<{dims}{}>", old.r#type())),
            );
            Access::of(outer, view, &trips, self.loops.len())
        };
        let outputs: Vec<_> = olds.iter().map(buffer).collect::<Option<_>>()?;
        let nest =
            self.nest(outputs.clone(), olds.into_iter().zip(0..).collect(), results, machine)?;

        let start = structure::insert_before(outer, Operation::clone(&outer));
        let place = structure::descendants(outer).iter().position(|&op| op == sum)?;
        let copy = structure::descendants(start)[place];
        for (&initial, output) in structure::operands(copy)[3..].iter().zip(&outputs) {
            build::insert(
                copy,
                "memref.store",
                &[&[initial, output.view], &self.trips_at(copy, outer_count)[..]].concat(),
                &[],
                &[],
            );
        }
        let mut rest: Vec<_> = std::iter::successors(Some(copy), |op| op.next_in_block()).collect();
        rest.pop();
        rest.into_iter().rev().for_each(|op| unit.rewriter.erase(op));

        nest.emit(unit, outer);
        let next = outer.next_in_block()?;
        let load = |output: &Access<'c>| {
            build::insert(next, "memref.dealloc", &[output.view], &[], &[]);
            build::value(
                sum,
                "memref.load",
                &[&[output.view], &self.trips_at(sum, outer_count)[..]].concat(),
                output.element(),
                &[],
            )
        };
        unit.rewriter.replace(sum, &outputs.iter().map(load).collect::<Vec<_>>());
        Some(())
    }

    /// Adds `scf.for` loops that hand their sums straight on. Gives those before and after an innermost trip.
    fn enter_sums(&mut self, mut sum: Op<'c>) -> Option<(Vec<Val<'c>>, Vec<Val<'c>>)> {
        loop {
            let ops = self.enter(
                Some(sum)
                    .filter(|&op| structure::name(op) == "scf.for" && op.result_count() > 0)?,
            )?;
            let olds = parameters(sum).split_off(1);
            let results =
                structure::operands(structure::blocks(sum).flat_map(structure::ops).last()?);
            let Some((&inner, before)) =
                ops.split_last().filter(|(last, _)| last.region_count() > 0)
            else {
                self.pass(&ops)?;
                return Some((olds, results));
            };
            (structure::results(inner) == results
                && structure::operands(inner).get(3..) == Some(&olds))
            .then_some(())?;
            self.pass(before)?;
            sum = inner;
        }
    }

    /// Checks that what follows the sums can wait until all of them are known: it stores nothing that another
    /// trip loads.
    fn check_rest(&mut self, after: &[Op<'c>], outer_count: usize) -> Option<()> {
        let loads: Vec<_> =
            self.ops.iter().copied().filter(|&op| structure::name(op) == "memref.load").collect();
        for &op in after {
            if structure::name(op) != "memref.store" {
                (is_pure(op) || structure::name(op) == "memref.load").then_some(())?;
                self.defined.extend(structure::results(op).into_iter().map(structure::value_id));
                continue;
            }
            let (stored, indices) = memory::accessed(op)?;
            let is_own_element =
                self.indices[..outer_count].iter().all(|index| indices.contains(index))
                    && indices.iter().all(|index| {
                        self.indices.contains(index) || cost::constant(*index).is_some()
                    });
            for &load in &loads {
                let (loaded, load_indices) = memory::accessed(load)?;
                let are_apart =
                    memory::root(loaded) != memory::root(stored) && self.is_known(loaded);
                let is_same = loaded == stored && load_indices == indices && is_own_element;
                (self.is_buffer(memory::root(stored)) && (are_apart || is_same)).then_some(())?;
            }
        }
        Some(())
    }

    /// Gives `None` unless it is worth tiling.
    fn nest(
        &self,
        outputs: Vec<Access<'c>>,
        olds: Vec<(Val<'c>, usize)>,
        results: Vec<Val<'c>>,
        machine: Machine,
    ) -> Option<Nest<'c>> {
        let mut needed: HashSet<_> =
            results.iter().map(|&result| structure::value_id(result)).collect();
        let (mut body, mut inputs) = (Body { olds, results, ..Body::default() }, Vec::new());
        for &op in self.ops.iter().rev() {
            let own = structure::results(op);
            let is_old = body.olds.iter().any(|old| own.contains(&old.0));
            if is_old || !own.iter().any(|&result| needed.contains(&structure::value_id(result))) {
                continue;
            }
            own.iter().for_each(|&result| _ = needed.remove(&structure::value_id(result)));
            if is_pure(op) {
                needed.extend(structure::operands(op).into_iter().map(structure::value_id));
                body.ops.insert(0, op);
            } else {
                inputs.push(self.access(op)?);
                body.inputs.push(own[0]);
            }
        }
        body.olds.iter().for_each(|old| _ = needed.remove(&structure::value_id(old.0)));
        body.indices = self
            .indices
            .iter()
            .copied()
            .zip(0..)
            .filter(|(index, _)| needed.remove(&structure::value_id(*index)))
            .collect();
        let space =
            Space { loops: self.loops.clone(), inputs, outputs, location: self.outer.location() };
        let is_sound = needed.is_disjoint(&self.defined)
            && space.is_regular()
            && space.inputs.iter().all(|input| self.is_known(input.view))
            && space.outputs.iter().all(|output| self.is_buffer(output.root()));
        (is_sound && space.trips(&space.reductions()) >= LEAST_TERMS).then_some(())?;
        let nest = Nest { space, body };
        matches!(machine.choose(&nest, true)?, Schedule::Tiles { .. } | Schedule::SideBySide(_))
            .then_some(nest)
    }

    fn is_buffer(&self, root: Val<'c>) -> bool {
        memory::is_buffer(self.unit.function(MAIN), root)
    }

    /// Whether it cannot be a buffer under another name.
    fn is_known(&self, memref: Val<'c>) -> bool {
        let root = memory::root(memref);
        self.is_buffer(root) || memory::is_global(root)
    }

    fn access(&self, op: Op<'c>) -> Option<Access<'c>> {
        let (view, indices) = memory::accessed(op)
            .filter(|(view, _)| !self.defined.contains(&structure::value_id(*view)))?;
        let indices: Vec<_> =
            indices.into_iter().map(|index| self.index(index)).collect::<Option<_>>()?;
        Access::of(self.outer, view, &indices, self.loops.len())
    }

    fn index(&self, value: Val<'c>) -> Option<Index<'c>> {
        let id = structure::value_id(value);
        let start = match cost::constant(value) {
            Some(number) => Offset::fixed(number),
            None if self.defined.contains(&id) => return self.linear.get(&id).cloned(),
            None => Offset::of(value),
        };
        Some(Index { start, factors: vec![0; MOST_LOOPS] })
    }

    fn linear_result(&self, op: Op<'c>) -> Option<Index<'c>> {
        let [left, right] = structure::operands(op)[..] else { return None };
        let terms = match structure::name(op) {
            _ if !left.r#type().is_index() => return None,
            "arith.addi" => vec![(left, 1), (right, 1)],
            "arith.subi" => vec![(left, 1), (right, -1)],
            "arith.muli" => vec![(left, cost::constant(right)?)],
            _ => return None,
        };
        let mut sum = Index { start: Offset::default(), factors: vec![0; MOST_LOOPS] };
        for (value, factor) in terms {
            let term = self.index(value)?;
            sum.start.add(&term.start, factor);
            for (total, own) in sum.factors.iter_mut().zip(term.factors) {
                *total = total.checked_add(own.checked_mul(factor)?)?;
            }
        }
        Some(sum)
    }

    /// How many trips each of the outer loops around `op` has made. They may be a copy of this chain's.
    fn trips_at(&self, op: Op<'c>, count: usize) -> Vec<Val<'c>> {
        let around = structure::ancestors(op).flat_map(|outer| parameters(outer).into_iter().rev());
        let mut indices: Vec<_> = around.take(count).collect();
        indices.reverse();
        let trips = |(index, one): (Val<'c>, &Loop<'c>)| {
            self.unit.apply(op, "arith.subi", &[index, one.first.value(self.unit, op)])
        };
        indices.into_iter().zip(&self.loops).map(trips).collect()
    }
}
