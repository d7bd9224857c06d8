//! Lets one thread see what the others are waiting in. A wait takes no lock, and shares no memory with another's.

use std::fmt::Display;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use crate::lock::lock;

/// Whether `HLOLINK_TIMEOUT` applies to a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Timeout,
    /// For a rank that has finished. If a peer is stuck, that peer has the message worth printing.
    NoticeOnly,
}

/// What the watchdog has noted about a wait.
#[derive(Default)]
pub struct Notes {
    /// When it first saw the wait, so that a call need not read the clock.
    pub seen: Option<Instant>,
    pub is_reported: bool,
}

pub struct Wait<'a> {
    pub what: &'a (dyn Display + Sync),
    pub limit: Limit,
    pub notes: Mutex<Notes>,
}

/// A thread's current wait, which lies on its stack, or null.
type Current = AtomicPtr<Wait<'static>>;

/// Whoever looks at the waits holds this lock, and sets the flag meanwhile.
static THREADS: Mutex<Vec<Weak<Current>>> = Mutex::new(Vec::new());
static IS_LOOKING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Copying an `Rc` takes no atomic operation.
    #[expect(clippy::redundant_allocation)]
    static OWN: Rc<Arc<Current>> = Rc::new(register());
}

/// Shows a wait while `body` runs. A wait within that hides this one meanwhile.
#[inline]
pub fn during<T>(wait: &Wait<'_>, body: impl FnOnce() -> T) -> T {
    struct Restore<'a>(&'a Current, *mut Wait<'static>);
    impl Drop for Restore<'_> {
        #[inline]
        fn drop(&mut self) {
            // Either the one who looks sees this store, or this sees its flag and waits for it.
            self.0.store(self.1, Ordering::SeqCst);
            if IS_LOOKING.load(Ordering::SeqCst) {
                drop(lock(&THREADS));
            }
        }
    }
    // A thread that is exiting has lost its own.
    let current = OWN.try_with(Rc::clone).unwrap_or_else(|_| Rc::new(register()));
    let _restore = Restore(&current, current.load(Ordering::Relaxed));
    current.store(std::ptr::from_ref(wait).cast_mut().cast(), Ordering::Release);
    body()
}

/// None of them ends before this returns.
pub fn look_at_all(mut look: impl FnMut(&Wait<'_>)) {
    let mut threads = lock(&THREADS);
    threads.retain(|thread| thread.strong_count() > 0);
    IS_LOOKING.store(true, Ordering::SeqCst);
    for current in threads.iter().filter_map(Weak::upgrade) {
        // SAFETY: `during` does not return, or unwind, while its wait can be seen here.
        if let Some(wait) = unsafe { current.load(Ordering::SeqCst).as_ref() } {
            look(wait);
        }
    }
    IS_LOOKING.store(false, Ordering::Release);
}

#[cold]
fn register() -> Arc<Current> {
    let current = Arc::new(AtomicPtr::new(null_mut()));
    lock(&THREADS).push(Arc::downgrade(&current));
    current
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn wait<'a>(what: &'a &str) -> Wait<'a> {
        Wait { what, limit: Limit::Timeout, notes: Mutex::default() }
    }

    fn is_seen(what: &str) -> bool {
        let mut is_seen = false;
        look_at_all(|wait| is_seen |= wait.what.to_string() == what);
        is_seen
    }

    #[test]
    fn the_innermost_wait_is_seen_until_it_ends() {
        during(&wait(&"outer"), || {
            during(&wait(&"inner"), || assert!(is_seen("inner") && !is_seen("outer")));
            assert!(is_seen("outer") && !is_seen("inner"));
        });
        assert!(!is_seen("outer"));
    }

    #[test]
    fn a_wait_does_not_end_while_it_is_looked_at() {
        let (may_end, has_ended) = (AtomicBool::new(false), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                during(&wait(&"held"), || {
                    while !may_end.load(Ordering::SeqCst) {
                        std::thread::yield_now();
                    }
                });
                has_ended.store(true, Ordering::SeqCst);
            });
            while !may_end.load(Ordering::SeqCst) {
                look_at_all(|wait| {
                    if wait.what.to_string() == "held" {
                        may_end.store(true, Ordering::SeqCst);
                        std::thread::sleep(Duration::from_millis(50));
                        assert!(!has_ended.load(Ordering::SeqCst));
                    }
                });
                std::thread::yield_now();
            }
        });
    }
}
