//! Keeps signals from ending the process while it has files to clean up.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

/// What Ctrl-C, a closed terminal, a launcher and a scheduler send.
const ENDING: [c_int; 3] = [libc::SIGINT, libc::SIGHUP, libc::SIGTERM];

/// The last signal that was deferred, or 0.
static ARRIVED: AtomicI32 = AtomicI32::new(0);

/// While this lives, those signals wait. A mask would not do, since other threads would take them.
pub struct Deferred {
    previous: [(c_int, libc::sigaction); ENDING.len()],
}

/// A write past `ulimit -f` then gives an error, in place of ending the process.
pub fn ignore_file_size_signal() {
    // SAFETY: this installs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

impl Deferred {
    pub fn new() -> Self {
        extern "C" fn note(signal: c_int) {
            ARRIVED.store(signal, Ordering::Relaxed);
        }
        // SAFETY: zeros are a valid `sigaction`, and the handler only stores to an atomic.
        let previous = ENDING.map(|signal| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            let mut previous = action;
            action.sa_sigaction = note as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESTART;
            libc::sigaction(signal, &action, &mut previous);
            (signal, previous)
        });
        Self { previous }
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        for (signal, action) in &self.previous {
            // SAFETY: it is the action that this signal had.
            unsafe { libc::sigaction(*signal, action, std::ptr::null_mut()) };
        }
        let signal = ARRIVED.swap(0, Ordering::Relaxed);
        if signal != 0 {
            // SAFETY: the signal does now what it would have done when it arrived.
            unsafe { libc::raise(signal) };
        }
    }
}
