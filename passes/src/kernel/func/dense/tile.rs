//! Orders each nest's loops, and has upstream's transforms tile, unroll and vectorise it.

use std::fmt::Write;

use hlolink_dialect::ir::{Op, attributes, structure};
use melior::ir::operation::OperationLike;

use super::nest::Nest;
use super::schedule::{CHAINS, Machine, Schedule, Tile, cuts};
use super::space::Offset;
use crate::kernel::func::unit::{Outcome, Unit};

/// Marks an op for the script, with its number. Its tiles keep the mark.
const TILED: &str = "hlolink.tiled";
const TRANSPOSED: &str = "hlolink.transposed";
const VECTOR: &str = "hlolink.vector";
/// The strip of an operand that a column of tiles reads must stay in the second-level cache.
const MOST_STRIP_BYTES: i64 = 256 << 10;
/// A transposition goes in squares of this side, whose cache lines are used whole.
const SQUARE: i64 = 16;

pub fn run<'c>(unit: &Unit<'c>, machine: Machine) -> Outcome<'c> {
    let mut script = Script { unit, text: String::new(), ops: 0 };
    for op in structure::find_all(unit.module(), &["linalg.generic"]) {
        match Nest::read(op) {
            Ok(nest) if script.rewrite(op, &nest, machine) => unit.rewriter.erase(op),
            Ok(_) => {}
            Err(reason) => unit.remark(op, format!("neither tiled nor fused: {reason}")),
        }
    }
    if script.ops == 0 {
        return Ok(());
    }
    unit.transform(&script.text)?;
    // Each tile is now one row. Without its dimensions of one element, upstream makes it a plain vector.
    for op in structure::find_all(unit.module(), &["linalg.generic"]) {
        if let Some(Ok(nest)) = attributes::get(op, TILED).map(|_| Nest::read(op)) {
            emit_row(unit, op, &nest);
            unit.rewriter.erase(op);
        }
    }
    unit.transform(&format!(
        "%rows = transform.structured.match attributes {{{VECTOR}}} in %module : (!op) -> !op
         transform.foreach %rows : !op {{
         ^bb0(%row: !op):
           transform.sequence %row : !op failures(suppress) {{
           ^bb1(%same: !op):
             transform.structured.vectorize %same : !op
           }}
         }}"
    ))
}

/// LLVM would keep any other vector than a power of two long in scalars, from one trip to the next.
fn emit_row<'c>(unit: &Unit<'c>, anchor: Op<'c>, nest: &Nest<'c>) {
    let [dim] = nest.space.real_loops()[..] else {
        nest.emit(unit, anchor);
        return;
    };
    let (mut start, size) = (0, nest.space.loops[dim].size);
    while start < size {
        let length = 1 << (size - start).ilog2();
        let piece = nest.slice(dim, &Offset::fixed(start), length).emit(unit, anchor);
        if length > 1 {
            attributes::set(piece, VECTOR, unit.attribute("unit"));
        }
        start += length;
    }
}

struct Script<'a, 'c> {
    unit: &'a Unit<'c>,
    text: String,
    ops: i64,
}

