//! How a rank leaves its job, so that no other waits for it in vain.
//!
//! 1. A host that knows its exit status early calls [`note_exit`], or [`fail_job`] to end the job at once.
//! 2. [`finish`] runs when the host asks, when anyone ends MPI, or at exit. It refuses further calls,
//!    answers the peers that wait for this rank, and returns once all ranks agree on what was called.
//! 3. Whoever started MPI ends it.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::root::{self, Root};
use super::state::SESSION;
use super::waits::Limit;
use super::watchdog::{self, watch};
use crate::error::{Error, Result, guard};
use crate::mpi::{self, Departure, Hooks, Job, Launcher};
use crate::transport::nccl;

pub(super) const HOOKS: Hooks = Hooks { before_mpi_ends, before_exit };

/// For the other ranks to start MPI, without which some launchers do not end them.
const JOINING: Duration = Duration::from_secs(10);
/// Most ranks finish together, and need not trouble the launcher with a word for those that wait.
const UNANNOUNCED: Duration = Duration::from_secs(1);

static HAS_FINISHED: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Makes no further call, and returns once every rank has got here. It fails if the ranks' calls did not
/// pair up, or a message was never received.
pub fn finish() -> Result<()> {
    let Some(job) = mpi::started_job().filter(|job| job.size == 1 || job.is_running()) else {
        return Ok(());
    };
    if mpi::is_forked() {
        return Err(Error::Forked);
    }
    let departure = Departure { status: watchdog::exit_status() };
    watch(&"the end of the program", Limit::NoticeOnly, || {
        SESSION.close(job, &departure.to_string(), |roots, has_world| {
            wait_for_all(job, departure, roots, has_world)
        })
    })?;
    HAS_FINISHED.store(true, Ordering::Relaxed);
    nccl::watch::stop_patrols();
    Ok(())
}

/// Finishes, and ends MPI if the runtime started it.
pub fn finalize() -> Result<()> {
    finish()?;
    mpi::started_job().filter(|job| job.is_running()).map_or(Ok(()), Job::finalize)
}

/// Takes note of the status that the process is about to exit with. Whoever owns MPI may end it before
/// that status is known, and would then wait for peers that wait for this rank.
pub fn note_exit(status: c_int) {
    // This also has the runtime hear of MPI's end in a process that has made no call.
    let job = mpi::running_job(HOOKS);
    IS_EXITING.store(true, Ordering::Relaxed);
    if status == 0 {
        return;
    }
    match job {
        Some(job) if job.size > 1 => watchdog::hurry(status),
        Some(_) => {}
        // The host may have yet to print the cause.
        None => mpi::at_exit(before_exit_unjoined),
    }
}

/// Undoes [`note_exit`], and has the runtime hear of the end of an MPI that is running.
pub fn note_running() {
    mpi::running_job(HOOKS);
    IS_EXITING.store(false, Ordering::Relaxed);
    watchdog::relax();
}

/// Ends the job that this process is one of several ranks of. Any other process is left as it is.
pub fn fail_job(status: c_int) {
    match mpi::running_job(HOOKS) {
        Some(job) if job.size > 1 => mpi::abort(status),
        Some(_) => {}
        None if Launcher::with_others().is_some() && mpi::is_launchers_child() => {
            join_to_abort(status);
            mpi::exit_at_once(status)
        }
        None => {}
    }
}

/// Runs at the start of `MPI_Finalize`, whoever calls it.
extern "C" fn before_mpi_ends() {
    if mpi::running_job(HOOKS).is_none_or(|job| job.size == 1)
        || HAS_FINISHED.load(Ordering::Relaxed)
    {
        return;
    }
    guard(finish).unwrap_or_else(|cause| mpi::end_job(&cause));
    if IS_EXITING.load(Ordering::Relaxed) {
        // Peers may still be waiting in calls of the host's own, which the runtime cannot see.
        watchdog::watch_finalize();
    }
}

/// Runs at exit if the runtime started MPI.
fn before_exit(status: c_int) {
    // Finalizing would wait for peers that may be waiting for this rank.
    if status != 0 {
        mpi::abort(status);
    }
    if let Err(cause) = guard(finalize)
        && mpi::started_job().is_some_and(|job| job.size > 1)
    {
        mpi::end_job(&cause);
    }
}

fn before_exit_unjoined(status: c_int) {
    if status != 0 && mpi::running_job(HOOKS).is_none() {
        join_to_abort(status);
    }
}

fn wait_for_all(
    job: &Job,
    departure: Departure,
    roots: &mut [&mut Root],
    has_world: bool,
) -> Result<()> {
    static ANNOUNCE: Once = Once::new();
    if job.size > 1 {
        job.check_thread()?;
    }
    mpi::patiently(|waited| {
        if job.size > 1 && (!has_world || waited > UNANNOUNCED) {
            ANNOUNCE.call_once(|| mpi::announce(job, departure));
        }
        root::settle(roots)
    })?;
    match roots.first() {
        // That is the world, which every rank has now left.
        Some(world) if has_world => world.compare_clocks(),
        _ => Ok(()),
    }
}

/// For a rank that fails before MPI has started. A helper that a rank started must not take its place.
fn join_to_abort(status: c_int) {
    let is_needed = Launcher::with_others().is_some_and(|found| !found.notices_early_failures());
    if !is_needed || !mpi::is_launchers_child() {
        return;
    }
    // Without the thread, this only waits for longer.
    _ = std::thread::Builder::new().name("hlolink-exit".into()).spawn(move || {
        std::thread::sleep(JOINING);
        mpi::exit_at_once(status)
    });
    // Even an MPI that was refused can end the job.
    _ = mpi::job(HOOKS);
    mpi::abort(status)
}
