//! Turns a checked plan's flow of data into one rank's flat steps.
//!
//! The same values go between the same ranks, and are reduced in the same order. But the plan's own
//! signals and copies give way to rounds: in each, ranks hand values over, and then work on them where
//! they lie. So no rank reaches into another's buffers, and nothing can wait in a circle.

use std::collections::{BTreeMap, HashMap};

use crate::flow::{Id, Origin};
use crate::{Checked, Collective};

/// What one rank does. A block of the input or the output is cut into `lanes` cells of equal width.
#[derive(Debug)]
pub struct Schedule {
    pub lanes: usize,
    pub rounds: Vec<Round>,
    pub temporaries: usize,
    /// The most cells that any rank shares in a round, and the most that any rank holds or sends.
    pub most_shared: usize,
    pub most_cells: usize,
}

#[derive(Debug, Default)]
pub struct Round {
    /// What this rank shares with its node, and the most cells that any rank there does.
    pub shared: Vec<(Place, usize)>,
    pub node_cells: usize,
    /// What it sends to other nodes, each with its lane, in the order of the messages.
    pub outbox: Vec<(Place, usize)>,
    pub sends: Vec<Message>,
    pub receives: Vec<Message>,
    /// What it does once all that has arrived.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub peer: usize,
    pub cells: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub lane: usize,
    pub from: Place,
    /// The output or a temporary.
    pub to: Place,
    /// Whether it reduces into what is there, or else copies over it.
    pub reduces: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A block of the input. An allreduce and a broadcast work in place, so they have only an output.
    Input(usize),
    Output(usize),
    Temporary(usize),
    /// A cell that a rank of this node shares in this round. The rank is counted within the node.
    Shared {
        peer: usize,
        cell: usize,
    },
    /// A cell of this round's messages, counted through all of them.
    Inbox(usize),
}

impl Checked {
    /// How many times a value goes from one rank to another, at most.
    pub fn rounds(&self) -> usize {
        self.times().into_iter().flatten().max().unwrap_or(0)
    }

    /// `nodes` has each rank's node. Ranks with equal numbers there share memory.
    pub fn schedule(&self, rank: usize, nodes: &[usize]) -> Schedule {
        let (values, times) = (&self.flow.values, self.times());
        let mut by_round = vec![vec![]; self.rounds().max(1) + 1];
        let mut cells = vec![0; nodes.len()];
        let mut own = Allocator::new(self, rank);
        for (id, time) in times.iter().enumerate().filter_map(|(id, time)| Some((id, (*time)?))) {
            by_round[time].push(id);
            cells[values[id].rank] += 1;
            for &operand in values[id].origin.operands() {
                own.add_use(operand, time);
                cells[values[operand].rank] += 1;
            }
        }
        by_round[0].iter().filter(|&&id| values[id].rank == rank).for_each(|&id| own.start(id));

        let (mut rounds, mut most_shared) = (Vec::new(), 0);
        for (time, ids) in by_round.iter().enumerate().skip(1) {
            let (mut round, mut shared) = (Round::default(), vec![HashMap::new(); nodes.len()]);
            let (mut sends, mut receives) =
                (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
            for &id in ids {
                let Origin::Arrival(source) = values[id].origin else { continue };
                let (from, to) = (values[source].rank, values[id].rank);
                let offered = (from == rank).then(|| (own.take(source), own.lane(source)));
                if nodes[from] == nodes[to] {
                    let next = shared[from].len();
                    let cell = *shared[from].entry(source).or_insert(next);
                    round.shared.extend(offered.filter(|_| cell == next));
                    if to == rank {
                        let peer =
                            nodes[..from].iter().filter(|&&node| node == nodes[rank]).count();
                        own.places.insert(id, Place::Shared { peer, cell });
                    }
                } else if let Some(offered) = offered {
                    sends.entry(to).or_default().push(offered);
                } else if to == rank {
                    receives.entry(from).or_default().push(id);
                }
            }
            most_shared = shared.iter().map(HashMap::len).fold(most_shared, usize::max);
            let on_node = shared.iter().zip(nodes).filter(|(_, node)| **node == nodes[rank]);
            round.node_cells = on_node.map(|(cells, _)| cells.len()).max().unwrap_or(0);
            round.sends =
                sends.iter().map(|(&peer, cells)| Message { peer, cells: cells.len() }).collect();
            round.receives = receives
                .iter()
                .map(|(&peer, cells)| Message { peer, cells: cells.len() })
                .collect();
            round.outbox = sends.into_values().flatten().collect();
            own.places.extend(
                receives
                    .into_values()
                    .flatten()
                    .enumerate()
                    .map(|(cell, id)| (id, Place::Inbox(cell))),
            );

            let ids: Vec<_> = ids.iter().copied().filter(|&id| values[id].rank == rank).collect();
            ids.iter().for_each(|&id| own.compute(id));
            // Only now, so that they can take the places of values that this round used up.
            ids.iter().for_each(|&id| own.keep(id, time));
            if time + 1 == by_round.len() {
                own.finish();
            }
            rounds.push(Round { steps: std::mem::take(&mut own.steps), ..round });
        }
        let most_cells = cells.into_iter().max().unwrap_or(0);
        Schedule {
            lanes: self.lanes,
            rounds,
            temporaries: own.temporaries.len(),
            most_shared,
            most_cells,
        }
    }

    /// The round in which each value is made, unless no output needs it. A reduction comes as early as
    /// it can. An arrival comes as late as it can, so that it is mostly used where it lands.
    fn times(&self) -> Vec<Option<usize>> {
        let values = &self.flow.values;
        let mut earliest: Vec<usize> = Vec::with_capacity(values.len());
        let delay = |origin: Origin| usize::from(matches!(origin, Origin::Arrival(_)));
        for value in values {
            let ready = value.origin.operands().iter().map(|&operand| earliest[operand]).max();
            earliest.push(ready.unwrap_or(0) + delay(value.origin));
        }
        let mut times = vec![None; values.len()];
        self.outputs.iter().flatten().for_each(|&id| times[id] = Some(earliest[id]));
        for (id, value) in values.iter().enumerate().rev() {
            let Some(needed) = times[id] else { continue };
            let time =
                *times[id].insert(if delay(value.origin) == 1 { needed } else { earliest[id] })
                    - delay(value.origin);
            value.origin.operands().iter().for_each(|&operand| {
                times[operand] = Some(times[operand].map_or(time, |other| time.min(other)))
            });
        }
        times
    }
}

/// Gives one rank's values their places, and writes its steps.
struct Allocator<'a> {
    checked: &'a Checked,
    rank: usize,
    places: HashMap<Id, Place>,
    /// For each value, how many uses are still to come, and the round of the last.
    uses: Vec<(usize, usize)>,
    /// The cell of the output that each of this rank's results belongs in.
    results: HashMap<Id, usize>,
    /// What each cell of the output, and each temporary, was last given.
    outputs: Vec<Option<Id>>,
    temporaries: Vec<Id>,
    steps: Vec<Step>,
}

