//! A thread that moves a mailbox's requests on while the program computes, or waits in a collective.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::mailbox::Mailbox;
use crate::error::{Error, Result, guard};
use crate::mpi;

/// Each look takes the core from the program for some microseconds.
const TICK: Duration = Duration::from_micros(500);
/// After so many ticks with no request it sleeps. Waking it costs a call more than a tick does.
const IDLE_TICKS: u32 = 200;

/// Dropping it ends the thread.
pub struct Progress {
    flags: Arc<Flags>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Flags {
    /// Set while the mailbox is locked and has no request.
    is_asleep: AtomicBool,
    must_stop: AtomicBool,
}

impl Progress {
    /// MPI must let threads in at the same time.
    pub fn start(mailbox: Arc<Mutex<Mailbox>>) -> Result<Self> {
        let flags = Arc::new(Flags::default());
        let shared = flags.clone();
        let thread = thread::Builder::new().name("hlolink-progress".into());
        let thread = thread.spawn(move || run(&mailbox, &shared)).map_err(|error| {
            Error::Unavailable(format!("cannot start a thread for non-blocking calls: {error}"))
        })?;
        Ok(Self { flags, thread: Some(thread) })
    }

    /// To be called after a request is added.
    #[inline]
    pub fn wake(&self) {
        if self.flags.is_asleep.swap(false, Ordering::Relaxed)
            && let Some(thread) = &self.thread
        {
            thread.thread().unpark();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.flags.must_stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

fn run(mailbox: &Mutex<Mailbox>, flags: &Flags) {
    let mut idle_ticks = 0;
    while !flags.must_stop.load(Ordering::Relaxed) {
        // A call that holds the lock moves the requests on itself.
        if let Ok(mut mailbox) = mailbox.try_lock() {
            idle_ticks = if mailbox.has_requests() { 0 } else { idle_ticks + 1 };
            if idle_ticks > IDLE_TICKS {
                flags.is_asleep.store(true, Ordering::Relaxed);
                drop(mailbox);
                thread::park();
                idle_ticks = 0;
                continue;
            }
            // No call could report this in time, since the program may be waiting for a peer that is stuck.
            guard(|| mailbox.advance_requests()).unwrap_or_else(|cause| mpi::end_job(&cause));
        }
        thread::park_timeout(TICK);
    }
}
