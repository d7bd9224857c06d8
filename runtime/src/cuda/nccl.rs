//! NCCL's collectives, where they give StableHLO's results.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::LazyLock;

use cudarc::nccl::sys::{self, ncclDataType_t as Type, ncclRedOp_t as Operator, ncclResult_t};
use hlolink_contract::{DType, Kind, Mpi, Op, Reduction};
use libloading::os::unix::Library;

use super::{Memory, Stream};
use crate::error::{Error, Result};
use crate::mpi::Comm;

const LIBRARY: &str = "libnccl.so.2";
/// 2.10 has every function and type that is used here.
const OLDEST: i32 = 21_000;

/// Calls NCCL, once [`version`] has succeeded. It must stand in an `unsafe` block.
macro_rules! nccl {
    ($function:ident($($argument:expr),* $(,)?)) => { check(stringify!($function), sys::$function($($argument),*)) };
}

/// A communicator on one device, which lasts as long as the process.
#[derive(Clone, Copy)]
pub struct Nccl {
    raw: sys::ncclComm_t,
    context: usize,
    rank: usize,
    size: usize,
}

// SAFETY: any thread may use a communicator, and `world` lets one call run at a time.
unsafe impl Send for Nccl {}

/// Opens NCCL: the one in the process or the system's, or else the wheel's.
pub fn version() -> Result<i32> {
    static VERSION: LazyLock<Result<i32>> = LazyLock::new(|| {
        let wheels = hlolink_wheels::site_packages()
            .into_iter()
            .map(|site| site.join("nvidia/nccl/lib").join(LIBRARY));
        let mut version = 0;
        // SAFETY: NCCL's initialisers are safe to run. It stays open, so `cudarc` finds it by its name.
        unsafe {
            let opened = [LIBRARY.into()]
                .into_iter()
                .chain(wheels)
                .find_map(|path| Library::new(&path).ok());
            if opened.map(Library::into_raw).is_none() {
                return Err(Error::Unavailable(format!("NCCL ({LIBRARY}) is not installed")));
            }
            nccl!(ncclGetVersion(&mut version))?;
        }
        match version {
            OLDEST.. => Ok(version),
            _ => Err(Error::Unavailable("NCCL is older than 2.10".into())),
        }
    });
    VERSION.clone()
}

/// Whether NCCL has the op, and gives its right result on this type.
pub fn serves(call: &Mpi<'_>, dtype: DType) -> bool {
    call.op != Op::Scan && (!call.op.reduces() || arithmetic(dtype, call.reduction).is_some())
}

impl Nccl {
    /// Every rank of `comm` must call this, each on a device of its own. It fails on all or on none.
    pub fn connect(comm: Comm, stream: &Stream) -> Result<Result<Self>> {
        let (rank, size) = comm.place()?;
        let (mut id, mut raw) = (sys::ncclUniqueId { internal: [0; 128] }, null_mut());
        let everywhere = |outcome: Result<()>| {
            let elsewhere = || Error::Unavailable("NCCL did not start on another rank".into());
            let is_fine = comm.all(outcome.is_ok())?;
            Ok(outcome.and(is_fine.then_some(()).ok_or_else(elsewhere)))
        };
        // SAFETY: it writes the id.
        let made = if rank == 0 { unsafe { nccl!(ncclGetUniqueId(&mut id)) } } else { Ok(()) };
        if let Err(error) = everywhere(made)? {
            return Ok(Err(error));
        }
        comm.bcast(bytemuck::cast_slice_mut(&mut id.internal), 0)?;
        // Starting waits for the device, which must not be waiting for a peer that is also here.
        stream.drain()?;
        // SAFETY: the stream's context is current, and every rank has this id.
        let started = unsafe { nccl!(ncclCommInitRank(&mut raw, size as i32, id, rank as i32)) };
        everywhere(started)
            .map(|outcome| outcome.map(|()| Self { raw, context: stream.context(), rank, size }))
    }

