//! Collective calls.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use hlolink_mpi_abi::{Code, Combiner, Comm};
use mpi::ffi::{self, MPI_Datatype, MPI_Op};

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

unsafe fn select(combiner: Combiner) -> (MPI_Datatype, MPI_Op) {
    let datatype = match (combiner, combiner.size()) {
        (Combiner::SumF32, _) => ffi::RSMPI_FLOAT,
        (Combiner::SumF64, _) => ffi::RSMPI_DOUBLE,
        (_, 1) => ffi::RSMPI_UINT8_T,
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
