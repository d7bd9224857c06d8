//! NCCL's collectives, where they give StableHLO's results.

mod api;

use std::ptr::null_mut;

pub use api::version;
use cudarc::nccl::sys::{
    ncclComm_t, ncclDataType_t as Type, ncclRedOp_t as Operator, ncclUniqueId,
};
use hlolink_contract::{Collective, DType, Kind, Reduction};

use self::api::nccl;
use super::request::Request;
use crate::device::{Memory, Stream};
use crate::error::{Error, Result};
use crate::mpi::Comm;

const BYTE: Type = Type::ncclUint8;

/// A communicator on one device.
pub struct Nccl {
    raw: ncclComm_t,
    context: usize,
    rank: usize,
    size: usize,
}

/// An operand and its result. Their blocks follow one another.
pub struct Tensor<'a> {
    pub dtype: DType,
    pub from: Memory<'a>,
    pub into: Memory<'a>,
}

/// How NCCL does a collective.
#[derive(Clone, Copy)]
enum Function {
    AllReduce(Arithmetic),
    Reduce(Arithmetic),
    ReduceScatter(Arithmetic),
    Broadcast,
    AllGather,
    /// A message from each rank that sends to each that receives.
    Messages,
}

#[derive(Clone, Copy)]
struct Arithmetic {
    element: Type,
    bytes: usize,
    operator: Operator,
}

// SAFETY: any thread may use a communicator, one at a time.
unsafe impl Send for Nccl {}

/// Whether NCCL has the op, and gives its right result on this type.
pub fn serves(collective: Collective, dtype: DType) -> bool {
    function(collective, dtype).is_some()
}

impl Nccl {
    /// Every rank of `comm` must call this, each on a device of its own. The inner result is NCCL's, which
    /// fails on all of them or on none.
    pub fn connect(comm: &Comm, stream: &Stream) -> Result<Result<Self>> {
        let (rank, size) = comm.place()?;
        let everywhere = |outcome: Result<()>| -> Result<Result<()>> {
            if comm.all(outcome.is_ok())? || outcome.is_err() {
                return Ok(outcome);
            }
            Ok(Err(Error::Unavailable("NCCL did not start on another rank".into())))
        };
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: it writes the id.
        let made = if rank == 0 { unsafe { nccl!(ncclGetUniqueId(&mut id)) } } else { Ok(()) };
        if let Err(error) = everywhere(made)? {
            return Ok(Err(error));
        }
        comm.bcast(bytemuck::cast_slice_mut(&mut id.internal), 0)?;
        // Starting waits for the device, which must not be waiting for a peer that is also here.
        stream.drain()?;
        let mut raw = null_mut();
        // SAFETY: the stream's context is current, and every rank has this id.
        let started = unsafe { nccl!(ncclCommInitRank(&mut raw, size as i32, id, rank as i32)) };
        Ok(everywhere(started)?.map(|()| Self { raw, context: stream.context(), rank, size }))
    }

