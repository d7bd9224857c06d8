//! Folds many terms in levels of parallel loops, each of which leaves fewer partial results.
//!
//! The tree's shape depends only on the number of terms, so the result is the same on every run. A part begins
//! with its first term, so a fold needs no neutral value.

use hlolink_dialect::ir::{Op, Val};
use melior::ir::Type;

use super::code::{self, Test};
use super::threads::{ENOUGH_THREADS, MOST_SHORT_COST};
use crate::kernel::func::cost;
use crate::kernel::func::unit::Unit;

pub const SHARED: &str = "shared among threads, which reduce it in a tree";

/// One thread folds this many partial results.
const FAN_IN: u64 = 64;
/// It folds at least this many terms that take only a few operations.
const FEWEST_SHORT_TERMS: u64 = 16;

/// Computes a term in front of an op, from the numbers of its row and of itself.
pub type Term<'a, 'c> = &'a dyn Fn(Op<'c>, Val<'c>, Val<'c>) -> Vec<Val<'c>>;
/// Joins an earlier value and a later one in front of an op. It must be associative.
pub type Combine<'a, 'c> = &'a dyn Fn(Op<'c>, &[Val<'c>], &[Val<'c>]) -> Vec<Val<'c>>;

/// Folds of equal length, one for each row.
pub struct Tree<'a, 'c> {
    pub unit: &'a Unit<'c>,
    pub rows: u64,
    /// Whether neighbouring rows read neighbouring elements, where otherwise neighbouring terms do.
    pub rows_are_neighbours: bool,
    /// A term is one value of each.
    pub types: Vec<Type<'c>>,
    pub combine: Combine<'a, 'c>,
    /// If so, threads take terms in turn, which suits the memory. If not, each takes a run.
    pub is_commutative: bool,
}

/// The partial results of one level.
pub struct Level<'c> {
    /// One for each type.
    lists: Vec<Val<'c>>,
    parts: Val<'c>,
    most_parts: u64,
}

impl<'c> Tree<'_, 'c> {
    /// Puts the levels in front of `anchor`, and gives the last.
    pub fn build(
        &self,
        anchor: Op<'c>,
        count: Val<'c>,
        term_cost: Option<u64>,
        term: Term<'_, 'c>,
    ) -> Level<'c> {
        let is_short = term_cost.is_some_and(|cost| cost <= MOST_SHORT_COST);
        let fewest = if is_short { FEWEST_SHORT_TERMS } else { 1 };
        let most = cost::constant(count).map(|count| count as u64);
        let mut level = self.level(anchor, count, most, fewest, term);
        while level.most_parts > FAN_IN {
            let read = |anchor, row, part| self.read(anchor, &level, row, part);
            level = self.level(anchor, level.parts, Some(level.most_parts), FAN_IN, &read);
        }
        level
    }

    /// Folds a row of the last level into the initial value, on one thread.
    pub fn total(
        &self,
        anchor: Op<'c>,
        last: &Level<'c>,
        row: Val<'c>,
        initial: &[Val<'c>],
    ) -> Vec<Val<'c>> {
        let [zero, one] = [0, 1].map(|number| self.unit.index(anchor, number));
        code::repeat(anchor, [zero, last.parts, one], initial, |end, part, so_far| {
            (self.combine)(end, so_far, &self.read(end, last, row, part))
        })
    }

    /// A loop in which each thread folds at least `fewest` of the `count` terms, of which there are at `most` so many.
    fn level(
        &self,
        anchor: Op<'c>,
        count: Val<'c>,
        most: Option<u64>,
        fewest: u64,
        term: Term<'_, 'c>,
    ) -> Level<'c> {
        let unit = self.unit;
        let apply = |anchor, name, a, b| unit.apply(anchor, name, &[a, b]);
        let room = (ENOUGH_THREADS / self.rows).max(1);
        let most_parts = most.map_or(room, |most| most.div_ceil(fewest).clamp(1, room));
        let [one, rows, room, fewest] =
            [1, self.rows, room, fewest].map(|number| unit.index(anchor, number as i64));
        let length = apply(anchor, "arith.ceildivui", count, room);
        let length = apply(anchor, "arith.maxui", length, fewest);
        let parts = apply(anchor, "arith.ceildivui", count, length);

        let [outer, inner] = self.in_order(self.rows, most_parts);
        let list = |element: &Type<'c>| {
            let r#type = unit.r#type(&format!("memref<{outer}x{inner}x{element}>"));
            unit.allocate(anchor, "memref.alloca", r#type)
        };
        let lists: Vec<_> = self.types.iter().map(list).collect();

        let (end, place) = code::parallel(unit, anchor, &self.in_order(rows, parts));
        let [row, part] = self.in_order(place[0], place[1]);
        let range = if self.is_commutative {
            [part, count, parts]
        } else {
            let first = apply(end, "arith.muli", part, length);
            [first, apply(end, "arith.minui", apply(end, "arith.addi", first, length), count), one]
        };
        // The first trip does not look at these.
        let unset: Vec<_> =
            self.types.iter().map(|&r#type| code::poison(unit, end, r#type)).collect();
        let folded = code::repeat(end, range, &unset, |end, index, so_far| {
            let (term, is_first) =
                (term(end, row, index), code::compare(end, Test::Equal, index, range[0]));
            code::unless(end, is_first, &term, |end| (self.combine)(end, so_far, &term))
        });
        for (value, &list) in folded.into_iter().zip(&lists) {
            code::store(end, value, list, &place);
        }
        Level { lists, parts, most_parts }
    }

    fn read(&self, anchor: Op<'c>, level: &Level<'c>, row: Val<'c>, part: Val<'c>) -> Vec<Val<'c>> {
        level
            .lists
            .iter()
            .map(|&list| code::load(anchor, list, &self.in_order(row, part)))
            .collect()
    }

    /// As the dimensions of the loops and of the lists are.
    fn in_order<T>(&self, row: T, part: T) -> [T; 2] {
        if self.rows_are_neighbours { [part, row] } else { [row, part] }
    }
}
