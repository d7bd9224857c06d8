//! Notices a call that waits too long, from a thread of its own, since MPI's waits cannot be timed.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use crate::error::report;
use crate::mpi;
use crate::settings::settings;

/// With no `HLOLINK_TIMEOUT`, a wait this long earns a notice.
const NOTICE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(200);

/// Whether `HLOLINK_TIMEOUT` applies to a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Timeout,
    /// For a rank that has finished. If a peer is stuck, that peer has the message worth printing.
    NoticeOnly,
}

struct Wait {
    /// It lives until [`watch`] has removed this entry.
    what: &'static (dyn Display + Sync),
    limit: Limit,
    /// When the watchdog first saw it, so that a call need not read the clock.
    seen: Option<Instant>,
    is_reported: bool,
}

static WAITS: Mutex<Vec<Wait>> = Mutex::new(Vec::new());

/// Runs `body`, and names `what` in a message if that takes too long.
#[inline]
pub fn watch<T>(what: &(dyn Display + Sync), limit: Limit, body: impl FnOnce() -> T) -> T {
    struct Entry(*const ());
    impl Drop for Entry {
        fn drop(&mut self) {
            lock().retain(|wait| !std::ptr::addr_eq(wait.what, self.0));
        }
    }
    static START: Once = Once::new();
    // Without the thread, calls still work.
    START.call_once(|| {
        _ = std::thread::Builder::new().name("hlolink-watchdog".into()).spawn(patrol)
    });

    // An entry is known by its address. Two threads may pass one literal, but never one local.
    let what: &(dyn Display + Sync) = &what;
    // SAFETY: the entry is read only under the lock, and is removed before this returns or unwinds.
    let what = unsafe {
        std::mem::transmute::<&(dyn Display + Sync), &'static (dyn Display + Sync)>(what)
    };
    lock().push(Wait { what, limit, seen: None, is_reported: false });
    let _entry = Entry(std::ptr::from_ref(what).cast());
    body()
}

fn patrol() {
    let timeout = settings().ok().and_then(|settings| settings.timeout);
    loop {
        std::thread::sleep(TICK);
        for wait in lock().iter_mut().filter(|wait| !wait.is_reported) {
            let (waited, prefix, what) = (
                wait.seen.get_or_insert_with(Instant::now).elapsed(),
                mpi::rank_prefix(),
                wait.what,
            );
            match timeout.filter(|_| wait.limit == Limit::Timeout) {
                Some(timeout) if waited >= timeout => {
                    report(&format!(
                        "hlolink: error: {prefix}{what} is stuck: it has waited {timeout:?}, which is HLOLINK_TIMEOUT"
                    ));
                    // The ranks of a deadlock time out together. Let each say where it is.
                    std::thread::sleep(3 * TICK);
                    mpi::exit_at_once(1)
                }
                None if waited >= NOTICE => {
                    let hint = if wait.limit == Limit::Timeout {
                        "; HLOLINK_TIMEOUT would end the job"
                    } else {
                        ""
                    };
                    report(&format!(
                        "hlolink: {prefix}{what} has waited {NOTICE:?} for other ranks, and waits on{hint}"
                    ));
                    wait.is_reported = true;
                }
                _ => {}
            }
        }
    }
}

fn lock() -> MutexGuard<'static, Vec<Wait>> {
    WAITS.lock().unwrap_or_else(PoisonError::into_inner)
}
