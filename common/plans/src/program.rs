//! A plan as threads of steps on single cells.
//!
//! A cell is a chunk, or an equal part of one where groups of blocks share ops.

use std::fmt;

use crate::format::{Buffer, Collective, Link, Name, Plan};

pub struct Program {
    /// The cells of one chunk.
    pub parts: usize,
    pub threads: Vec<Thread>,
    pub counters: Vec<Counter>,
}

/// A threadblock.
pub struct Thread {
    pub rank: usize,
    pub steps: Vec<(Site, Action)>,
}

/// Where in the plan a step comes from.
#[derive(Clone, Copy)]
pub struct Site {
    pub rank: usize,
    pub block: usize,
    pub op: usize,
    pub name: Name,
    pub is_piped: bool,
}

pub enum Action {
    Signal(usize),
    /// Takes one signal.
    Wait(usize),
    /// Waits for all of a counter's signals, and takes none.
    Meet(usize),
    /// Reduces the sources, and writes that to each target.
    Move {
        sources: Vec<(Cell, Form)>,
        targets: Vec<(Cell, Form)>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cell {
    pub rank: usize,
    pub buffer: Buffer,
    pub index: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    Packets,
    /// Packets that are read once their flags show that they have arrived.
    Awaited,
}

pub struct Counter {
    pub what: Counted,
    pub initial: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Counted {
    /// One direction of the `number`-th channel of its kind between two ranks.
    Channel {
        link: Link,
        from: usize,
        to: usize,
        number: usize,
    },
    Semaphore {
        rank: usize,
        id: usize,
    },
    /// One use of a barrier.
    Barrier {
        rank: usize,
        id: usize,
        blocks: usize,
        generation: usize,
    },
}

impl Cell {
    /// The same cell by its one true name, where a plan in place has two for it.
    pub fn in_memory(self, plan: &Plan, parts: usize) -> Self {
        let own = &plan.gpus[self.rank];
        let moved = |buffer, chunks: usize| Self {
            buffer,
            index: self.index + self.rank * chunks * parts,
            ..self
        };
        match (plan.inplace.then(|| plan.collective.parse()), self.buffer) {
            (Some(Ok(Collective::Allgather)), Buffer::Input) => {
                moved(Buffer::Output, own.input_chunks)
            }
            (Some(Ok(Collective::ReduceScatter)), Buffer::Output) => {
                moved(Buffer::Input, own.output_chunks)
            }
            (Some(Ok(Collective::Allgather)), _) | (None, _) => self,
            (_, Buffer::Output) => moved(Buffer::Input, 0),
            _ => self,
        }
    }

    pub fn describe(self, parts: usize) -> String {
        format!("{}[{}] of rank {}", self.buffer, self.index / parts, self.rank)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}, block {}, op {} ({})", self.rank, self.block, self.op, self.name)
    }
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Channel { link, from, to, number } => {
                write!(f, "{link} channel {number} from rank {from} to rank {to}")
            }
            Self::Semaphore { rank, id } => write!(f, "semaphore {id} of rank {rank}"),
            Self::Barrier { rank, id, blocks, .. } => {
                write!(f, "barrier {id} of rank {rank}, for {blocks} blocks")
            }
        }
    }
}
