//! MPI's datatype and operator for a combiner.
//!
//! An operator gets no data of its own, and MPI may apply it on any thread, while other threads reduce
//! in other ways. So each of our functions has a copy of its datatype, by which the one operator finds it.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hlolink_mpi_abi::Combiner;

use crate::ffi::{self, MPI_Datatype, MPI_Op};

static CUSTOM: Mutex<Vec<Custom>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
struct Custom {
    combiner: Combiner,
    datatype: MPI_Datatype,
    op: MPI_Op,
}

// SAFETY: an MPI handle belongs to the process, not to a thread.
unsafe impl Send for Custom {}

pub unsafe fn select(combiner: Combiner) -> (MPI_Datatype, MPI_Op) {
    let plain = match (combiner, combiner.size()) {
        (Combiner::SumF32, _) => ffi::RSMPI_FLOAT,
        (Combiner::SumF64, _) => ffi::RSMPI_DOUBLE,
        (_, 1) => ffi::RSMPI_UINT8_T,
        (_, 2) => ffi::RSMPI_UINT16_T,
        (_, 4) => ffi::RSMPI_UINT32_T,
        (_, 8) => ffi::RSMPI_UINT64_T,
        _ => ffi::RSMPI_DOUBLE_COMPLEX,
    };
    if identity(combiner).is_none() {
        return (plain, ffi::RSMPI_SUM);
    }
    let known = lock().iter().copied().find(|known| identity(known.combiner) == identity(combiner));
    // Not under the lock: another thread may hold one of MPI's while it waits for this one in `apply`.
    let custom = known.unwrap_or_else(|| {
        // If either fails, the call that gets the null handle reports it.
        let (mut datatype, mut op) = (std::mem::zeroed(), std::mem::zeroed());
        ffi::MPI_Type_dup(plain, &mut datatype);
        ffi::MPI_Op_create(Some(apply), 1, &mut op);
        let custom = Custom { combiner, datatype, op };
        lock().push(custom);
        custom
    });
    (custom.datatype, custom.op)
}

/// What tells one of our functions from another.
fn identity(combiner: Combiner) -> Option<(usize, usize)> {
    match combiner {
        Combiner::Custom { size, data, .. } => Some((size, data)),
        Combiner::None
        | Combiner::SumF32
        | Combiner::SumF64
        | Combiner::SumU32
        | Combiner::SumU64 => None,
    }
}

unsafe extern "C" fn apply(
    from: *mut c_void,
    into: *mut c_void,
    count: *mut c_int,
    datatype: *mut MPI_Datatype,
) {
    let custom = lock().iter().copied().find(|custom| custom.datatype == *datatype);
    let Some(Custom { combiner: Combiner::Custom { size, data, combine }, .. }) = custom else {
        // Going on would give a wrong result.
        eprintln!(
            "hlolink: error: MPI passed an operator another datatype than it was called with"
        );
        std::process::abort()
    };
    combine(data, into.cast(), from.cast(), *count as usize * size);
}

fn lock() -> MutexGuard<'static, Vec<Custom>> {
    CUSTOM.lock().unwrap_or_else(PoisonError::into_inner)
}
