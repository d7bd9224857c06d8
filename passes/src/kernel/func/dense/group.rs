//! Nests that run as one parallel loop over tiles of rows. A tile stays in the cache from one nest to the next,
//! and a buffer that only they use needs room for just one tile.

use hlolink_dialect::ir::{Op, Val, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{Location, Operation};

use super::nest::Nest;
use super::schedule::{CHAINS, Machine, Schedule};
use super::space::{Access, Loop, Offset, Space};
use crate::build;
use crate::kernel::func::unit::{MAIN, Unit};
use crate::kernel::func::{memory, parallel, reductions};

#[derive(Clone)]
pub struct Group<'c> {
    members: Vec<Member<'c>>,
    /// The `memref.dealloc` ops among them, which must stay after them.
    pub frees: Vec<Op<'c>>,
}

#[derive(Clone)]
pub struct Member<'c> {
    op: Op<'c>,
    nest: Nest<'c>,
    /// The loop that counts its rows.
    row: usize,
    /// If it reduces everything to scalars, the op that combines each.
    totals: Vec<Op<'c>>,
    schedule: Option<Schedule>,
}

/// Where the rows of a buffer lie: each takes the elements from `start` to `end`, `stride` after the last.
#[derive(Clone, Copy)]
struct Rows {
    stride: i64,
    start: i64,
    end: i64,
}

/// About half of a first-level cache.
const TILE_BYTES: i64 = 16 << 10;
/// What a tile reads again and again must stay in the second-level cache. So must a row.
const MOST_SHARED_BYTES: i64 = 512 << 10;
/// With fewer rows, a product would mostly wait for its other operand.
const LEAST_PRODUCT_ROWS: i64 = 32;
/// Enough for a few threads to finish together.
const LEAST_TILES: i64 = 8;

impl<'c> Member<'c> {
    pub fn of(op: Op<'c>, machine: Machine) -> Option<Self> {
        let nest =
            Nest::read(Some(op).filter(|&op| structure::name(op) == "linalg.generic")?).ok()?;
        let space = &nest.space;
        // LLVM vectorises no loop over these, and would unroll a tile whole.
        if space.accesses().any(|access| access.element() == types::integer(op.context(), 1)) {
            return None;
        }
        let (row, totals) = match space.loops_of(&space.outputs[0]).first() {
            Some(&row) => (row, Vec::new()),
            None => {
                let largest =
                    space.inputs.iter().max_by_key(|input| space.trips(&space.loops_of(input)))?;
                (*space.loops_of(largest).first()?, nest.body.combiners()?)
            }
        };
        Some(Self { op, schedule: machine.choose(&nest, false), nest, row, totals })
    }

    fn rows(&self) -> i64 {
        self.nest.space.loops[self.row].size
    }

    /// The loops that move an access within a row.
    fn within_row(&self, access: &Access<'c>) -> Vec<usize> {
        self.nest.space.loops_of(access).into_iter().filter(|&dim| dim != self.row).collect()
    }

    fn bytes_a_row(&self, access: &Access<'c>) -> i64 {
        self.nest.space.trips(&self.within_row(access)).saturating_mul(access.element_bytes())
    }

    /// The fewest rows with which it runs well, and what they should be a multiple of.
    fn least_rows(&self) -> (i64, i64) {
        let space = &self.nest.space;
        let is_transposed = |access: &Access<'c>| {
            access.strides[self.row] == 1 && !self.within_row(access).is_empty()
        };
        match self.schedule {
            Some(Schedule::Tiles { across, .. }) if across == self.row => (256, 64),
            Some(Schedule::Tiles { down, .. }) if down == Some(self.row) => (LEAST_PRODUCT_ROWS, 4),
            Some(Schedule::SideBySide(dim)) if dim == self.row => (CHAINS, CHAINS),
            _ if space.accesses().any(is_transposed) => (16, 16),
            _ => (1, 1),
        }
    }

    /// Threads can share a total only through tiles. And a reordered sum has the same bits on any number
    /// of threads only if they share whole tiles.
    fn needs_tiles(&self) -> bool {
        let rounds = |op: Op<'c>| reductions::ROUNDING_FOLDS.contains(&structure::name(op));
        let reorders = matches!(self.schedule, Some(Schedule::Along(_)))
            && self.nest.body.combiners().is_some_and(|ops| ops.into_iter().any(rounds));
        (reorders || !self.totals.is_empty()) && self.nest.cost() >= parallel::LEAST_COST as i64
    }
}

impl<'c> Group<'c> {
    pub fn of(member: Member<'c>) -> Self {
        Self { members: vec![member], frees: Vec::new() }
    }

