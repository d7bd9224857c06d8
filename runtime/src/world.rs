//! The process's communication: one call at a time, and none after an error or the end.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::mpi::{self, Departure, Job};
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
        // A rank that is alone has nobody to be out of step with.
        if let Some(refusal) = state.refusal.as_ref().filter(|_| job.size > 1) {
            return Err(refusal.clone());
        }
        job.check_thread()?;
        let outcome = body(job, &mut state.scopes);
        if let Err(error @ Error::Abandoned { .. }) = &outcome {
            state.put_out_of_step(format!("{what}: {error}"));
        }
        outcome
    })
}

/// Refuses all later communication. This rank may have skipped a call, and its next one would pair
/// with a peer's older one.
pub fn put_out_of_step(cause: String) {
    lock().put_out_of_step(cause);
}

/// Refuses all later communication, and then runs `settle`. It waits out a call in progress. A rank that
/// is out of step has nothing to settle, and gets that error.
pub fn close(
    job: &Job,
    departure: Departure,
    settle: impl FnOnce(&mut Scopes) -> Result<()>,
) -> Result<()> {
    let mut state = lock();
    match &state.refusal {
        Some(Error::Finalized) => {}
        Some(refusal) if job.size > 1 => return Err(refusal.clone()),
        Some(_) => return Ok(()),
        None => state.scopes.leave(&departure.to_string()),
    }
    let outcome = settle(&mut state.scopes);
    state.refusal = Some(outcome.clone().err().unwrap_or(Error::Finalized));
    outcome
}

impl State {
    fn put_out_of_step(&mut self, cause: String) {
        if self.refusal.is_none() {
            self.scopes.leave(&cause);
            self.refusal = Some(Error::OutOfStep(cause));
        }
    }
}

fn lock() -> MutexGuard<'static, State> {
    // A call that panics puts the rank out of step, which is all that poisoning would say.
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}
