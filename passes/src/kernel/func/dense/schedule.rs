//! Chooses how a nest that reduces uses the CPU's registers.

use super::nest::Nest;
use super::space::{Access, Space};
use crate::Cpu;

#[derive(Clone, Copy)]
pub struct Machine {
    vector_bytes: i64,
    registers: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// A tile of results stays in registers during the whole reduction. Vectors lie along the loop `across`.
    Tiles { across: usize, down: Option<usize> },
    /// LLVM vectorises the reduction along this loop, which changes its order.
    Along(usize),
    /// A few results of this loop are reduced side by side, so that no addition waits for the last.
    SideBySide(usize),
}

/// The results that stay in registers, counted in elements.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: i64,
    pub columns: i64,
}

/// Less work is not worth the time that it would take to compile.
const LEAST_COST: i64 = 1024;
/// Independent additions that keep a core's adders busy.
pub const CHAINS: i64 = 8;
/// A body that costs more has enough independent work of its own, and needs the registers for that.
const MOST_SIMPLE_COST: i64 = 6;
/// What it costs to copy an element into another layout, and to sum a vector's lanes.
const COPY_COST: f64 = 1.5;
const LANE_SUM_COST: f64 = 12.0;

impl Machine {
    pub fn of(cpu: &Cpu) -> Self {
        match cpu.features() {
            _ if cpu.is_arm() => Self { vector_bytes: 16, registers: 32 },
            features if features.contains(&"avx512f") => Self { vector_bytes: 64, registers: 32 },
            features if features.contains(&"avx") => Self { vector_bytes: 32, registers: 16 },
            _ => Self { vector_bytes: 16, registers: 16 },
        }
    }

    /// The quickest, by an estimate. With `may_copy`, operands may first be copied into another layout.
    pub fn choose(self, nest: &Nest<'_>, may_copy: bool) -> Option<Schedule> {
        let space = &nest.space;
        let (parallel, reductions) = (space.parallel_loops(), space.reductions());
        if reductions.is_empty() || nest.cost() < LEAST_COST {
            return None;
        }
        let (cost, lanes) = (nest.cost() as f64, self.lanes(space));
        let in_vectors = |dim: usize| {
            let size = space.loops[dim].size;
            cost / size as f64 * (size as f64 / lanes as f64).ceil()
        };
        let mut choices = Vec::new();
        for &across in parallel.iter().filter(|_| nest.body.has_vector_form()) {
            let scattered: Vec<_> =
                space.accesses().filter(|access| access.strides[across] > 1).collect();
            if scattered.iter().all(|access| may_copy && can_be_copied(space, access)) {
                let copied: i64 =
                    scattered.iter().map(|access| space.trips(&space.loops_of(access))).sum();
                let schedule = Schedule::Tiles { across, down: down(space, across) };
                choices.push((schedule, in_vectors(across) + COPY_COST * copied as f64));
            }
        }
        for &dim in reductions.iter().filter(|_| nest.body.combiners().is_some()) {
            if space.inputs.iter().all(|input| input.strides[dim] <= 1) {
                let runs = space.trips(&space.real_loops()) / space.loops[dim].size;
                choices.push((
                    Schedule::Along(dim),
                    2.0 * in_vectors(dim) + LANE_SUM_COST * runs as f64,
                ));
            }
        }
        if let Some(&dim) = space.loops_of(&space.outputs[0]).last() {
            choices.push((Schedule::SideBySide(dim), cost));
        }
        choices.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(schedule, _)| schedule)
    }

    /// The tile that takes the fewest loads and waits, counting the smaller ones at the edges.
    pub fn tile(self, nest: &Nest<'_>, across: usize, down: Option<usize>) -> Tile {
        let (space, lanes) = (&nest.space, self.lanes(&nest.space));
        let all = Tile {
            rows: down.map_or(1, |dim| space.loops[dim].size),
            columns: space.loops[across].size,
        };
        if nest.body.cost() > MOST_SIMPLE_COST {
            return Tile { rows: 1, columns: all.columns.min(2 * lanes) };
        }
        // What does not fill a vector goes in shorter ones, each a power of two long.
        let vectors_in = |columns: i64| columns / lanes + i64::from((columns % lanes).count_ones());
        let time = |tile: &Tile| {
            let (mut time, mut kinds) = (0.0, 0.0);
            for (_, rows, count) in cuts(all.rows, tile.rows) {
                for (_, columns, other_count) in cuts(all.columns, tile.columns) {
                    let vectors = vectors_in(columns);
                    let step =
                        (rows * vectors).max(CHAINS) as f64 + 0.5 * rows as f64 + vectors as f64;
                    time += step * count as f64 * other_count as f64;
                    kinds += 1.0;
                }
            }
            // Each kind of tile is compiled on its own.
            time * (1.0 + 0.03 * kinds)
        };
        let outputs = space.outputs.len() as i64;
        let fits = |tile: &Tile| match (tile.rows, vectors_in(tile.columns)) {
            (1, vectors) => vectors * outputs <= self.registers / 2,
            (rows, vectors) => rows * vectors * outputs + vectors + 2 <= self.registers,
        };
        let shapes = (1..=CHAINS.min(all.rows))
            .flat_map(|rows| (1..=16).map(move |vectors| (rows, vectors)));
        let tiles = shapes
            .map(|(rows, vectors)| Tile { rows, columns: all.columns.min(vectors * lanes) })
            .filter(fits);
        tiles
            .min_by(|a, b| time(a).total_cmp(&time(b)))
            .unwrap_or(Tile { rows: 1, columns: all.columns.min(lanes) })
    }

    fn lanes(self, space: &Space<'_>) -> i64 {
        let widest = space.accesses().map(Access::element_bytes).max().unwrap_or(1);
        (self.vector_bytes / widest).max(1)
    }
}

/// Cuts a length into pieces of `step` and any shorter one. Gives each kind's start, length and count.
pub fn cuts(length: i64, step: i64) -> impl Iterator<Item = (i64, i64, i64)> {
    let whole = length / step;
    let kinds = [(0, step, whole), (whole * step, length % step, 1)];
    kinds.into_iter().filter(|&(_, length, count)| length > 0 && count > 0)
}

/// Overlapping windows, as a convolution's, would take much more memory in a copy.
fn can_be_copied<'c>(space: &Space<'c>, access: &Access<'c>) -> bool {
    let dims = space.loops_of(access);
    space.trips(&dims) / 4 <= space.span(access, &dims)
}

/// The longest other parallel loop whose trips can share a vector of an input.
fn down(space: &Space<'_>, across: usize) -> Option<usize> {
    let shares = |&dim: &usize| {
        dim != across
            && space
                .inputs
                .iter()
                .any(|input| input.strides[across] != 0 && input.strides[dim] == 0)
    };
    space.parallel_loops().into_iter().filter(shares).max_by_key(|&dim| space.loops[dim].size)
}
