//! Collectives through MPI, which reaches any node.

#![forbid(unsafe_code)]

use super::blocks::{Work, parts};
use super::request::Request;
use crate::error::Result;
use crate::mpi::{Comm, MOST_BYTES};
use crate::pairing::{Description, Names};

/// Blocks that MPI cannot take as they lie are packed into about this many bytes at a time.
const PACKED: usize = 4 << 20;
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
        work.into.data.fill(0);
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
                from.read(block, part.start, bytes);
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
