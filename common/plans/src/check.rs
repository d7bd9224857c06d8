//! Proves a plan by running it once on symbols. If no two conflicting accesses are unordered, every
//! schedule gives the values that this one does.

use std::collections::HashMap;

use crate::Error;
use crate::flow::{Flow, Id};
use crate::format::{Buffer, Collective, Plan};
use crate::order::{Counters, Moment, Stamp};
use crate::program::{Action, Cell, Form, Program, Site};

/// A plan that is known to be right.
pub struct Checked {
    pub plan: Plan,
    pub id: blake3::Hash,
    pub collective: Collective,
    /// Whether an allreduce adds in the same order on every rank, which floats need to agree in every bit.
    pub has_one_order: bool,
    /// The cells of one block of the input or the output.
    pub(crate) lanes: usize,
    pub(crate) flow: Flow,
    /// The value that ends up in each cell of each rank's output.
    pub(crate) outputs: Vec<Vec<Id>>,
}

impl Plan {
    /// Proves that its indices are in range, that it cannot deadlock or race, and that each output
    /// chunk gets exactly its contributions. Gives the first fault otherwise.
    pub fn check(self) -> Result<Checked, Error> {
        let program = Program::of(&self)?;
        let (collective, chunks) = shape(&self)?;
        let mut counters = Counters::new(&program)?;
        let mut run = loop {
            let mut run = Run::new(&self, &program);
            let outcome = run.go(&mut counters, false).and_then(|()| run.check_ends());
            if !counters.must_run_again {
                break outcome.map(|()| run)?;
            }
            counters.reset();
        };
        let lanes = chunks * program.parts;
        let outputs = (0..self.ranks())
            .map(|rank| run.outputs(collective, rank, lanes))
            .collect::<Result<Vec<_>, _>>()?;
        counters.check_balance()?;
        if counters.were_contended() {
            counters.reset();
            Run::new(&self, &program).go(&mut counters, true)?;
        }
        let flow = run.flow;
        let trees = |values: &Vec<Id>| {
            values
                .iter()
                .map(|&value| flow.values[value].sum.as_ref().ok().map(|sum| sum.tree))
                .collect::<Vec<_>>()
        };
        let has_one_order = collective != Collective::Allreduce
            || outputs.iter().all(|own| trees(own) == trees(&outputs[0]));
        Ok(Checked { id: self.id(), plan: self, collective, has_one_order, lanes, flow, outputs })
    }
}

/// The collective, and the chunks in one block of its buffers.
fn shape(plan: &Plan) -> Result<(Collective, usize), Error> {
    let collective: Collective = plan.collective.parse().map_err(|_| {
        let known: Vec<_> = Collective::ALL.iter().map(ToString::to_string).collect();
        Error::Invalid(format!(
            "its collective is '{}', not one of {}",
            plan.collective,
            known.join(", ")
        ))
    })?;
    if plan.ranks_per_node == Some(0) || plan.min_message_size > plan.max_message_size {
        return Err(Error::Invalid("no call can fit its sizes and its ranks on a node".into()));
    }
    if plan.root >= plan.ranks() {
        return Err(Error::Invalid(format!("it has no rank {}", plan.root)));
    }
    let blocks = collective.blocks(plan.ranks());
    let chunks = (plan.gpus[0].input_chunks / blocks[0]).max(1);
    let [input, output] = blocks.map(|blocks| blocks * chunks);
    match plan.gpus.iter().find(|rank| (rank.input_chunks, rank.output_chunks) != (input, output)) {
        Some(rank) => Err(Error::Invalid(format!(
            "rank {} has {} input and {} output chunks, where this {collective} needs {input} and {output}",
            rank.id, rank.input_chunks, rank.output_chunks
        ))),
        None => Ok((collective, chunks)),
    }
}

struct Run<'a> {
    plan: &'a Plan,
    program: &'a Program,
    flow: Flow,
    memory: HashMap<Cell, Content>,
    /// Each thread's last step.
    moments: Vec<Moment>,
    /// Each rank's threads.
    threads: Vec<Vec<usize>>,
    /// The accesses to other ranks' inputs and outputs.
    visits: Vec<(Cell, Stamp)>,
}

