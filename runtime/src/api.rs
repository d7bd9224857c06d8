//! The functions that `include/hlolink.h` declares for hosts.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use crate::error::{Error, Result, guard};
use crate::{doors, kernel, mpi, world};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_targets(count: Option<&mut usize>) -> *const doors::RawTarget {
    let targets = doors::targets();
    count.into_iter().for_each(|count| *count = targets.len());
    targets.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_last_error() -> *const c_char {
    LAST_ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_init() -> c_int {
    status(|| world::with(|_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_rank(rank: Option<&mut i32>) -> c_int {
    status(|| {
        *required(rank)? = mpi::job()?.rank as i32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_size(size: Option<&mut i32>) -> c_int {
    status(|| {
        *required(size)? = mpi::job()?.size as i32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_finish() -> c_int {
    status(world::finish)
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_finalize() -> c_int {
    status(world::finalize)
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_abort(status: c_int) -> ! {
    mpi::abort(status)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_add_kernel_path(folder: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the header asks for a C string.
        unsafe { string(folder) }.map(|folder| kernel::add_path(OsStr::from_bytes(folder).into()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_register_kernel(
    symbol: *const c_char,
    function: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the header asks for a C string.
        let symbol = String::from_utf8_lossy(unsafe { string(symbol) }?);
        kernel::register(&symbol, required(std::ptr::NonNull::new(function))?);
        Ok(())
    })
}

fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    let Err(error) = guard(body) else { return 0 };
    let message = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    // This fails only while the thread is being torn down, when nobody can ask any more.
    _ = LAST_ERROR.try_with(|last| last.replace(message));
    1
}

fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::Malformed("a pointer argument is null".into()))
}

/// # Safety
/// `text` must be null, or a C string that lives for `'a`.
unsafe fn string<'a>(text: *const c_char) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { required(text.as_ref()).map(|text| CStr::from_ptr(text).to_bytes()) }
}