    /// Both as one, if no tile of that would touch what another writes.
    pub fn followed_by(&self, later: &Self) -> Option<Self> {
        let joined = Self {
            members: [&self.members[..], &later.members].concat(),
            frees: [&self.frees[..], &later.frees].concat(),
        };
        let fits = |member: &Member<'c>| {
            let is_apart = |output: &Access<'c>| match member.totals.is_empty() {
                true => joined.rows_of(output.root()).is_some(),
                false => joined.accesses_to(output.root()).count() == 1,
            };
            let space = &member.nest.space;
            member.rows() == self.members[0].rows()
                && space.outputs.iter().all(is_apart)
                && space.accesses().all(|access| member.bytes_a_row(access) <= MOST_SHARED_BYTES)
        };
        joined.members.iter().all(fits).then_some(joined)
    }

    /// Runs it in tiles in front of `anchor`, if that is worth it. If not, its ops stay where they are.
    pub fn close(self, unit: &Unit<'c>, anchor: Op<'c>) {
        let (rows, Some(tile)) = (self.members[0].rows(), self.tile()) else { return };
        let (tiles, rest) = (rows / tile, rows % tile);
        let private = self.private_buffers(unit);
        let count = tiles + i64::from(rest > 0);
        let partials: Vec<_> = self
            .members
            .iter()
            .map(|member| Partial::all_of(unit, anchor, member, count))
            .collect();

        let range = [0, tiles, 1].map(|number| unit.index(anchor, number));
        let (shared, number, end) = reductions::parallel_loop(anchor, range, &[]);
        structure::set_location(shared, self.members[self.members.len() - 1].op.location());
        let mut kinds = vec![(end, Offset::of(number), tile)];
        kinds.extend((rest > 0).then(|| (anchor, Offset::fixed(tiles), rest)));
        for (place, number, size) in kinds {
            let mut first = Offset::default();
            first.add(&number, tile);
            let room = |(access, rows): &(Access<'c>, Rows)| {
                let length = (size - 1) * rows.stride + rows.end - rows.start;
                unit.allocate(
                    place,
                    "memref.alloca",
                    unit.r#type(&format!("memref<{length}x{}>", access.element())),
                )
            };
            let rooms: Vec<_> = private.iter().map(room).collect();
            for (member, partials) in self.members.iter().zip(&partials) {
                let mut slice = member.nest.slice(member.row, &first, size);
                for (sliced, whole) in slice.space.accesses_mut().zip(member.nest.space.accesses())
                {
                    if let Some(at) = private.iter().position(|(one, _)| one.root() == whole.root())
                    {
                        sliced.view = rooms[at];
                        sliced.offset = Offset::fixed(whole.offset.fixed - private[at].1.start);
                    }
                }
                for (output, partial) in slice.space.outputs.iter_mut().zip(partials) {
                    *output = partial.begin(unit, place, &number);
                }
                slice.emit(unit, place);
            }
        }
        partials.iter().flatten().for_each(|partial| partial.finish(unit, anchor, count));
        self.frees.iter().for_each(|&free| structure::move_before(free, anchor));
        let remark = match self.members.len() {
            1 => format!("runs in tiles, each with {tile} of its {rows} rows"),
            _ => format!(
                "fused with its neighbours, in tiles that each have {tile} of the {rows} rows"
            ),
        };
        for member in &self.members {
            unit.remark(member.op, &remark);
            unit.remark(member.op, parallel::SHARED);
            unit.rewriter.erase(member.op);
        }
    }

    fn accesses_to(&self, root: Val<'c>) -> impl Iterator<Item = (&Member<'c>, &Access<'c>)> {
        let all = self
            .members
            .iter()
            .flat_map(|member| member.nest.space.accesses().map(move |one| (member, one)));
        all.filter(move |(_, access)| access.root() == root)
    }

    /// Gives `None` unless all accesses agree on the rows of a buffer, and each stays within its own.
    fn rows_of(&self, root: Val<'c>) -> Option<Rows> {
        let mut all: Option<Rows> = None;
        for (member, access) in self.accesses_to(root) {
            if !access.offset.terms.is_empty() || memory::is_recast(access.view) {
                return None;
            }
            let (stride, start) = (access.strides[member.row], access.offset.fixed);
            let end = start + member.nest.space.span(access, &member.within_row(access));
            let rows = all.get_or_insert(Rows { stride, start, end });
            *rows =
                Rows { stride: rows.stride, start: rows.start.min(start), end: rows.end.max(end) };
            if rows.stride != stride || rows.end - rows.start > stride {
                return None;
            }
        }
        all
    }

    /// The rows of a tile. It depends on the shapes alone.
    fn tile(&self) -> Option<i64> {
        let (rows, mut roots, mut bytes) = (self.members[0].rows(), Vec::new(), 1i64);
        let (mut least, mut multiple) = (1, 1);
        for member in &self.members {
            for access in
                member.nest.space.accesses().filter(|access| access.strides[member.row] != 0)
            {
                if !roots.contains(&access.root()) {
                    roots.push(access.root());
                    bytes = bytes.saturating_add(member.bytes_a_row(access));
                }
            }
            let (own_least, own_multiple) = member.least_rows();
            (least, multiple) = (least.max(own_least), multiple.max(own_multiple));
        }
        let cost =
            self.members.iter().fold(0i64, |cost, member| cost.saturating_add(member.nest.cost()));
        let is_worth_it = match &self.members[..] {
            [only] => only.needs_tiles(),
            _ => cost >= parallel::LEAST_COST as i64,
        };
        let wanted = (TILE_BYTES / bytes).min(rows / LEAST_TILES).max(least);
        // Long tiles are vectors' worth of rows.
        let multiple = if wanted >= 64 { multiple.max(16) } else { multiple };
        // A last, shorter tile would double the code.
        let near = ((wanted * 3 / 4).max(1)..=2 * wanted)
            .filter(|tile| tile % multiple == 0 && rows % tile == 0);
        let tile = near
            .min_by_key(|tile| (tile - wanted).abs())
            .unwrap_or((wanted + multiple - 1) / multiple * multiple);
        (is_worth_it && rows / tile >= 2).then_some(tile)
    }

    /// An access to each buffer whose whole life is within the group, with its rows.
    fn private_buffers(&self, unit: &Unit<'c>) -> Vec<(Access<'c>, Rows)> {
        let mut private: Vec<(Access<'c>, Rows)> = Vec::new();
        let is_inside = |user: Op<'c>| {
            structure::name(user) == "memref.dealloc"
                || self.members.iter().any(|member| member.op == user)
        };
        let rowed = self.members.iter().filter(|member| member.totals.is_empty());
        for output in rowed.flat_map(|member| &member.nest.space.outputs) {
            let root = output.root();
            let is_made_here = structure::definition(root)
                .is_some_and(|maker| maker.block() == self.members[0].op.block());
            if is_made_here
                && private.iter().all(|(known, _)| known.root() != root)
                && memory::users(unit.function(MAIN), root).into_iter().all(is_inside)
            {
                private.extend(self.rows_of(root).map(|rows| (output.clone(), rows)));
            }
        }
        private
    }
}