impl<'a> Allocator<'a> {
    fn new(checked: &'a Checked, rank: usize) -> Self {
        let results = &checked.outputs[rank];
        let mut own = Self {
            checked,
            rank,
            places: HashMap::new(),
            uses: vec![(0, 0); checked.flow.values.len()],
            results: results.iter().enumerate().map(|(cell, &id)| (id, cell)).collect(),
            outputs: vec![None; results.len()],
            temporaries: Vec::new(),
            steps: Vec::new(),
        };
        results.iter().for_each(|&id| own.add_use(id, usize::MAX));
        own
    }

    fn add_use(&mut self, id: Id, time: usize) {
        self.uses[id] = (self.uses[id].0 + 1, self.uses[id].1.max(time));
    }

    /// The cell of the input that a value is made from.
    fn cell(&self, id: Id) -> usize {
        self.checked.flow.values[id].sum.as_ref().map_or(0, |sum| sum.cell)
    }

    fn lane(&self, id: Id) -> usize {
        self.cell(id) % self.checked.lanes
    }

    fn start(&mut self, input: Id) {
        let place =
            if matches!(self.checked.collective, Collective::Allreduce | Collective::Broadcast) {
                let lane = self.lane(input);
                self.outputs[lane] = Some(input);
                Place::Output(0)
            } else {
                Place::Input(self.cell(input) / self.checked.lanes)
            };
        self.places.insert(input, place);
    }

    /// Where a value is, for one of its uses.
    fn take(&mut self, id: Id) -> Place {
        self.uses[id].0 -= 1;
        self.places[&id]
    }

    fn compute(&mut self, id: Id) {
        let Origin::Reduction(mut operands) = self.checked.flow.values[id].origin else { return };
        // Reductions commute down to the bit, so either operand can take the other.
        let cost = |operand: &Id| match (self.uses[*operand].0, self.places[operand]) {
            (1, Place::Output(_)) => 0,
            (1, Place::Temporary(_)) => 1,
            _ => 2,
        };
        operands.sort_by_key(cost);
        let to =
            if cost(&operands[0]) < 2 { self.places[&operands[0]] } else { self.free_place(id) };
        let [first, second] = operands.map(|operand| self.take(operand));
        self.put(id, first, to);
        self.steps.push(Step { lane: self.lane(id), from: second, to, reduces: true });
    }

    /// Copies a value that has just arrived, if it is needed after this round.
    fn keep(&mut self, id: Id, time: usize) {
        if let (from @ (Place::Shared { .. } | Place::Inbox(_)), true) =
            (self.places[&id], self.uses[id].1 > time)
        {
            self.put(id, from, self.free_place(id));
        }
    }

    fn finish(&mut self) {
        for (cell, &id) in self.checked.outputs[self.rank].iter().enumerate() {
            self.put(id, self.places[&id], Place::Output(cell / self.checked.lanes));
        }
    }

    /// The cell of the output that a value is, or will become part of, unless that is in use.
    fn free_place(&self, id: Id) -> Place {
        let (lanes, results) = (self.checked.lanes, &self.checked.outputs[self.rank]);
        let is_part = results.len() == lanes && self.cell(results[self.lane(id)]) == self.cell(id);
        let is_spent = |holder: Id| self.uses[holder].0 == 0;
        match self.results.get(&id).copied().or(is_part.then(|| self.lane(id))) {
            Some(cell) if self.outputs[cell].is_none_or(is_spent) => Place::Output(cell / lanes),
            _ => Place::Temporary(
                self.temporaries
                    .iter()
                    .position(|&holder| is_spent(holder))
                    .unwrap_or(self.temporaries.len()),
            ),
        }
    }

    fn put(&mut self, id: Id, from: Place, to: Place) {
        let lane = self.lane(id);
        match to {
            Place::Temporary(index) if index == self.temporaries.len() => self.temporaries.push(id),
            Place::Temporary(index) => self.temporaries[index] = id,
            Place::Output(block) => self.outputs[block * self.checked.lanes + lane] = Some(id),
            _ => unreachable!("no other place is written"),
        }
        self.places.insert(id, to);
        self.steps.extend((from != to).then_some(Step { lane, from, to, reduces: false }));
    }
}
