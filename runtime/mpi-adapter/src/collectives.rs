//! MPI's function for each collective.

use std::ffi::{c_int, c_void};

use hlolink_contract::Collective;
use hlolink_mpi_abi::{Buffers, Code, Combiner, Comm, Outcome, Places, Request, UnevenBuffers};

use crate::communicators::raw;
use crate::ffi;
use crate::operators::select;

/// `MPI_IN_PLACE` is a cast in a macro, which the `mpi` crate cannot see.
const IN_PLACE: *const c_void =
    (if size_of::<ffi::MPI_Comm>() == size_of::<c_int>() { usize::MAX } else { 1 }) as _;

/// Calls a function of MPI, and keeps its name for an error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        Outcome {
            code: ffi::$function($($argument),*),
            function: concat!(stringify!($function), "\0").as_ptr().cast(),
        }
    };
}

pub unsafe extern "C" fn run(comm: Comm, collective: &Collective, buffers: &Buffers) -> Outcome {
    let comm = raw(comm);
    let (from, into) = (buffers.from.cast(), buffers.into.cast());
    let (datatype, op) = select(buffers.combiner);
    let count = buffers.bytes / buffers.combiner.size() as c_int;
    match *collective {
        Collective::Allreduce { .. } => {
            call!(MPI_Allreduce(IN_PLACE, into, count, datatype, op, comm))
        }
        Collective::Reduce { root, .. } => reduce(comm, buffers, root as c_int),
        Collective::Scan { .. } => call!(MPI_Scan(IN_PLACE, into, count, datatype, op, comm)),
        Collective::Bcast { root } => call!(MPI_Bcast(into, count, datatype, root as c_int, comm)),
        Collective::Allgather => {
            call!(MPI_Allgather(from, count, datatype, into, count, datatype, comm))
        }
        Collective::Gather { root } => {
            call!(MPI_Gather(from, count, datatype, into, count, datatype, root as c_int, comm))
        }
        Collective::Scatter { root } => {
            call!(MPI_Scatter(from, count, datatype, into, count, datatype, root as c_int, comm))
        }
        Collective::ReduceScatter { .. } => {
            call!(MPI_Reduce_scatter_block(from, into, count, datatype, op, comm))
        }
        Collective::Alltoall => {
            call!(MPI_Alltoall(from, count, datatype, into, count, datatype, comm))
        }
        Collective::Barrier => call!(MPI_Barrier(comm)),
    }
}

pub unsafe extern "C" fn run_uneven(
    comm: Comm,
    collective: &Collective,
    buffers: &UnevenBuffers,
) -> Outcome {
    let comm = raw(comm);
    let (datatype, op) = select(buffers.combiner);
    let (from, into) = (buffers.from.cast(), buffers.into.cast());
    let Places { starts: from_starts, counts: sent } = buffers.sent;
    let Places { starts: into_starts, counts: received } = buffers.received;
    // For a side that is one block.
    let offset = |starts: *const c_int| *starts as usize * buffers.combiner.size();
    let own_from = buffers.from.wrapping_add(offset(from_starts)).cast();
    let own_into = buffers.into.wrapping_add(offset(into_starts)).cast();
    match *collective {
        Collective::Allgather => call!(MPI_Allgatherv(
            own_from,
            *sent,
            datatype,
            into,
            received,
            into_starts,
            datatype,
            comm
        )),
        Collective::Gather { root } => call!(MPI_Gatherv(
            own_from,
            *sent,
            datatype,
            into,
            received,
            into_starts,
            datatype,
            root as c_int,
            comm
        )),
        Collective::Scatter { root } => call!(MPI_Scatterv(
            from,
            sent,
            from_starts,
            datatype,
            own_into,
            *received,
            datatype,
            root as c_int,
            comm
        )),
        Collective::ReduceScatter { .. } => {
            call!(MPI_Reduce_scatter(from, own_into, sent, datatype, op, comm))
        }
        Collective::Alltoall => call!(MPI_Alltoallv(
            from,
            sent,
            from_starts,
            datatype,
            into,
            received,
            into_starts,
            datatype,
            comm
        )),
        Collective::Allreduce { .. }
        | Collective::Reduce { .. }
        | Collective::Scan { .. }
        | Collective::Bcast { .. }
        | Collective::Barrier => unreachable!("only an op that splits or joins has counts"),
    }
}

pub unsafe extern "C" fn isum(comm: Comm, number: *mut i64, request: &mut Request) -> Code {
    let (datatype, op) = select(Combiner::SumU64);
    let request = std::ptr::from_mut(request).cast();
    ffi::MPI_Iallreduce(IN_PLACE, number.cast(), 1, datatype, op, raw(comm), request)
}

unsafe fn reduce(comm: ffi::MPI_Comm, buffers: &Buffers, root: c_int) -> Outcome {
    let Buffers { into: data, bytes, combiner, .. } = *buffers;
    let mut rank = 0;
    let asked = call!(MPI_Comm_rank(comm, &mut rank));
    if asked.code != 0 {
        return asked;
    }
    let copy;
    let (from, into) = match root {
        _ if rank != root => (data.cast_const().cast(), std::ptr::null_mut()),
        0 => (IN_PLACE, data),
        // MPICH 4.0 crashes on a large reduce in place at any other root.
        _ => {
            copy = std::slice::from_raw_parts(data, bytes as usize).to_vec();
            (copy.as_ptr().cast(), data)
        }
    };
    let (datatype, op) = select(combiner);
    let count = bytes / combiner.size() as c_int;
    call!(MPI_Reduce(from, into.cast(), count, datatype, op, root, comm))
}