#[derive(Default)]
struct Content {
    value: Option<Id>,
    written: Option<Stamp>,
    /// When, if it holds packets.
    flagged: Option<Moment>,
    /// Since it was written, by thread.
    read: HashMap<usize, u32>,
}

impl<'a> Run<'a> {
    fn new(plan: &'a Plan, program: &'a Program) -> Self {
        let (mut flow, mut memory, mut threads) =
            (Flow::default(), HashMap::new(), vec![vec![]; plan.ranks()]);
        for (rank, own) in plan.gpus.iter().enumerate() {
            for index in 0..own.input_chunks * program.parts {
                let cell =
                    Cell { rank, buffer: Buffer::Input, index }.in_memory(plan, program.parts);
                memory.insert(
                    cell,
                    Content { value: Some(flow.input(rank, index)), ..Content::default() },
                );
            }
        }
        let count = program.threads.len();
        (0..count).for_each(|thread| threads[program.threads[thread].rank].push(thread));
        let moments = (0..count).map(|thread| Moment::start(thread, count)).collect();
        Self { plan, program, flow, memory, moments, threads, visits: Vec::new() }
    }

    fn go(&mut self, counters: &mut Counters<'_>, last_first: bool) -> Result<(), Error> {
        let program = self.program;
        let next =
            |moment: &Moment| program.threads[moment.thread].steps.get(moment.steps as usize);
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            let count = self.moments.len();
            for thread in (0..count).map(|turn| if last_first { count - 1 - turn } else { turn }) {
                while let Some((site, action)) = next(&self.moments[thread]) {
                    let mut now = self.moments[thread].clone();
                    now.steps += 1;
                    let is_done = match action {
                        Action::Signal(counter) => {
                            counters.signal(*counter, &now);
                            true
                        }
                        Action::Wait(counter) => counters.wait(*counter, &mut now),
                        Action::Meet(counter) => counters.meet(*counter, &mut now),
                        Action::Move { sources, targets } => {
                            self.transfer(site.rank, sources, targets, &mut now)?
                        }
                    };
                    if !is_done {
                        break;
                    }
                    (self.moments[thread], has_moved) = (now, true);
                }
            }
        }
        let stuck: Vec<_> = self
            .moments
            .iter()
            .filter_map(next)
            .take(3)
            .map(|step| self.describe_wait(step))
            .collect();
        if stuck.is_empty() { Ok(()) } else { Err(Error::Deadlock(stuck.join("; "))) }
    }

    fn describe_wait(&self, (site, action): &(Site, Action)) -> String {
        let what = match action {
            Action::Move { sources, .. } => {
                let cell = self.missing(sources).unwrap_or(sources[0].0);
                format!("packets in {}", cell.describe(self.program.parts))
            }
            Action::Signal(counter) | Action::Wait(counter) | Action::Meet(counter) => {
                self.program.counters[*counter].what.to_string()
            }
        };
        format!("{site} waits forever on {what}")
    }

    /// A source whose packets have not arrived.
    fn missing(&self, sources: &[(Cell, Form)]) -> Option<Cell> {
        let has_flags =
            |cell| self.memory.get(cell).is_some_and(|content| content.flagged.is_some());
        sources
            .iter()
            .find(|(cell, form)| *form == Form::Awaited && !has_flags(cell))
            .map(|source| source.0)
    }

    /// Gives false if the thread must wait on.
    fn transfer(
        &mut self,
        rank: usize,
        sources: &[(Cell, Form)],
        targets: &[(Cell, Form)],
        now: &mut Moment,
    ) -> Result<bool, Error> {
        if self.missing(sources).is_some() {
            return Ok(false);
        }
        for (cell, _) in sources.iter().filter(|source| source.1 == Form::Awaited) {
            self.memory[cell].flagged.iter().for_each(|written| now.learn(written));
        }
        let mut values = Vec::new();
        for &(cell, form) in sources {
            self.check_access(rank, cell, false, now)?;
            let content = self.memory.entry(cell).or_default();
            content.read.insert(now.thread, now.steps);
            if content.value.is_some() && content.flagged.is_some() == (form == Form::Plain) {
                let (site, cell) = (self.site(now.stamp()), cell.describe(self.program.parts));
                return Err(Error::WrongResult(format!(
                    "{site} takes packets for plain data, or the reverse, in {cell}"
                )));
            }
            values.push(content.value.unwrap_or_else(|| self.flow.unwritten(cell.rank)));
        }
        let value = self.flow.reduce(&values, rank);
        for &(cell, form) in targets {
            self.check_access(rank, cell, true, now)?;
            let (value, flagged) = (
                Some(self.flow.bring(value, cell.rank)),
                (form != Form::Plain).then(|| now.clone()),
            );
            self.memory.insert(
                cell,
                Content { value, written: Some(now.stamp()), flagged, read: HashMap::new() },
            );
        }
        Ok(true)
    }

    fn check_access(
        &mut self,
        rank: usize,
        cell: Cell,
        writes: bool,
        now: &Moment,
    ) -> Result<(), Error> {
        let race = |with: String| {
            let (site, verb) = (self.site(now.stamp()), if writes { "writes" } else { "reads" });
            Err(Error::Race(format!(
                "{site} {verb} {}, in no order with {with}",
                cell.describe(self.program.parts)
            )))
        };
        if let Some(content) = self.memory.get(&cell) {
            let reads = content
                .read
                .iter()
                .filter(|_| writes)
                .map(|(&thread, &steps)| ("read", (thread, steps)));
            let earlier = content.written.map(|stamp| ("write", stamp)).into_iter().chain(reads);
            if let Some((kind, stamp)) =
                earlier.filter(|(_, stamp)| !now.follows(*stamp)).min_by_key(|access| access.1)
            {
                return race(format!("the {kind} by {}", self.site(stamp)));
            }
        }
        if cell.rank != rank && cell.buffer != Buffer::Scratch {
            if !self.threads[cell.rank].iter().any(|&thread| now.follows((thread, 1))) {
                return race("the start of that rank's call".into());
            }
            self.visits.push((cell, now.stamp()));
        }
        Ok(())
    }

    /// A rank's buffers are its own again once all of its threads have ended.
    fn check_ends(&self) -> Result<(), Error> {
        let is_over = |&&(cell, stamp): &&(Cell, Stamp)| {
            self.threads[cell.rank].iter().any(|&thread| self.moments[thread].follows(stamp))
        };
        self.visits.iter().find(|visit| !is_over(visit)).map_or(Ok(()), |&(cell, stamp)| {
            let (site, cell) = (self.site(stamp), cell.describe(self.program.parts));
            Err(Error::Race(format!(
                "{site} touches {cell}, in no order with the end of that rank's call"
            )))
        })
    }

    fn outputs(
        &mut self,
        collective: Collective,
        rank: usize,
        lanes: usize,
    ) -> Result<Vec<Id>, Error> {
        let (ranks, parts) = (self.plan.ranks(), self.program.parts);
        let check = |index: usize| {
            let (block, lane, own) = (index / lanes, index % lanes, rank * lanes);
            let (wanted, from) = match collective {
                Collective::Allreduce => (lane, 0..ranks),
                Collective::Allgather => (lane, block..block + 1),
                Collective::ReduceScatter => (own + lane, 0..ranks),
                Collective::Alltoall => (own + lane, block..block + 1),
                Collective::Broadcast => (lane, self.plan.root..self.plan.root + 1),
            };
            let cell = Cell { rank, buffer: Buffer::Output, index };
            let content = self
                .memory
                .get(&cell.in_memory(self.plan, parts))
                .filter(|content| content.flagged.is_none());
            let value = content
                .and_then(|content| content.value)
                .unwrap_or_else(|| self.flow.unwritten(rank));
            let describe = |cell: usize, ranks: Vec<usize>| {
                format!("input[{}] of ranks {ranks:?}", cell / parts)
            };
            let held = match &self.flow.values[value].sum {
                Ok(sum) if sum.cell == wanted && sum.ranks().eq(from.clone()) => return Ok(value),
                Ok(sum) => describe(sum.cell, sum.ranks().collect()),
                Err(why) => why.to_string(),
            };
            Err(Error::WrongResult(format!(
                "{} ends with {held}, not {}",
                cell.describe(parts),
                describe(wanted, from.collect())
            )))
        };
        (0..collective.blocks(ranks)[1] * lanes).map(check).collect()
    }

    fn site(&self, (thread, steps): Stamp) -> Site {
        self.program.threads[thread].steps[steps as usize - 1].0
    }
}
