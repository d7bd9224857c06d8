//! The launcher's name service, which reaches ranks that share no private communicator.

use std::ffi::{CStr, c_char, c_int};
use std::mem::zeroed;

use hlolink_mpi_abi::Code;

use crate::ffi;

pub unsafe extern "C" fn publish(name: *const c_char, number: c_int) -> Code {
    let port = format!("{number}\0");
    returning_errors(|| ffi::MPI_Publish_name(name, ffi::RSMPI_INFO_NULL, port.as_ptr().cast()))
}

pub unsafe extern "C" fn look_up(name: *const c_char, number: &mut c_int) -> bool {
    let mut port = [0u8; ffi::MPI_MAX_PORT_NAME as usize + 1];
    let into = port.as_mut_ptr().cast();
    if returning_errors(|| ffi::MPI_Lookup_name(name, ffi::RSMPI_INFO_NULL, into)) != 0 {
        return false;
    }
    let text = CStr::from_bytes_until_nul(&port).unwrap_or_default().to_string_lossy();
    text.parse().map(|found| *number = found).is_ok()
}

/// A name that is not there is an error, which by default ends the job. MPI 3 raises it on the world's
/// communicator, and MPI 4 on the process's own.
unsafe fn returning_errors(call: impl FnOnce() -> Code) -> Code {
    let mut saved = [ffi::RSMPI_COMM_WORLD, ffi::RSMPI_COMM_SELF].map(|comm| (comm, zeroed()));
    for (comm, handler) in &mut saved {
        check!(ffi::MPI_Comm_get_errhandler(*comm, handler));
        check!(ffi::MPI_Comm_set_errhandler(*comm, ffi::RSMPI_ERRORS_RETURN));
    }
    let code = call();
    for (comm, handler) in &mut saved {
        check!(ffi::MPI_Comm_set_errhandler(*comm, *handler));
        check!(ffi::MPI_Errhandler_free(handler));
    }
    code
}
