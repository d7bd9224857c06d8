//! Collective calls.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use hlolink_mpi_abi::{Code, Combiner, Comm, Request};
use mpi::ffi::{self, MPI_Datatype, MPI_Op, RSMPI_UINT8_T as BYTE};

use crate::communicators::raw;

/// `MPI_IN_PLACE` is a cast in a macro, which the `mpi` crate cannot see.
const IN_PLACE: *const c_void =
    (if size_of::<ffi::MPI_Comm>() == size_of::<c_int>() { usize::MAX } else { 1 }) as _;

/// An MPI operator gets no data of its own, so the one operator reads its function here. The runtime
/// makes one call at a time.
static CURRENT: Mutex<Option<Combiner>> = Mutex::new(None);

pub unsafe extern "C" fn barrier(comm: Comm) -> Code {
    ffi::MPI_Barrier(raw(comm))
}

pub unsafe extern "C" fn allreduce(
    comm: Comm,
    data: *mut u8,
    count: c_int,
    combiner: Combiner,
) -> Code {
    let (datatype, op) = select(combiner);
    ffi::MPI_Allreduce(IN_PLACE, data.cast(), count, datatype, op, raw(comm))
}

pub unsafe extern "C" fn isum(comm: Comm, number: *mut i64, request: &mut Request) -> Code {
    let (datatype, op) = select(Combiner::SumU64);
    let request = std::ptr::from_mut(request).cast();
    ffi::MPI_Iallreduce(IN_PLACE, number.cast(), 1, datatype, op, raw(comm), request)
}

pub unsafe extern "C" fn bcast(comm: Comm, data: *mut u8, bytes: c_int, root: c_int) -> Code {
    ffi::MPI_Bcast(data.cast(), bytes, BYTE, root, raw(comm))
}

pub unsafe extern "C" fn reduce(
    comm: Comm,
    data: *mut u8,
    count: c_int,
    combiner: Combiner,
    root: c_int,
) -> Code {
    let ((datatype, op), mut rank) = (select(combiner), 0);
    check!(ffi::MPI_Comm_rank(raw(comm), &mut rank));
    let copy;
    let (from, into) = match root {
        _ if rank != root => (data.cast_const().cast(), std::ptr::null_mut()),
        0 => (IN_PLACE, data),
        // MPICH 4.0 crashes on a large reduce in place at any other root.
        _ => {
            copy = std::slice::from_raw_parts(data, count as usize * combiner.size()).to_vec();
            (copy.as_ptr().cast(), data)
        }
    };
    ffi::MPI_Reduce(from, into.cast(), count, datatype, op, root, raw(comm))
}

pub unsafe extern "C" fn scan(comm: Comm, data: *mut u8, count: c_int, combiner: Combiner) -> Code {
    let (datatype, op) = select(combiner);
    ffi::MPI_Scan(IN_PLACE, data.cast(), count, datatype, op, raw(comm))
}

pub unsafe extern "C" fn reduce_scatter_block(
    comm: Comm,
    from: *const u8,
    into: *mut u8,
    count: c_int,
    combiner: Combiner,
) -> Code {
    let (datatype, op) = select(combiner);
    ffi::MPI_Reduce_scatter_block(from.cast(), into.cast(), count, datatype, op, raw(comm))
}

/// The collectives that move a block of bytes between pairs of ranks.
macro_rules! moves {
    ($($name:ident = $call:ident $(, $root:ident)?;)*) => {$(
        pub unsafe extern "C" fn $name(comm: Comm, from: *const u8, into: *mut u8, bytes: c_int $(, $root: c_int)?) -> Code {
            ffi::$call(from.cast(), bytes, BYTE, into.cast(), bytes, BYTE, $($root,)? raw(comm))
        }
    )*};
}

moves! {
    allgather = MPI_Allgather;
    alltoall = MPI_Alltoall;
    gather = MPI_Gather, root;
    scatter = MPI_Scatter, root;
}

unsafe fn select(combiner: Combiner) -> (MPI_Datatype, MPI_Op) {
    let datatype = match (combiner, combiner.size()) {
        (Combiner::SumF32, _) => ffi::RSMPI_FLOAT,
        (Combiner::SumF64, _) => ffi::RSMPI_DOUBLE,
        (_, 1) => BYTE,
        (_, 2) => ffi::RSMPI_UINT16_T,
        (_, 4) => ffi::RSMPI_UINT32_T,
        (_, 8) => ffi::RSMPI_UINT64_T,
        _ => ffi::RSMPI_DOUBLE_COMPLEX,
    };
    if !matches!(combiner, Combiner::Custom { .. }) {
        return (datatype, ffi::RSMPI_SUM);
    }
    *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = Some(combiner);
    (datatype, custom_op())
}

unsafe fn custom_op() -> MPI_Op {
    struct Shared(MPI_Op);
    // SAFETY: an MPI handle belongs to the process, not to a thread.
    unsafe impl Send for Shared {}
    // SAFETY: as above.
    unsafe impl Sync for Shared {}
    static OP: OnceLock<Shared> = OnceLock::new();

    unsafe extern "C" fn apply(
        from: *mut c_void,
        into: *mut c_void,
        count: *mut c_int,
        _: *mut MPI_Datatype,
    ) {
        if let Some(Combiner::Custom { size, data, combine }) =
            *CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
        {
            combine(data, into.cast(), from.cast(), *count as usize * size);
        }
    }
    let create = || {
        // If this fails, the call that gets the null handle reports it.
        let mut op = std::mem::zeroed();
        ffi::MPI_Op_create(Some(apply), 1, &mut op);
        Shared(op)
    };
    OP.get_or_init(create).0
}
