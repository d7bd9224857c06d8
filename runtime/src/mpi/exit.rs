//! The end of this process, apart from MPI.

use std::ffi::{c_int, c_void};

/// Has `hook` run when the process exits, with its status. A forked child does not run it.
pub fn at_exit(hook: fn(c_int)) {
    struct Registered {
        hook: fn(c_int),
        process: u32,
    }
    unsafe extern "C" fn run(status: c_int, data: *mut c_void) {
        // SAFETY: this is the box that was leaked below.
        let registered = unsafe { &*data.cast::<Registered>() };
        if registered.process == std::process::id() {
            (registered.hook)(status);
        }
    }
    let registered = Box::into_raw(Box::new(Registered { hook, process: std::process::id() }));
    // SAFETY: the function is in a library that is never unloaded.
    unsafe { on_exit(run, registered.cast()) };
}

/// Ends this process without calling MPI, which another thread may be inside. The launcher ends the rest.
pub fn exit_at_once(status: c_int) -> ! {
    await_stderr();
    // SAFETY: `_exit` runs no handler that could wait for a peer.
    unsafe { libc::_exit(status) }
}

/// MPICH's launcher drops what it has not yet read of a rank's output when the job is aborted.
pub(super) fn await_stderr() {
    let is_unread = || rustix::io::ioctl_fionread(std::io::stderr()).is_ok_and(|bytes| bytes > 0);
    for _ in (0..200).take_while(|_| is_unread()) {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

unsafe extern "C" {
    /// Unlike `atexit`, it passes the exit status.
    fn on_exit(hook: unsafe extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
}
