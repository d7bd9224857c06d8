//! NCCL's collectives, where they give StableHLO's results.

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::LazyLock;

use cudarc::driver::sys::CUstream;
use cudarc::nccl::sys::{
    ncclComm_t, ncclDataType_t as Type, ncclRedOp_t as Operator, ncclUniqueId,
};
use hlolink_contract::{DType, Kind, Mpi, Op, Reduction};
use libloading::os::unix::Library;

use super::{Memory, Stream};
use crate::error::{Error, Result};
use crate::mpi::Comm;

const LIBRARY: &str = "libnccl.so.2";
/// 2.10 has every function and type that is used here.
const OLDEST: i32 = 21_000;

/// Declares the functions that are used. `cudarc` has their types, but does not look for the library
/// under the one name that a wheel or a run-time package gives it.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Api { $($name: unsafe extern "C" fn($($parameter),*) -> $result),* }

        impl Api {
            /// # Safety
            /// The library must be NCCL, and stay open.
            unsafe fn of(library: &Library) -> Option<Self> {
                // SAFETY: the caller's promise.
                unsafe { Some(Self { $($name: *library.get(stringify!($name)).ok()?),* }) }
            }
        }
    };
}

type Data = *mut c_void;
/// An `ncclResult_t`, which is zero for success. A newer NCCL has values that `cudarc`'s enum lacks.
type Code = u32;

functions! {
    ncclGetVersion(&mut i32) -> Code;
    ncclGetErrorString(Code) -> *const c_char;
    ncclGetUniqueId(&mut ncclUniqueId) -> Code;
    ncclCommInitRank(&mut ncclComm_t, i32, ncclUniqueId, i32) -> Code;
    ncclGroupStart() -> Code;
    ncclGroupEnd() -> Code;
    ncclAllReduce(Data, Data, usize, Type, Operator, ncclComm_t, CUstream) -> Code;
    ncclReduce(Data, Data, usize, Type, Operator, i32, ncclComm_t, CUstream) -> Code;
    ncclReduceScatter(Data, Data, usize, Type, Operator, ncclComm_t, CUstream) -> Code;
    ncclBroadcast(Data, Data, usize, Type, i32, ncclComm_t, CUstream) -> Code;
    ncclAllGather(Data, Data, usize, Type, ncclComm_t, CUstream) -> Code;
    ncclSend(Data, usize, Type, i32, ncclComm_t, CUstream) -> Code;
    ncclRecv(Data, usize, Type, i32, ncclComm_t, CUstream) -> Code;
}

/// Calls NCCL. It must stand in an `unsafe` block.
macro_rules! nccl {
    ($function:ident($($argument:expr),* $(,)?)) => {
        api().and_then(|api| api.check(stringify!($function), (api.$function)($($argument),*)))
    };
}

/// A communicator on one device, which lasts as long as the process.
#[derive(Clone, Copy)]
pub struct Nccl {
    raw: ncclComm_t,
    context: usize,
    rank: usize,
    size: usize,
}

// SAFETY: any thread may use a communicator, and the handlers let one call run at a time.
unsafe impl Send for Nccl {}

pub fn version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: it writes the version.
    unsafe { nccl!(ncclGetVersion(&mut version)) }?;
    if version >= OLDEST { Ok(version) } else { Err(too_old()) }
}

/// Whether NCCL has the op, and gives its right result on this type.
pub fn serves(call: &Mpi<'_>, dtype: DType) -> bool {
    call.op != Op::Scan && (!call.op.reduces() || arithmetic(dtype, call.reduction).is_some())
}

impl Nccl {
    /// Every rank of `comm` must call this, each on a device of its own. It fails on all or on none.
    pub fn connect(comm: Comm, stream: &Stream) -> Result<Result<Self>> {
        let (rank, size) = comm.place()?;
        let (mut id, mut raw) = (ncclUniqueId { internal: [0; 128] }, null_mut());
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
            (stream.raw, call.root as i32, from.pointer(), into.pointer());
        let (r#type, width, operator) =
            arithmetic(dtype, call.reduction).unwrap_or((BYTE, 1, Operator::ncclSum));
        let count = into.bytes / width;
        let [sent, received] = call.op.blocks(size);
        if from.bytes * received != into.bytes * sent {
            return Err(Error::Malformed("the call's result does not fit its operand".into()));
        }
        // SAFETY: `run` checked that the communicator is of the stream's context. Both memories hold
        // blocks of one length, as many as the op takes, and each count is that of one of them.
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

/// Opens NCCL: the one in the process or the system's, or else the wheel's.
fn api() -> Result<&'static Api> {
    static API: LazyLock<Result<Api>> = LazyLock::new(|| {
        let wheels = hlolink_wheels::site_packages()
            .into_iter()
            .map(|site| site.join("nvidia/nccl/lib").join(LIBRARY));
        // SAFETY: NCCL's initialisers are safe to run, and it is never unloaded.
        unsafe {
            let opened = [LIBRARY.into()]
                .into_iter()
                .chain(wheels)
                .find_map(|path| Library::new(&path).ok());
            let opened = opened
                .ok_or_else(|| Error::Unavailable(format!("NCCL ({LIBRARY}) is not installed")))?;
            Api::of(&ManuallyDrop::new(opened)).ok_or_else(too_old)
        }
    });
    API.as_ref().map_err(Clone::clone)
}

fn too_old() -> Error {
    Error::Unavailable("NCCL is older than 2.10".into())
}

impl Api {
    fn check(&self, call: &'static str, result: Code) -> Result<()> {
        if result == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any result.
        let message =
            unsafe { CStr::from_ptr((self.ncclGetErrorString)(result)) }.to_string_lossy().into();
        Err(Error::Library { call, message })
    }
}
