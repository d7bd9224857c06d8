//! The functions that `include/hlolink.h` declares for hosts.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;

use hlolink_contract::{Action, Call, DType, Mpi, Op, Platform, Scope};

use super::targets::{RawTarget, targets};
use crate::buffer::{Buffer, Frame, Shape};
use crate::comm::{ending, meeting_point, process};
use crate::error::{Error, Result, guard};
use crate::kernel::Services;
use crate::pairing::Thread;
use crate::settings::settings;
use crate::{device, handlers, kernel, mpi};

const SETTING_UP_WORLD: &str = "setting up the world, in which every rank must take part,";

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_targets(count: Option<&mut usize>) -> *const RawTarget {
    let targets = targets();
    count.into_iter().for_each(|count| *count = targets.len());
    targets.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_last_error() -> *const c_char {
    LAST_ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_init() -> c_int {
    status(|| process::with(&SETTING_UP_WORLD, Scope::World, |_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_rank(rank: Option<&mut i32>) -> c_int {
    status(|| {
        *required(rank)? = process::job(&"hlolink_rank")?.rank as i32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_size(size: Option<&mut i32>) -> c_int {
    status(|| {
        *required(size)? = process::job(&"hlolink_size")?.size as i32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_is_launched(answer: Option<&mut i32>) -> c_int {
    status(|| {
        *required(answer)? = mpi::Launcher::with_others().is_some().into();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_is_checking(answer: Option<&mut i32>) -> c_int {
    status(|| {
        *required(answer)? = settings()?.check.into();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_cuda_device(ordinal: Option<&mut i32>) -> c_int {
    status(|| {
        let local_rank = process::with(&"hlolink_cuda_device", Scope::World, |world| {
            Ok(world.whole().local_rank())
        })?;
        let cuda = device::of(Platform::Cuda).expect("CUDA is a device");
        *required(ordinal)? = device::ordinal_for(cuda, local_rank)? as i32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_register_comm(name: *const c_char, handle: c_int) -> c_int {
    status(|| {
        // SAFETY: the header asks for a C string.
        let name = String::from_utf8_lossy(unsafe { string(name) }?);
        process::register(&name, handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_register_ranks(
    name: *const c_char,
    ranks: *const i32,
    count: usize,
) -> c_int {
    status(|| {
        let first = required(NonNull::new(ranks.cast_mut()))?;
        // SAFETY: the header asks for a C string, and for `count` ranks.
        let (name, ranks) =
            unsafe { (string(name)?, std::slice::from_raw_parts(first.as_ptr(), count)) };
        process::register_ranks(&String::from_utf8_lossy(name), ranks)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_alias_comm(alias: *const c_char, name: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the header asks for C strings.
        let (alias, name) = unsafe { (string(alias)?, string(name)?) };
        process::alias(&String::from_utf8_lossy(alias), &String::from_utf8_lossy(name))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_free_comm(name: *const c_char) -> c_int {
    // SAFETY: the header asks for a C string.
    status(|| process::free(&String::from_utf8_lossy(unsafe { string(name) }?)))
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_check_comm(handle: c_int, rank: i32, size: i32) -> c_int {
    status(|| {
        let found = process::place_in_hosted(&"hlolink_check_comm", handle)?;
        if found == (rank as usize, size as usize) {
            return Ok(());
        }
        Err(Error::Mismatch(format!(
            "the communicator's owner says that this is rank {rank} of {size}, but the MPI that hlolink \
             uses says {} of {}, so the two use different MPI libraries",
            found.0, found.1
        )))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_set_thread(
    comm: *const c_char,
    name: *const c_char,
    number: u32,
) -> c_int {
    status(|| {
        // SAFETY: the header asks for C strings or null.
        let [comm, name] =
            [comm, name].map(|text| unsafe { string(text) }.ok().map(String::from_utf8_lossy));
        let scope = comm.as_deref().map_or(Scope::World, Scope::Named);
        let thread = name.map(|name| Thread::new(&name, number)).unwrap_or_default();
        process::with(&SETTING_UP_WORLD, scope, |root| {
            root.set_thread(thread);
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_broadcast(id: *mut c_void, bytes: usize) -> c_int {
    status(|| {
        let (data, dims) = (required(NonNull::new(id))?.as_ptr().cast(), [bytes as i64]);
        // SAFETY: the header asks for that many writable bytes.
        let buffer = [unsafe { Buffer::new(data, Shape { dtype: DType::UI8, dims: &dims }) }];
        let call = Call { site: "hlolink_broadcast", action: Action::Mpi(Mpi::new(Op::Bcast)) };
        handlers::run(&call, &mut Frame::new(&buffer, &buffer), Services::default())
            .map_err(Error::Mismatch)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_describe(text: *mut c_char, capacity: usize) -> c_int {
    status(|| {
        let lines = process::with(&"hlolink_describe", Scope::World, |world| {
            let job = process::job(&"hlolink_describe")?;
            Ok([job.describe()?, world.whole().describe()].concat())
        })?;
        // SAFETY: the header asks for that many writable bytes.
        unsafe { write_text(&lines.join("\n"), text, capacity) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_meeting_point(address: *mut c_char, capacity: usize) -> c_int {
    status(|| {
        let found = meeting_point::find()?;
        // SAFETY: the header asks for that many writable bytes.
        unsafe { write_text(&found.to_string(), address, capacity) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_finish() -> c_int {
    status(ending::finish)
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_finalize() -> c_int {
    status(ending::finalize)
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_note_exit(exit_status: c_int) {
    status(|| {
        ending::note_exit(exit_status);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_note_running() {
    status(|| {
        ending::note_running();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_fail_job(exit_status: c_int) {
    status(|| {
        ending::fail_job(exit_status);
        Ok(())
    });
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
        kernel::register(&symbol, required(NonNull::new(function))?);
        Ok(())
    })
}

pub fn status(body: impl FnOnce() -> Result<()>) -> c_int {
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
pub unsafe fn string<'a>(text: *const c_char) -> Result<&'a [u8]> {
    let text = required(NonNull::new(text.cast_mut()))?;
    // SAFETY: the caller's promise, and it is not null.
    Ok(unsafe { CStr::from_ptr(text.as_ptr()) }.to_bytes())
}

/// Cuts the text short if need be, and ends it with a zero.
///
/// # Safety
/// `field` must be null, or have so many writable bytes.
unsafe fn write_text(text: &str, field: *mut c_char, capacity: usize) -> Result<()> {
    let field = required(NonNull::new(field).filter(|_| capacity > 0))?;
    // SAFETY: the caller promises these bytes.
    let field = unsafe { std::slice::from_raw_parts_mut(field.as_ptr().cast(), capacity) };
    crate::text::write(&text, field);
    field[capacity - 1] = 0;
    Ok(())
}
