//! Runs a plan's schedule, over shared memory within a node and MPI's messages between nodes.
//!
//! A long message goes in parts, so scratch memory is bounded. The cells at its end are short or empty.

#![forbid(unsafe_code)]

use std::ops::Range;

use hlolink_contract::Collective;
use hlolink_plans::{self as plans, Place, Round, Schedule};

use super::blocks::{Blocks, Work, parts};
use super::request::Request;
use super::shared::{self, Exchange};
use crate::error::Result;
use crate::mpi::Comm;
use crate::reduce;

/// A whole number of elements of any type.
const GRAIN: usize = 16;
/// For each of the three parts of a workspace.
const MOST_BYTES: usize = 16 << 20;

/// Kept from call to call.
#[derive(Default)]
pub struct Workspace {
    temporaries: Vec<Vec<u8>>,
    outbox: Vec<u8>,
    inbox: Vec<u8>,
}

/// The collective whose plans serve this one, if any do.
pub fn planned_as(collective: Collective) -> Option<plans::Collective> {
    match collective {
        Collective::Allreduce { .. } | Collective::Barrier => Some(plans::Collective::Allreduce),
        Collective::Bcast { .. } => Some(plans::Collective::Broadcast),
        Collective::Allgather => Some(plans::Collective::Allgather),
        Collective::ReduceScatter { .. } => Some(plans::Collective::ReduceScatter),
        Collective::Alltoall => Some(plans::Collective::Alltoall),
        Collective::Reduce { .. }
        | Collective::Scan { .. }
        | Collective::Gather { .. }
        | Collective::Scatter { .. } => None,
    }
}

pub fn can_run(schedule: &Schedule) -> bool {
    widest(schedule) > 0
}

/// The most bytes that a cell can have. All ranks find the same.
fn widest(schedule: &Schedule) -> usize {
    (shared::CAPACITY / schedule.most_shared.max(1)).min(MOST_BYTES / schedule.most_cells.max(1))
        / GRAIN
        * GRAIN
}

/// `exchange` is missing where the rank shares memory with no other.
pub fn run(
    schedule: &Schedule,
    request: &Request<'_>,
    work: Work<'_>,
    mut exchange: Option<Exchange<'_>>,
    comm: &Comm,
    Workspace { temporaries, outbox, inbox }: &mut Workspace,
) -> Result<()> {
    let combine = request.combine().ok();
    // A barrier runs as an allreduce of one byte.
    let mut one_byte = [0];
    let Work { from: input, into: output } =
        if request.call.op.takes_tensor() { work } else { Work::in_place(&mut one_byte) };
    let total = output.length;
    let width =
        total.div_ceil(schedule.lanes).next_multiple_of(GRAIN).clamp(GRAIN, widest(schedule));
    let grow = |bytes: &mut Vec<u8>, length: usize| bytes.resize(length.max(bytes.len()), 0);
    temporaries.resize_with(schedule.temporaries.max(temporaries.len()), Vec::new);
    temporaries[..schedule.temporaries].iter_mut().for_each(|cell| grow(cell, width));
    let mut memory = Memory { input, output, temporaries, width, part: 0..0 };

    for part in parts(total, width * schedule.lanes) {
        memory.part = part;
        for round in &schedule.rounds {
            let Round { sends, receives, .. } = round;
            grow(outbox, round.outbox.len() * width);
            grow(inbox, receives.iter().map(|message| message.cells * width).sum());
            memory.pack(&round.outbox, outbox);
            let sized = |message: &plans::Message| (message.peer, message.cells * width);
            let on_node = exchange.as_mut().filter(|_| round.node_cells > 0);
            let publish = |slot: &mut [u8]| memory.pack(&round.shared, slot);
            let share = || {
                on_node
                    .map(|exchange| exchange.round(round.node_cells * width, publish))
                    .transpose()
            };
            let shared = comm.exchange(
                (sends.iter().map(sized), outbox),
                (receives.iter().map(sized), inbox),
                share,
            )?;
            for step in &round.steps {
                let arrived = match (step.from, &shared) {
                    (Place::Shared { peer, cell }, Some(shared)) => {
                        &shared.of(peer)[cell * width..]
                    }
                    (Place::Inbox(cell), _) => &inbox[cell * width..],
                    _ => &[],
                };
                memory.apply(
                    step.from,
                    arrived,
                    step.to,
                    step.lane,
                    combine.filter(|_| step.reduces).unwrap_or(<[u8]>::copy_from_slice),
                );
            }
        }
    }
    Ok(())
}

/// A rank's own cells.
struct Memory<'a> {
    input: Blocks<&'a [u8]>,
    output: Blocks<&'a mut [u8]>,
    temporaries: &'a mut [Vec<u8>],
    width: usize,
    /// The bytes of each block that are being worked on.
    part: Range<usize>,
}

impl Memory<'_> {
    /// A lane's bytes in a block.
    fn span(&self, lane: usize) -> Range<usize> {
        let [start, end] =
            [lane, lane + 1].map(|lane| self.part.end.min(self.part.start + lane * self.width));
        start..end
    }

    fn pack(&self, cells: &[(Place, usize)], into: &mut [u8]) {
        for (&(place, lane), cell) in cells.iter().zip(into.chunks_mut(self.width)) {
            self.visit(place, &[], lane, |offset, bytes| {
                cell[offset..][..bytes.len()].copy_from_slice(bytes)
            });
        }
    }

    /// Shows a cell's bytes, in as many pieces as they lie in. `arrived` begins with those of another rank's.
    #[inline]
    fn visit(&self, place: Place, arrived: &[u8], lane: usize, mut show: impl FnMut(usize, &[u8])) {
        let span = self.span(lane);
        match place {
            Place::Input(block) => self.input.visit(block, span, show),
            Place::Output(block) => self.output.visit(block, span, show),
            Place::Temporary(index) => show(0, &self.temporaries[index][..span.len()]),
            Place::Shared { .. } | Place::Inbox(_) => show(0, &arrived[..span.len()]),
        }
    }

    #[inline]
    fn apply(
        &mut self,
        from: Place,
        arrived: &[u8],
        to: Place,
        lane: usize,
        fold: reduce::Combine,
    ) {
        let span = self.span(lane);
        match to {
            Place::Output(block) => {
                let mut put = |offset, bytes: &[u8]| {
                    self.output.fold(block, span.start + offset, bytes, fold)
                };
                match from {
                    Place::Input(block) => self.input.visit(block, span.clone(), put),
                    Place::Temporary(index) => put(0, &self.temporaries[index][..span.len()]),
                    Place::Output(_) | Place::Shared { .. } | Place::Inbox(_) => {
                        put(0, &arrived[..span.len()])
                    }
                }
            }
            Place::Temporary(index) => {
                let mut cell = std::mem::take(&mut self.temporaries[index]);
                self.visit(from, arrived, lane, |offset, bytes| {
                    fold(&mut cell[offset..][..bytes.len()], bytes)
                });
                self.temporaries[index] = cell;
            }
            Place::Input(_) | Place::Shared { .. } | Place::Inbox(_) => {
                unreachable!("a schedule writes nowhere else")
            }
        }
    }
}
