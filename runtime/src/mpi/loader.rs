//! Asks the dynamic loader what it has loaded.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Every shared library of the process.
pub fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library's description, and the list that it was given below.
        unsafe { (*files.cast::<Vec<PathBuf>>()).extend(path((*info).dlpi_name)) };
        0
    }
    let mut files: Vec<PathBuf> = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    files
}

/// The file that an address of code lies in.
pub fn file_of(address: *mut c_void) -> Option<PathBuf> {
    // SAFETY: `dladdr` takes any address, and fills in the struct or leaves its name null.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        path(info.dli_fname)
    }
}

/// The program itself has an empty name.
///
/// # Safety
/// `name` must be null or a C string.
unsafe fn path(name: *const c_char) -> Option<PathBuf> {
    if name.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    let bytes = unsafe { CStr::from_ptr(name) }.to_bytes();
    (!bytes.is_empty()).then(|| OsStr::from_bytes(bytes).into())
}