    /// Puts the op on the stream for each tensor, as one group. [`serves`] must hold.
    pub fn run<'a>(
        &mut self,
        stream: &Stream,
        request: &Request<'_>,
        tensors: impl IntoIterator<Item = Tensor<'a>>,
    ) -> Result<()> {
        if stream.context() != self.context {
            return Err(Error::Mismatch(
                "it is on another GPU than this communicator's first call; a rank has one GPU"
                    .into(),
            ));
        }
        // SAFETY: each group that is started is ended.
        unsafe { nccl!(ncclGroupStart()) }?;
        let enqueued =
            tensors.into_iter().try_for_each(|tensor| self.enqueue(stream, request, tensor));
        // SAFETY: as above.
        enqueued.and(unsafe { nccl!(ncclGroupEnd()) })
    }

    fn enqueue(&self, on: &Stream, request: &Request<'_>, tensor: Tensor<'_>) -> Result<()> {
        let Tensor { dtype, from, into } = tensor;
        let [sent, received] = request.call.op.blocks(self.size);
        if from.bytes * received != into.bytes * sent {
            return Err(Error::Malformed("the call's result does not fit its operand".into()));
        }
        if from.bytes == 0 {
            return Ok(());
        }
        let function = function(request.collective, dtype).expect("NCCL serves the call");
        let (comm, stream) = (self.raw, on.raw().cast());
        let (send, receive) = (from.pointer(), into.pointer());
        let root = request.root() as i32;
        // SAFETY: `run` checked that the communicator is of the stream's context. Both memories hold
        // blocks of one length, as many as the op takes, and each count is that of one of them.
        unsafe {
            match function {
                Function::AllReduce(Arithmetic { element, bytes, operator }) => {
                    let count = into.bytes / bytes;
                    nccl!(ncclAllReduce(send, receive, count, element, operator, comm, stream))
                }
                Function::Reduce(Arithmetic { element, bytes, operator }) => {
                    let count = into.bytes / bytes;
                    nccl!(ncclReduce(send, receive, count, element, operator, root, comm, stream))
                }
                Function::ReduceScatter(Arithmetic { element, bytes, operator }) => {
                    let count = into.bytes / bytes;
                    nccl!(ncclReduceScatter(send, receive, count, element, operator, comm, stream))
                }
                Function::Broadcast => {
                    nccl!(ncclBroadcast(send, receive, into.bytes, BYTE, root, comm, stream))
                }
                Function::AllGather => {
                    nccl!(ncclAllGather(send, receive, from.bytes, BYTE, comm, stream))
                }
                Function::Messages => self.enqueue_messages(on, request, from, into),
            }
        }
    }

    fn enqueue_messages(
        &self,
        on: &Stream,
        request: &Request<'_>,
        from: Memory<'_>,
        into: Memory<'_>,
    ) -> Result<()> {
        let (comm, stream) = (self.raw, on.raw().cast());
        let op = request.call.op;
        for peer in 0..self.size {
            let from = if op.splits() { from.block(peer, self.size) } else { from };
            let into = if op.joins() { into.block(peer, self.size) } else { into };
            if request.sends(self.rank) && request.receives(peer) {
                // SAFETY: as in `enqueue`.
                unsafe {
                    nccl!(ncclSend(from.pointer(), from.bytes, BYTE, peer as i32, comm, stream))
                }?;
            }
            if request.sends(peer) && request.receives(self.rank) {
                // SAFETY: as in `enqueue`.
                unsafe {
                    nccl!(ncclRecv(into.pointer(), into.bytes, BYTE, peer as i32, comm, stream))
                }?;
            }
        }
        Ok(())
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        // SAFETY: the communicator is live, and NCCL first waits for the work that is queued on it.
        _ = unsafe { nccl!(ncclCommDestroy(self.raw)) };
    }
}

fn function(collective: Collective, dtype: DType) -> Option<Function> {
    match collective {
        Collective::Allreduce { reduction } => {
            arithmetic(dtype, reduction).map(Function::AllReduce)
        }
        Collective::Reduce { reduction, .. } => arithmetic(dtype, reduction).map(Function::Reduce),
        Collective::ReduceScatter { reduction } => {
            arithmetic(dtype, reduction).map(Function::ReduceScatter)
        }
        Collective::Bcast { .. } => Some(Function::Broadcast),
        Collective::Allgather => Some(Function::AllGather),
        Collective::Gather { .. } | Collective::Scatter { .. } | Collective::Alltoall => {
            Some(Function::Messages)
        }
        Collective::Scan { .. } | Collective::Barrier => None,
    }
}

/// NCCL's `min` and `max` may drop a NaN, and it has no bitwise operators, 16-bit integers or complex numbers.
#[expect(clippy::wildcard_enum_match_arm, reason = "NCCL lacks any type that is not listed")]
fn arithmetic(dtype: DType, reduction: Reduction) -> Option<Arithmetic> {
    use Reduction::{And, Max, Min, Or, Prod, Sum};
    let operator = match (dtype.kind(), reduction) {
        (Kind::Bool, Sum | Max | Or) | (Kind::Signed | Kind::Unsigned, Max) => Operator::ncclMax,
        (Kind::Bool, Prod | Min | And) | (Kind::Signed | Kind::Unsigned, Min) => Operator::ncclMin,
        (_, Sum) => Operator::ncclSum,
        (Kind::Signed | Kind::Unsigned | Kind::Float, Prod) => Operator::ncclProd,
        _ => return None,
    };
    let element = match dtype {
        DType::I8 => Type::ncclInt8,
        DType::I1 | DType::UI8 => Type::ncclUint8,
        DType::I32 => Type::ncclInt32,
        DType::UI32 => Type::ncclUint32,
        DType::I64 => Type::ncclInt64,
        DType::UI64 => Type::ncclUint64,
        DType::F16 => Type::ncclFloat16,
        DType::BF16 => Type::ncclBfloat16,
        DType::F32 | DType::C64 => Type::ncclFloat32,
        DType::F64 | DType::C128 => Type::ncclFloat64,
        _ => return None,
    };
    let bytes = if dtype.kind() == Kind::Complex { dtype.size() / 2 } else { dtype.size() };
    Some(Arithmetic { element, bytes, operator })
}
