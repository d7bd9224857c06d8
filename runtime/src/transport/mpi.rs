//! Collectives through MPI, which reaches any node.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::blocks::{BlockWork, Work, parts};
use super::request::Request;
use super::uneven::{Block, UnevenWork};
use crate::error::Result;
use crate::memory::Writes;
use crate::mpi::{Comm, MOST_BYTES};
use crate::pairing::{Description, Names};

/// Blocks that MPI cannot take as they lie are packed into about this many bytes at a time.
const PACKED: usize = 4 << 20;
const MOST_UNEVEN: usize = 64 << 20;
const LEAST_PACKED_BLOCK: usize = 16 << 10;

/// Room to pack an operand and a result, kept from call to call.
#[derive(Default)]
pub struct Scratch {
    operand: Vec<u8>,
    result: Vec<u8>,
}

pub fn run(
    comm: &Comm,
    rank: usize,
    scratch: &mut Scratch,
    request: &Request<'_>,
    mut work: Work<'_>,
) -> Result<()> {
    let blocks = work.from.count.max(work.into.count);
    // MPI takes one block of any length in pieces.
    let is_countable = blocks == 1 || work.block_bytes() * blocks <= MOST_BYTES;
    if work.is_contiguous() && is_countable {
        comm.collective(request.collective, request.dtype(), work.from.data, work.into.data)?;
    } else {
        run_packed(comm, rank, scratch, request, &mut work)?;
    }
    if !request.receives(rank) {
        work.zero(0..work.block_bytes());
    }
    Ok(())
}

/// The same for an op with counts. All ranks make the same number of MPI's calls, however their blocks lie.
pub fn run_uneven(
    comm: &Comm,
    (rank, size): (usize, usize),
    Scratch { operand, result }: &mut Scratch,
    request: &Request<'_>,
    mut work: UnevenWork<'_>,
) -> Result<()> {
    let (collective, dtype) = (request.collective, request.dtype());
    // A rank that packs needs room for a part of each block.
    let most = (MOST_UNEVEN / size).next_multiple_of(LEAST_PACKED_BLOCK);
    for part in parts(work.longest, most) {
        // MPI's reduction takes no places, only lengths.
        let may_skip = !request.call.op.reduces() || work.longest <= most;
        let sent_in_place = as_they_lie(work.sent, &part).filter(|_| may_skip);
        let received_in_place = as_they_lie(work.received, &part);
        let sent = sent_in_place.clone().unwrap_or_else(|| packed(work.sent, &part, operand));
        let received =
            received_in_place.clone().unwrap_or_else(|| packed(work.received, &part, result));
        if sent_in_place.is_none() && request.sends(rank) {
            for (block, place) in sent.iter().enumerate() {
                work.read(block, part.start, &mut operand[place.clone()], Writes::ToCache);
            }
        }
        let from = if sent_in_place.is_some() { work.from } else { &operand[..] };
        let into = if received_in_place.is_some() { &mut *work.into } else { &mut result[..] };
        comm.uneven_collective(collective, dtype, (from, &sent), (into, &received))?;
        if !request.receives(rank) {
            work.zero(part);
        } else if received_in_place.is_none() {
            for (block, place) in received.into_iter().enumerate() {
                work.write(block, part.start, &result[place]);
            }
        }
    }
    Ok(())
}

/// Has every rank check that all ask for the same.
pub fn compare(comm: &Comm, names: &Names, request: &Request<'_>) -> Result<()> {
    let (rank, _) = comm.place()?;
    let signatures = comm.allgather(&request.signature())?;
    let Some(dissenter) = signatures.iter().position(|&other| other != signatures[0]) else {
        return Ok(());
    };
    // Each rank differs from one of these two.
    let first = description_of(0, comm, request);
    let other = description_of(dissenter, comm, request);
    let (peer, theirs) =
        if signatures[rank] == signatures[0] { (dissenter, other?) } else { (0, first?) };
    Err(request.describe().disagreement(&names.of(rank), &names.of(peer), &theirs))
}

/// Every rank must call this.
fn description_of(speaker: usize, comm: &Comm, request: &Request<'_>) -> Result<Description> {
    /// If the speaker is in another kind of collective altogether, any bytes may come for its length.
    const LONGEST: usize = 64 << 20;
    let bytes = comm.bcast_vec(request.describe().to_bytes(), speaker, LONGEST)?;
    Ok(Description::from_bytes(&bytes))
}

/// Gives MPI a part of each block at a time, one after another.
fn run_packed(
    comm: &Comm,
    rank: usize,
    Scratch { operand, result }: &mut Scratch,
    request: &Request<'_>,
    Work { from, into }: &mut Work<'_>,
) -> Result<()> {
    let most = (PACKED / from.count.max(into.count)).next_multiple_of(LEAST_PACKED_BLOCK);
    for part in parts(from.length, most) {
        operand.resize(from.count * part.len(), 0);
        result.resize(into.count * part.len(), 0);
        if request.sends(rank) {
            for (block, bytes) in operand.chunks_mut(part.len()).enumerate() {
                from.read(block, part.start, bytes, Writes::ToCache);
            }
        }
        comm.collective(request.collective, request.dtype(), operand, result)?;
        if request.receives(rank) {
            for (block, bytes) in result.chunks(part.len()).enumerate() {
                into.write(block, part.start, bytes);
            }
        }
    }
    Ok(())
}

/// Where a part of each block lies in its tensor, if MPI can take them from there.
fn as_they_lie(blocks: &[Block], part: &Range<usize>) -> Option<Vec<Range<usize>>> {
    let place = |block: &Block| {
        let Range { start, end } = block.clip(part.clone());
        let place = if start == end { 0..0 } else { block.start + start..block.start + end };
        Some(place).filter(|place| block.is_contiguous() && place.end <= MOST_BYTES)
    };
    blocks.iter().map(place).collect()
}

/// Makes room for a part of each block, one after another, and gives their places.
fn packed(blocks: &[Block], part: &Range<usize>, room: &mut Vec<u8>) -> Vec<Range<usize>> {
    let mut end = 0;
    let place = |block: &Block| {
        let start = end;
        end += block.clip(part.clone()).len();
        start..end
    };
    let places = blocks.iter().map(place).collect();
    room.resize(end, 0);
    places
}
