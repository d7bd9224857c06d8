//! Collectives through MPI, which reaches any node.

use hlolink_contract::Op;

use super::blocks::{Blocks, parts};
use super::{Request, Work};
use crate::error::Result;
use crate::mpi::{Comm, MOST_BYTES};
use crate::pairing::Description;

/// Blocks that MPI cannot take as they lie are staged through about this many bytes at a time.
const STAGED: usize = 4 << 20;
const LEAST_STAGED_BLOCK: usize = 16 << 10;

/// Room to stage an operand and a result, kept from call to call.
pub type Scratch = [Vec<u8>; 2];

pub fn run(
    comm: Comm,
    rank: usize,
    scratch: &mut Scratch,
    request: &Request<'_>,
    work: &mut Work<'_>,
) -> Result<()> {
    let (op, dtype, reduction, root) =
        (request.call.op, request.dtype(), request.call.reduction, request.root());
    match (work, op) {
        (Work::InPlace(data), Op::Allreduce) => comm.allreduce(data, dtype, reduction),
        (Work::InPlace(data), Op::Reduce) => comm.reduce(data, dtype, reduction, root),
        (Work::InPlace(data), Op::Scan) => comm.scan(data, dtype, reduction),
        (Work::InPlace(data), Op::Bcast) => comm.bcast(data, root),
        (Work::InPlace(_), _) => comm.barrier(),
        // An empty slice may lie at address 1, which is Open MPI's `MPI_IN_PLACE`.
        (Work::Blocks(from, _), _) if from.length == 0 => Ok(()),
        (Work::Blocks(from, into), _) => {
            let (sends, receives) = (op != Op::Scatter || rank == root, request.has_result(rank));
            staged(from, into, scratch, [sends, receives], |from, into| match op {
                Op::ReduceScatter => comm.reduce_scatter(from, into, dtype, reduction),
                _ => comm.move_blocks(op, from, into, root),
            })
        }
    }
}

/// Has every rank check that all ask for the same.
pub fn compare(comm: Comm, request: &Request<'_>) -> Result<()> {
    let (rank, size) = comm.place()?;
    let mut signatures = vec![0u64; size];
    let own = request.signature().to_ne_bytes();
    comm.move_blocks(Op::Allgather, &own, bytemuck::cast_slice_mut(&mut signatures), 0)?;
    let Some(dissenter) = signatures.iter().position(|&other| other != signatures[0]) else {
        return Ok(());
    };
    // Each rank differs from one of these two.
    let [first, other] = [0, dissenter].map(|speaker| description_of(speaker, comm, request));
    Err(match signatures[rank] == signatures[0] {
        true => request.disagreement(rank, dissenter, &other?),
        false => request.disagreement(rank, 0, &first?),
    })
}

/// Every rank must call this.
fn description_of(speaker: usize, comm: Comm, request: &Request<'_>) -> Result<Description> {
    /// If the speaker is in another kind of collective altogether, any bytes may come for its length.
    const LONGEST: usize = 64 << 20;
    let mut bytes = request.describe().to_bytes();
    let mut length = bytes.len().to_ne_bytes();
    comm.bcast(&mut length, speaker)?;
    bytes.resize(usize::from_ne_bytes(length).min(LONGEST), 0);
    comm.bcast(&mut bytes, speaker)?;
    Ok(Description::from_bytes(&bytes))
}

/// Calls `call` on blocks that follow one another: the buffers themselves, or parts of them in turn.
fn staged(
    from: &Blocks<&[u8]>,
    into: &mut Blocks<&mut [u8]>,
    [packed, unpacked]: &mut Scratch,
    [sends, receives]: [bool; 2],
    call: impl Fn(&[u8], &mut [u8]) -> Result<()>,
) -> Result<()> {
    let ranks = from.count.max(into.count);
    if from.is_contiguous() && into.is_contiguous() && from.length * ranks <= MOST_BYTES {
        return call(from.data, into.data);
    }
    for part in parts(from.length, (STAGED / ranks).next_multiple_of(LEAST_STAGED_BLOCK)) {
        packed.resize(from.count * part.len(), 0);
        unpacked.resize(into.count * part.len(), 0);
        for (block, bytes) in packed.chunks_mut(part.len()).enumerate().filter(|_| sends) {
            from.read(block, part.start, bytes);
        }
        call(packed, unpacked)?;
        for (block, bytes) in unpacked.chunks(part.len()).enumerate().filter(|_| receives) {
            into.write(block, part.start, bytes);
        }
    }
    Ok(())
}
