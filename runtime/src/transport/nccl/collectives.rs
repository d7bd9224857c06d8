//! NCCL's collectives, where they give StableHLO's results.

use cudarc::nccl::sys::{ncclDataType_t as Type, ncclRedOp_t as Operator};
use hlolink_contract::{Collective, DType, Kind, Reduction};

use super::api::nccl;
use super::comm::{BYTE, Nccl, as_one_group};
use super::extremes::{key_type, with_keys};
use super::messages::Message;
use super::tensor::Tensor;
use crate::buffer::Buffer;
use crate::device::{Held, Memory, Stream, one_after_another};
use crate::error::{Error, Result};
use crate::transport::request::Request;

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

/// Whether NCCL has the op, and gives its right result on this type.
pub fn serves(collective: Collective, dtype: DType) -> bool {
    function(collective, key_type(collective, dtype).unwrap_or(dtype)).is_some()
}

impl Nccl {
    /// Puts the op on the stream for each tensor, as one group. [`serves`] must hold.
    pub fn run(
        &mut self,
        stream: &Stream,
        request: &Request<'_>,
        tensors: &[Tensor<'_>],
    ) -> Result<()> {
        self.check_context(stream)?;
        let [sent, received] = request.call.op.blocks(self.size);
        if tensors.iter().any(|tensor| tensor.from.bytes * received != tensor.into.bytes * sent) {
            return Err(Error::Malformed("the call's result does not fit its operand".into()));
        }
        self.collectives += 1;
        let what = format!("{} at {}", request.call.op.source_name(), request.site);
        with_keys(stream, request.collective, self.rank, tensors, |tensors| {
            let mut tensors = tensors.iter().filter(|tensor| tensor.from.bytes > 0);
            as_one_group(stream, what, || {
                tensors.try_for_each(|&tensor| self.enqueue(stream, request, tensor))
            })
        })
    }

    /// Has an allreduce run on copies of the operands, beside the stream's later work.
    pub fn start(
        &mut self,
        stream: &Stream,
        request: &Request<'_>,
        operands: &[Buffer<'_>],
    ) -> Result<Held> {
        self.check_context(stream)?;
        let side = self.side.clone();
        let mut held = Held::copy_of(stream, operands)?;
        side.after(stream, |side| {
            let in_place = |((offset, own), operand): ((usize, Memory<'_>), &Buffer<'_>)| {
                Tensor::in_place(operand.shape().dtype, held.memory().at(offset, own.bytes))
            };
            let tensors: Vec<_> = one_after_another(operands).zip(operands).map(in_place).collect();
            self.run(side, request, &tensors)?;
            held.is_filled_by(side)
        })?;
        Ok(held)
    }

    fn enqueue(&self, on: &Stream, request: &Request<'_>, tensor: Tensor<'_>) -> Result<()> {
        let Tensor { dtype, from, into } = tensor;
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
        let op = request.call.op;
        for peer in 0..self.size {
            let from = if op.splits() { from.block(peer, self.size) } else { from };
            let into = if op.joins() { into.block(peer, self.size) } else { into };
            if request.sends(self.rank) && request.receives(peer) {
                Message { comm: self, peer, memory: from, is_sent: true }.enqueue(on)?;
            }
            if request.sends(peer) && request.receives(self.rank) {
                Message { comm: self, peer, memory: into, is_sent: false }.enqueue(on)?;
            }
        }
        Ok(())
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
