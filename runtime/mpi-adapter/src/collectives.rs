//! Collective calls.

use std::ffi::{c_int, c_void};

use hlolink_mpi_abi::{Code, Combiner, Comm, Request};
use mpi::ffi::{self, RSMPI_UINT8_T as BYTE};

use crate::communicators::raw;
use crate::operators::select;

/// `MPI_IN_PLACE` is a cast in a macro, which the `mpi` crate cannot see.
const IN_PLACE: *const c_void =
    (if size_of::<ffi::MPI_Comm>() == size_of::<c_int>() { usize::MAX } else { 1 }) as _;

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
