//! The function table between hlolink's runtime and its MPI adapters.
//!
//! Each family of MPI gives handles and constants its own types and values. An adapter is built for
//! one family and hides them, so the runtime is the same file under all. Every function that returns
//! a [`Code`] wraps the MPI call of its name, and has that call's preconditions.

use std::ffi::{CStr, c_char, c_int};

use hlolink_contract::{Collective, Op};

/// The adapter's one symbol, an [`Adapter`].
pub const SYMBOL: &CStr = c"HLOLINK_MPI_ADAPTER";

/// Changes whenever [`Adapter`] does, and with each new op.
pub const VERSION: u32 = 6 << 16 | Op::ALL.len() as u32;

/// MPI's return code. Zero is success.
pub type Code = c_int;

/// The bits of an `MPI_Comm`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Comm(pub u64);

/// The bits of an `MPI_Request`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Request(pub u64);

/// What `iprobe` saw.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Probed {
    pub is_found: c_int,
    pub source: c_int,
    pub bytes: c_int,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

/// How MPI combines elements: with its own sum, or with a function of ours.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Combiner {
    /// For an op that only moves bytes.
    None,
    SumF32,
    SumF64,
    SumU32,
    SumU64,
    /// `combine` gets `data`, and folds `from` into `into`. It must be commutative. `size` is 1, 2, 4, 8 or 16.
    Custom {
        size: usize,
        data: usize,
        combine: unsafe extern "C" fn(data: usize, into: *mut u8, from: *const u8, bytes: usize),
    },
}

/// The data of a collective. An op that works in place uses only `into`.
#[repr(C)]
pub struct Buffers {
    pub from: *const u8,
    pub into: *mut u8,
    /// Of one rank's block.
    pub bytes: c_int,
    pub combiner: Combiner,
}

/// The data of a collective whose blocks differ in length.
#[repr(C)]
pub struct UnevenBuffers {
    pub from: *const u8,
    pub into: *mut u8,
    pub sent: Places,
    pub received: Places,
    pub combiner: Combiner,
}

/// Where blocks lie, in the combiner's elements. Both lists have an entry for each rank, or on a side that is
/// not cut one entry.
#[repr(C)]
pub struct Places {
    pub starts: *const c_int,
    pub counts: *const c_int,
}

/// What a function of MPI returned, with its name.
#[repr(C)]
pub struct Outcome {
    pub code: Code,
    pub function: *const c_char,
}

#[repr(C)]
pub struct Adapter {
    pub version: u32,
    pub is_initialized: extern "C" fn() -> bool,
    pub is_finalized: extern "C" fn() -> bool,
    pub init_thread: unsafe extern "C" fn(ThreadLevel) -> Code,
    pub query_thread: unsafe extern "C" fn() -> ThreadLevel,
    pub is_thread_main: unsafe extern "C" fn() -> bool,
    /// Has MPI call `hook` at the start of `MPI_Finalize`, whoever calls that.
    pub on_finalize: unsafe extern "C" fn(hook: extern "C" fn()) -> Code,
    pub finalize: unsafe extern "C" fn() -> Code,
    pub abort: unsafe extern "C" fn(status: c_int) -> Code,
    /// Writes as much of the message as fits, and returns its length.
    pub error_string: unsafe extern "C" fn(code: Code, text: *mut u8, capacity: usize) -> usize,
    /// Leaves a number with the launcher, under a name. A failure never ends the job.
    pub publish: unsafe extern "C" fn(name: *const c_char, number: c_int) -> Code,
    /// Gives false if nobody has published the name, or the launcher keeps no names.
    pub look_up: unsafe extern "C" fn(name: *const c_char, number: &mut c_int) -> bool,

    pub comm_world: extern "C" fn() -> Comm,
    pub comm_rank: unsafe extern "C" fn(Comm, &mut c_int) -> Code,
    pub comm_size: unsafe extern "C" fn(Comm, &mut c_int) -> Code,
    /// The world's rank for one of the communicator's. It is negative for a process of another world.
    pub world_rank: unsafe extern "C" fn(Comm, rank: c_int, &mut c_int) -> Code,
    /// The duplicate returns errors instead of ending the job.
    pub comm_dup: unsafe extern "C" fn(Comm, &mut Comm) -> Code,
    pub comm_create_group:
        unsafe extern "C" fn(Comm, ranks: *const c_int, count: c_int, &mut Comm) -> Code,
    pub comm_free: unsafe extern "C" fn(Comm) -> Code,
    /// Gives false for a null communicator or an intercommunicator.
    pub comm_f2c: unsafe extern "C" fn(handle: c_int, &mut Comm) -> bool,
    /// The first of the communicator's ranks that is on the caller's node. Collective.
    pub node_leader: unsafe extern "C" fn(Comm, &mut c_int) -> Code,
    /// Lets MPI move messages that are in flight.
    pub progress: unsafe extern "C" fn(Comm) -> Code,

    pub collective: unsafe extern "C" fn(Comm, &Collective, &Buffers) -> Outcome,
    /// For an op that splits or joins.
    pub uneven_collective: unsafe extern "C" fn(Comm, &Collective, &UnevenBuffers) -> Outcome,
    /// Starts to sum a number over the ranks, in place.
    pub isum: unsafe extern "C" fn(Comm, *mut i64, &mut Request) -> Code,

    pub isend: unsafe extern "C" fn(
        Comm,
        *const u8,
        bytes: c_int,
        to: c_int,
        tag: c_int,
        &mut Request,
    ) -> Code,
    /// A negative `from` stands for any source.
    pub irecv: unsafe extern "C" fn(
        Comm,
        *mut u8,
        capacity: c_int,
        from: c_int,
        tag: c_int,
        &mut Request,
    ) -> Code,
    /// Looks for a message that has come. `from` is as for `irecv`.
    pub iprobe: unsafe extern "C" fn(Comm, from: c_int, tag: c_int, &mut Probed) -> Code,
    // In these two, `source` is that of a receive that is done.
    pub wait: unsafe extern "C" fn(Comm, &mut Request, source: &mut c_int) -> Code,
    pub test:
        unsafe extern "C" fn(Comm, &mut Request, is_done: &mut c_int, source: &mut c_int) -> Code,
}

impl Combiner {
    /// The bytes of one element.
    pub const fn size(self) -> usize {
        match self {
            Self::None => 1,
            Self::SumF32 | Self::SumU32 => 4,
            Self::SumF64 | Self::SumU64 => 8,
            Self::Custom { size, .. } => size,
        }
    }
}
