//! What the process can ask of its session. Each request starts MPI if need be, and is watched.

#![forbid(unsafe_code)]

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hlolink_contract::Scope;
use hlolink_plans::Registry;

use super::context::Context;
use super::ending::HOOKS;
use super::groups::members;
use super::root::Root;
use super::state::{PLANS, SESSION};
use super::waits::Limit;
use super::watchdog::watch;
use crate::error::{Error, Result, guard};
use crate::mpi::{self, Comm, Job};
use crate::settings::settings;
use crate::trace;

/// What messages about a long wait, or a later refusal, call a request.
type What<'a> = &'a (dyn Display + Sync);

#[inline]
pub fn job(what: What<'_>) -> Result<&'static Job> {
    match mpi::started_job() {
        Some(job) => Ok(job),
        None => watch(what, Limit::Timeout, || mpi::job(HOOKS)),
    }
}

/// Makes one of the program's calls. If it fails, the rank is out of step.
#[inline]
pub fn call<T>(
    what: What<'_>,
    scope: Scope<'_>,
    body: impl FnOnce(&mut Root) -> Result<T>,
) -> Result<T> {
    enter(what, |context| SESSION.call(context, what, scope, body))
}

/// Runs `body` on a scope's root.
pub fn with<T>(
    what: What<'_>,
    scope: Scope<'_>,
    body: impl FnOnce(&mut Root) -> Result<T>,
) -> Result<T> {
    enter(what, |context| SESSION.with(context, what, scope, body))
}

/// The caller's rank and the number of ranks.
#[inline]
pub fn place(what: What<'_>, scope: Scope<'_>) -> Result<(usize, usize)> {
    SESSION.place(job(what)?, scope)
}

/// The same in one of the host's communicators, given by its Fortran handle.
pub fn place_in_hosted(what: What<'_>, handle: i32) -> Result<(usize, usize)> {
    enter(what, |Context { job, .. }| SESSION.outside_roots(job, || job.host_comm(handle)?.place()))
}

/// Every rank of the communicator must call this.
pub fn register(name: &str, handle: i32) -> Result<()> {
    set_up(name, |job| job.host_comm(handle).map(Some))
}

/// Each of these ranks of the world must call this.
pub fn register_ranks(name: &str, ranks: &[i32]) -> Result<()> {
    set_up(name, |job| {
        let members = members(job, ranks)?;
        job.world().map(|world| world.subset(&members)).transpose()
    })
}

pub fn alias(alias: &str, name: &str) -> Result<()> {
    SESSION.alias(alias, name)?;
    trace::alias(alias, name);
    Ok(())
}

pub fn free(name: &str) -> Result<()> {
    enter(&format!("freeing '{name}'"), |Context { job, .. }| {
        SESSION.free(job, name)?;
        if job.size > 1 && job.allows_concurrent_calls() {
            keep_settling();
        }
        Ok(())
    })
}

pub fn change_plans(edit: impl FnOnce(&mut Registry)) {
    PLANS.change(edit);
}

/// Refuses all later communication, since this rank may have skipped a call.
pub fn put_out_of_step(cause: String) {
    if !mpi::is_forked() {
        SESSION.put_out_of_step(cause);
    }
}

fn set_up(name: &str, find_comm: impl FnOnce(&Job) -> Result<Option<Comm>>) -> Result<()> {
    let what = format!("setting up '{name}', in which each of its ranks must take part,");
    enter(&what, |context| SESSION.register(context, &what, name, || find_comm(context.job)))
}

#[inline]
fn enter<T>(what: What<'_>, body: impl FnOnce(Context) -> Result<T>) -> Result<T> {
    // Before any lock, which a thread that was not copied may hold.
    if mpi::is_forked() {
        return Err(Error::Forked);
    }
    watch(what, Limit::Timeout, || {
        body(Context { job: mpi::job(HOOKS)?, settings: settings()?, plans: &PLANS })
    })
}

/// Has a thread settle what was freed, so that a peer which still waits there hears of it. Without the
/// thread, that happens when another communicator is set up or freed, or at the end.
fn keep_settling() {
    const TICK: Duration = Duration::from_millis(100);
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    let settle = || {
        loop {
            std::thread::sleep(TICK);
            if let Err(cause) = guard(|| SESSION.settle_freed()) {
                mpi::end_job(&cause);
            }
        }
    };
    if !HAS_STARTED.swap(true, Ordering::Relaxed) {
        _ = std::thread::Builder::new().name("hlolink-freed".into()).spawn(settle);
    }
}