impl<'c> Script<'_, 'c> {
    /// Tells whether it has put other ops in front of this one, which do its work.
    fn rewrite(&mut self, op: Op<'c>, nest: &Nest<'c>, machine: Machine) -> bool {
        let (unit, space) = (self.unit, &nest.space);
        // The output's order in memory, and then the reductions in their own.
        let mut order = [space.loops_of(&space.outputs[0]), space.reductions()].concat();
        match machine.choose(nest, false) {
            Some(Schedule::Tiles { across, down }) => {
                let tile = machine.tile(nest, across, down);
                self.in_registers(op, nest, Some(across), down, tile);
                let Tile { rows, columns } = tile;
                unit.remark(
                    op,
                    format!("vectorised, with tiles of {rows} by {columns} results in registers"),
                );
                return true;
            }
            Some(Schedule::SideBySide(down)) => {
                self.in_registers(op, nest, None, Some(down), Tile { rows: CHAINS, columns: 1 });
                let reason = match nest.body.combiners() {
                    Some(_) => "no loop reads neighbouring elements",
                    None => {
                        "that would reorder its reduction, which only a named op or fastmath<reassoc> allows"
                    }
                };
                unit.remark(
                    op,
                    format!(
                        "reduces {CHAINS} results side by side, and is not vectorised: {reason}"
                    ),
                );
                return true;
            }
            Some(Schedule::Along(dim)) => order.sort_by_key(|&other| other == dim),
            None if self.in_squares(op, nest, &order) => return true,
            None => {}
        }
        if order == space.real_loops() {
            return false;
        }
        nest.emit_in_order(unit, op, &order);
        true
    }

    fn in_registers(
        &mut self,
        op: Op<'c>,
        nest: &Nest<'c>,
        across: Option<usize>,
        down: Option<usize>,
        tile: Tile,
    ) {
        // Each part's tiles are all alike, so that their shapes are static.
        let parts = |nest: &Nest<'c>, dim: Option<usize>, step: i64| match dim {
            Some(dim) => {
                let part = |(start, size, count)| {
                    (nest.slice(dim, &Offset::fixed(start), size * count), size)
                };
                cuts(nest.space.loops[dim].size, step).map(part).collect()
            }
            None => vec![(nest.clone(), 1)],
        };
        for (strip, columns) in parts(nest, across, tile.columns) {
            for (part, rows) in parts(&strip, down, tile.rows) {
                self.in_equal_tiles(op, &part, across, down, Tile { rows, columns });
            }
        }
    }

    fn in_equal_tiles(
        &mut self,
        op: Op<'c>,
        nest: &Nest<'c>,
        across: Option<usize>,
        down: Option<usize>,
        tile: Tile,
    ) {
        let (space, reductions) = (&nest.space, nest.space.reductions());
        let mut order = [space.loops_of(&space.outputs[0]), reductions.clone()].concat();
        order.sort_by_key(|&dim| {
            (Some(dim) == down, reductions.contains(&dim), Some(dim) == across)
        });
        let sizes =
            |size: &dyn Fn(usize) -> i64| order.iter().map(|&dim| size(dim)).collect::<Vec<_>>();
        let mut handle = self.mark(nest.emit_in_order(self.unit, op, &order), TILED);

        let step_bytes =
            tile.columns * space.outputs[0].element_bytes() * space.trips(&reductions[1..]);
        let block = (MOST_STRIP_BYTES / step_bytes).max(1);
        if across.is_some() && down.is_some() && block < space.loops[reductions[0]].size {
            handle = self.tile(
                "for",
                &handle,
                &sizes(&|dim| if dim == reductions[0] { block } else { 0 }),
            )[0]
            .clone();
        }
        let outer = sizes(&|dim| match dim {
            _ if reductions.contains(&dim) => 0,
            _ if Some(dim) == across => tile.columns,
            _ if Some(dim) == down => tile.rows,
            _ => 1,
        });
        if order.len() > reductions.len() {
            handle = self.tile("forall", &handle, &outer)[0].clone();
        }
        let loops = self.tile(
            "for",
            &handle,
            &sizes(&|dim| i64::from(reductions.contains(&dim) || Some(dim) == down)),
        );
        if tile.rows > 1 {
            _ = writeln!(
                self.text,
                "transform.loop.unroll {} {{factor = {}}} : !op",
                loops[loops.len() - 1],
                tile.rows
            );
        }
    }

    /// Tiles a nest that reads along another loop than it writes.
    fn in_squares(&mut self, op: Op<'c>, nest: &Nest<'c>, order: &[usize]) -> bool {
        let space = &nest.space;
        let (Some(&written), true) = (order.last(), space.reductions().is_empty()) else {
            return false;
        };
        let scattered = space.inputs.iter().filter(|input| input.strides[written] >= SQUARE);
        let read =
            scattered.filter_map(|input| space.loops_of(input).pop()).find(|&dim| dim != written);
        let Some(read) = read.filter(|&read| space.trips(&[read, written]) > 4 * SQUARE * SQUARE)
        else {
            return false;
        };
        let handle = self.mark(nest.emit_in_order(self.unit, op, order), TRANSPOSED);
        let side = |&dim: &usize| if dim == read || dim == written { SQUARE } else { 1 };
        self.tile("forall", &handle, &order.iter().map(side).collect::<Vec<_>>());
        true
    }

    /// Gives the script's name for an op.
    fn mark(&mut self, op: Op<'c>, mark: &str) -> String {
        self.ops += 1;
        let number = self.ops;
        attributes::set(op, mark, attributes::int(op.context(), 64, number));
        _ = writeln!(
            self.text,
            "%op{number} = transform.structured.match attributes {{{mark} = {number}}} in %module : (!op) -> !op"
        );
        format!("%op{number}")
    }

    /// Tiles with `scf.for` or `scf.forall`. A size of 0 leaves a loop whole. Gives the tile, and then the loops.
    fn tile(&mut self, kind: &str, handle: &str, sizes: &[i64]) -> Vec<String> {
        let loops = if kind == "for" { sizes.iter().filter(|&&size| size > 0).count() } else { 1 };
        let names: Vec<_> = (0..=loops).map(|index| format!("{handle}_{index}")).collect();
        _ = writeln!(
            self.text,
            "{} = transform.structured.tile_using_{kind} {handle} tile_sizes {sizes:?} : (!op) -> ({})",
            names.join(", "),
            vec!["!op"; names.len()].join(", ")
        );
        names
    }
}
