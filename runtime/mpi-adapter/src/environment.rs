//! Starting and ending MPI.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use hlolink_mpi_abi::{Code, ThreadLevel};

use crate::ffi;

pub extern "C" fn is_initialized() -> bool {
    // SAFETY: MPI allows this call at any time.
    unsafe { ask(ffi::MPI_Initialized) != 0 }
}

pub extern "C" fn is_finalized() -> bool {
    // SAFETY: MPI allows this call at any time.
    unsafe { ask(ffi::MPI_Finalized) != 0 }
}

pub unsafe extern "C" fn init_thread(level: ThreadLevel) -> Code {
    let asked = match level {
        ThreadLevel::Multiple => ffi::RSMPI_THREAD_MULTIPLE,
        ThreadLevel::Serialized => ffi::RSMPI_THREAD_SERIALIZED,
        ThreadLevel::Funneled | ThreadLevel::Single => ffi::RSMPI_THREAD_FUNNELED,
    };
    ffi::MPI_Init_thread(null_mut(), null_mut(), asked, &mut 0)
}

pub unsafe extern "C" fn query_thread() -> ThreadLevel {
    match ask(ffi::MPI_Query_thread) {
        level if level == ffi::RSMPI_THREAD_MULTIPLE => ThreadLevel::Multiple,
        level if level == ffi::RSMPI_THREAD_SERIALIZED => ThreadLevel::Serialized,
        level if level == ffi::RSMPI_THREAD_FUNNELED => ThreadLevel::Funneled,
        _ => ThreadLevel::Single,
    }
}

pub unsafe extern "C" fn is_thread_main() -> bool {
    ask(ffi::MPI_Is_thread_main) != 0
}

/// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`.
pub unsafe extern "C" fn on_finalize(hook: extern "C" fn()) -> Code {
    unsafe extern "C" fn copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        keep: *mut c_int,
    ) -> Code {
        *keep = 0;
        0
    }
    unsafe extern "C" fn delete(
        _: ffi::MPI_Comm,
        _: c_int,
        hook: *mut c_void,
        _: *mut c_void,
    ) -> Code {
        std::mem::transmute::<*mut c_void, extern "C" fn()>(hook)();
        0
    }
    let mut key = 0;
    check!(ffi::MPI_Comm_create_keyval(Some(copy), Some(delete), &mut key, null_mut()));
    ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, hook as *mut c_void)
}

pub unsafe extern "C" fn finalize() -> Code {
    ffi::MPI_Finalize()
}

pub unsafe extern "C" fn abort(status: c_int) -> Code {
    ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, status)
}

pub unsafe extern "C" fn error_string(code: Code, text: *mut u8, capacity: usize) -> usize {
    let (mut message, mut length) = ([0u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
    ffi::MPI_Error_string(code, message.as_mut_ptr().cast(), &mut length);
    let length = capacity.min(length as usize);
    text.copy_from(message.as_ptr(), length);
    length
}

unsafe fn ask(query: unsafe extern "C" fn(*mut c_int) -> Code) -> c_int {
    let mut answer = 0;
    query(&mut answer);
    answer
}