    /// Puts the op on the stream for each element type, operand and result, as one group. Blocks must
    /// follow one another, and [`serves`] hold.
    pub fn run<'a>(
        self,
        stream: &Stream,
        call: &Mpi<'_>,
        mut tensors: impl Iterator<Item = (DType, Memory<'a>, Memory<'a>)>,
    ) -> Result<()> {
        if stream.context() != self.context {
            return Err(Error::Mismatch(
                "it is on another GPU than this communicator's first call; a rank has one GPU"
                    .into(),
            ));
        }
        // SAFETY: each group that is started is ended.
        unsafe {
            nccl!(ncclGroupStart())?;
            tensors
                .try_for_each(|(dtype, from, into)| self.enqueue(stream, call, dtype, from, into))
                .and(nccl!(ncclGroupEnd()))
        }
    }

    fn enqueue(
        self,
        stream: &Stream,
        call: &Mpi<'_>,
        dtype: DType,
        from: Memory<'_>,
        into: Memory<'_>,
    ) -> Result<()> {
        const BYTE: Type = Type::ncclUint8;
        let Self { raw: comm, rank, size, .. } = self;
        let (stream, root, send, receive) =
            (stream.raw.cast(), call.root as i32, from.pointer(), into.pointer());
        let (r#type, width, operator) =
            arithmetic(dtype, call.reduction).unwrap_or((BYTE, 1, Operator::ncclSum));
        let count = into.bytes / width;
        // SAFETY: the communicator is of the stream's context, and each count is that of its memory.
        unsafe {
            match call.op {
                _ if from.bytes == 0 => Ok(()),
                Op::Allreduce => {
                    nccl!(ncclAllReduce(send, receive, count, r#type, operator, comm, stream))
                }
                Op::Reduce => {
                    nccl!(ncclReduce(send, receive, count, r#type, operator, root, comm, stream))
                }
                Op::ReduceScatter => {
                    nccl!(ncclReduceScatter(send, receive, count, r#type, operator, comm, stream))
                }
                Op::Bcast => {
                    nccl!(ncclBroadcast(send, receive, into.bytes, BYTE, root, comm, stream))
                }
                Op::Allgather => {
                    nccl!(ncclAllGather(send, receive, from.bytes, BYTE, comm, stream))
                }
                op => (0..size).try_for_each(|peer| {
                    let flows = |from: usize, to: usize| match op {
                        Op::Gather => to as i32 == root,
                        Op::Scatter => from as i32 == root,
                        _ => true,
                    };
                    let from = if op.splits() { from.block(peer, size) } else { from };
                    let into = if op.joins() { into.block(peer, size) } else { into };
                    if flows(rank, peer) {
                        nccl!(ncclSend(
                            from.pointer(),
                            from.bytes,
                            BYTE,
                            peer as i32,
                            comm,
                            stream
                        ))?;
                    }
                    if flows(peer, rank) {
                        nccl!(ncclRecv(
                            into.pointer(),
                            into.bytes,
                            BYTE,
                            peer as i32,
                            comm,
                            stream
                        ))?;
                    }
                    Ok(())
                }),
            }
        }
    }
}

/// NCCL's type, its size and the operator. NCCL's `min` and `max` may drop a NaN, and it has no
/// bitwise operators, 16-bit integers or complex numbers.
fn arithmetic(dtype: DType, reduction: Reduction) -> Option<(Type, usize, Operator)> {
    use Reduction::{And, Max, Min, Or, Prod, Sum};
    let operator = match (dtype.kind(), reduction) {
        (Kind::Bool, Sum | Max | Or) | (Kind::Signed | Kind::Unsigned, Max) => Operator::ncclMax,
        (Kind::Bool, Prod | Min | And) | (Kind::Signed | Kind::Unsigned, Min) => Operator::ncclMin,
        (_, Sum) => Operator::ncclSum,
        (Kind::Signed | Kind::Unsigned | Kind::Float, Prod) => Operator::ncclProd,
        _ => return None,
    };
    let r#type = match dtype {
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
    Some((r#type, dtype.size() / if dtype.kind() == Kind::Complex { 2 } else { 1 }, operator))
}

fn check(call: &'static str, result: ncclResult_t) -> Result<()> {
    if result == ncclResult_t::ncclSuccess {
        return Ok(());
    }
    // SAFETY: it gives a static C string for any result.
    let message =
        unsafe { CStr::from_ptr(sys::ncclGetErrorString(result)) }.to_string_lossy().into();
    Err(Error::Library { call, message })
}
