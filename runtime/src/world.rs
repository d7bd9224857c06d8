//! The process's communication: one call at a time, none after an error, and one ending.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result, guard, report};
use crate::mpi::{self, Job};
use crate::scopes::Scopes;
use crate::watchdog::{Limit, watch};

struct State {
    scopes: Scopes,
    /// Why no further call may be made.
    refusal: Option<Error>,
}

static STATE: Mutex<State> = Mutex::new(State { scopes: Scopes::EMPTY, refusal: None });

/// Runs `body` on the communicators, with MPI started. Messages about a long wait name `what`.
#[inline]
pub fn with<T>(
    what: &(dyn Display + Sync),
    body: impl FnOnce(&Job, &mut Scopes) -> Result<T>,
) -> Result<T> {
    watch(what, Limit::Timeout, || {
        let job = mpi::job()?;
        let mut state = lock();
        match &state.refusal {
            // A rank that is alone has nobody to be out of step with.
            Some(refusal) if job.size > 1 => Err(refusal.clone()),
            _ => job.check_thread().and_then(|()| body(job, &mut state.scopes)),
        }
    })
}

/// Refuses all later communication. This rank may have skipped a call, and its next one would pair
/// with a peer's older one.
pub fn put_out_of_step(cause: String) {
    close(Error::OutOfStep(cause));
}

/// Makes no further call, and returns once every rank has got here.
pub fn finish() -> Result<()> {
    let Some(job) = mpi::started_job().filter(|job| job.size == 1 || job.is_running()) else {
        return Ok(());
    };
    match close(Error::Finalized) {
        Some(refusal @ Error::OutOfStep(_)) => {
            return if job.size > 1 { Err(refusal) } else { Ok(()) };
        }
        _ if job.size == 1 => {}
        _ => job.check_thread()?,
    }
    watch(&"the end of the program", Limit::NoticeOnly, || lock().scopes.wait_for_all())
}

/// Finishes, and ends MPI if the runtime started it.
pub fn finalize() -> Result<()> {
    finish().and_then(|()| {
        mpi::started_job().filter(|job| job.is_running()).map_or(Ok(()), Job::finalize)
    })
}

/// Runs at the start of `MPI_Finalize`, whoever calls it. Taking the lock waits out a call in progress.
pub extern "C" fn before_mpi_ends() {
    if let Some(refusal @ Error::OutOfStep(_)) = close(Error::Finalized) {
        end_job(&refusal);
    }
}

/// Runs at exit if the runtime started MPI. `starter` holds the id of the process that did.
pub extern "C" fn before_exit(status: c_int, starter: *mut c_void) {
    // A forked child inherits this hook, but it is not a rank.
    if starter.addr() != std::process::id() as usize {
        return;
    }
    // Finalizing would wait for peers that may be waiting for this rank.
    if status != 0 {
        mpi::abort(status);
    }
    guard(finalize).unwrap_or_else(|error| end_job(&error));
}

fn end_job(cause: &Error) {
    if mpi::started_job().is_some_and(|job| job.size > 1) {
        report(&format!("hlolink: {}ending the job: {cause}", mpi::rank_prefix()));
        mpi::abort(1);
    }
}

/// Refuses later calls, unless they are refused already; gives the earlier refusal if so.
fn close(refusal: Error) -> Option<Error> {
    let mut state = lock();
    if state.refusal.is_none() {
        let reason = match &refusal {
            Error::OutOfStep(cause) => cause,
            _ => "it has finished",
        };
        state.scopes.leave(reason);
        state.refusal = Some(refusal);
        return None;
    }
    state.refusal.clone()
}

fn lock() -> MutexGuard<'static, State> {
    // A call that panics puts the rank out of step, which is all that poisoning would say.
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}
