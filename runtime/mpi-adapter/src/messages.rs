//! Point-to-point calls, on bytes.

use std::ffi::c_int;
use std::mem::zeroed;

use hlolink_mpi_abi::{Code, Comm, Probed, Request};

use crate::communicators::raw;
use crate::ffi;

const _: () = assert!(size_of::<ffi::MPI_Request>() <= size_of::<Request>());

pub unsafe extern "C" fn isend(
    comm: Comm,
    data: *const u8,
    bytes: c_int,
    to: c_int,
    tag: c_int,
    request: &mut Request,
) -> Code {
    ffi::MPI_Isend(
        data.cast(),
        bytes,
        ffi::RSMPI_UINT8_T,
        to,
        tag,
        raw(comm),
        std::ptr::from_mut(request).cast(),
    )
}

pub unsafe extern "C" fn irecv(
    comm: Comm,
    data: *mut u8,
    capacity: c_int,
    from: c_int,
    tag: c_int,
    request: &mut Request,
) -> Code {
    let source = if from < 0 { ffi::RSMPI_ANY_SOURCE } else { from };
    ffi::MPI_Irecv(
        data.cast(),
        capacity,
        ffi::RSMPI_UINT8_T,
        source,
        tag,
        raw(comm),
        std::ptr::from_mut(request).cast(),
    )
}

pub unsafe extern "C" fn iprobe(comm: Comm, from: c_int, tag: c_int, probed: &mut Probed) -> Code {
    let source = if from < 0 { ffi::RSMPI_ANY_SOURCE } else { from };
    let mut status = zeroed();
    check!(ffi::MPI_Iprobe(source, tag, raw(comm), &mut probed.is_found, &mut status));
    if probed.is_found == 0 {
        return 0;
    }
    probed.source = status.MPI_SOURCE;
    ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut probed.bytes)
}

pub unsafe extern "C" fn wait(_: Comm, request: &mut Request, source: &mut c_int) -> Code {
    let mut status = zeroed();
    check!(ffi::MPI_Wait(std::ptr::from_mut(request).cast(), &mut status));
    *source = status.MPI_SOURCE;
    0
}

pub unsafe extern "C" fn test(
    _: Comm,
    request: &mut Request,
    is_done: &mut c_int,
    source: &mut c_int,
) -> Code {
    let mut status = zeroed();
    check!(ffi::MPI_Test(std::ptr::from_mut(request).cast(), is_done, &mut status));
    *source = status.MPI_SOURCE;
    0
}