/// A total that each tile has a part of. The parts are combined afterwards, in a fixed order.
struct Partial<'c> {
    total: Access<'c>,
    combiner: Op<'c>,
    parts: Val<'c>,
    neutral: Val<'c>,
}

impl<'c> Partial<'c> {
    fn all_of(unit: &Unit<'c>, anchor: Op<'c>, member: &Member<'c>, count: i64) -> Vec<Self> {
        let one = |(total, &combiner): (&Access<'c>, &Op<'c>)| {
            let element = total.element();
            let initial = build::value(
                anchor,
                "memref.load",
                &[total.window(unit, anchor, &[])],
                element,
                &[],
            );
            Self {
                total: total.clone(),
                combiner,
                parts: unit.allocate(
                    anchor,
                    "memref.alloca",
                    unit.r#type(&format!("memref<{count}x{element}>")),
                ),
                neutral: reductions::neutral_of(unit, anchor, combiner, initial)
                    .expect("a combiner has one"),
            }
        };
        member.nest.space.outputs.iter().zip(&member.totals).map(one).collect()
    }

    /// Starts a tile's part, and gives its place.
    fn begin(&self, unit: &Unit<'c>, anchor: Op<'c>, tile: &Offset<'c>) -> Access<'c> {
        build::insert(
            anchor,
            "memref.store",
            &[self.neutral, self.parts, tile.value(unit, anchor)],
            &[],
            &[],
        );
        Access { view: self.parts, offset: tile.clone(), strides: self.total.strides.clone() }
    }

    fn finish(&self, unit: &Unit<'c>, anchor: Op<'c>, count: i64) {
        let space = Space {
            loops: vec![Loop { size: count, is_reduction: true, first: Offset::default() }],
            inputs: vec![Access { view: self.parts, offset: Offset::default(), strides: vec![1] }],
            outputs: vec![Access { strides: vec![0], ..self.total.clone() }],
            location: Location::unknown(unit.context()),
        };
        space.emit(unit, anchor, &[0], |end, values| {
            let combiner = structure::insert_before(end, Operation::clone(&self.combiner));
            structure::set_operands(combiner, &[values[1], values[0]]);
            structure::results(combiner)
        });
    }
}
