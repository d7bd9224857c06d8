//! Notices a call that waits too long, from a thread of its own, since MPI's and NCCL's waits cannot be timed.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::fmt::Display;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use super::waits::{self, Limit, Notes, Wait};
use crate::error::{Result, report};
use crate::lock::lock;
use crate::mpi;
use crate::settings::settings;
use crate::transport::nccl;

/// With no `HLOLINK_TIMEOUT`, a wait this long earns a notice.
const NOTICE: Duration = Duration::from_secs(30);
/// How long a rank that is exiting with a failure waits for its peers. They may be about to exit too, with
/// output of their own to write.
const GRACE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(200);

/// While the host is in `MPI_Finalize`.
static FINALIZING: Mutex<Option<Notes>> = Mutex::new(None);
static EXIT_STATUS: AtomicI32 = AtomicI32::new(0);

/// From now on any wait of more than a moment ends the job, with the status that this rank is exiting with.
pub fn hurry(status: c_int) {
    EXIT_STATUS.store(status, Ordering::Relaxed);
}

/// Zero, unless the host has said that this rank is exiting with a failure.
pub fn exit_status() -> c_int {
    EXIT_STATUS.load(Ordering::Relaxed)
}

/// Watches the host's `MPI_Finalize`, until the process ends or [`relax`] is called.
pub fn watch_finalize() {
    start();
    *lock(&FINALIZING) = Some(Notes::default());
}

/// Undoes [`hurry`] and [`watch_finalize`].
pub fn relax() {
    EXIT_STATUS.store(0, Ordering::Relaxed);
    *lock(&FINALIZING) = None;
}

/// Runs `body`, and names `what` in a message if that takes too long.
#[inline]
pub fn watch<T>(
    what: &(dyn Display + Sync),
    limit: Limit,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    start();
    waits::during(&Wait { what, limit, notes: Mutex::default() }, body)
}

#[inline]
fn start() {
    static START: Once = Once::new();
    // Without the thread, calls still work.
    START.call_once(|| {
        _ = std::thread::Builder::new().name("hlolink-watchdog".into()).spawn(patrol)
    });
}

fn patrol() {
    loop {
        std::thread::sleep(TICK);
        // These come first, since they are the cause if the host waits for its stream.
        let on_device = nccl::watch::patrol(|call| {
            let what = format_args!("{} on the GPU", call.what);
            judge(&what, Limit::Timeout, &mut call.since, &mut call.is_reported);
        });
        if let Err(cause) = on_device {
            report(&format!("hlolink: error: {}ending the job: {cause}", mpi::rank_prefix()));
            give_up(1)
        }
        waits::look_at_all(|wait| {
            let Notes { seen, is_reported } = &mut *lock(&wait.notes);
            judge(wait.what, wait.limit, seen, is_reported);
        });
        if let Some(Notes { seen, is_reported }) = &mut *lock(&FINALIZING) {
            judge(&"MPI_Finalize", Limit::NoticeOnly, seen, is_reported);
        }
    }
}

/// Says so if a wait has become long, and ends the job if it has become too long.
fn judge(what: &dyn Display, limit: Limit, seen: &mut Option<Instant>, is_reported: &mut bool) {
    let (waited, prefix) = (seen.get_or_insert_with(Instant::now).elapsed(), mpi::rank_prefix());
    let status = exit_status();
    if status != 0 && waited >= GRACE {
        report(&format!(
            "hlolink: error: {prefix}ending the job: this rank exits with status {status}, and {what} would wait for the others"
        ));
        give_up(status)
    }
    let timeout = settings().ok().and_then(|settings| settings.timeout);
    match timeout.filter(|_| limit == Limit::Timeout) {
        Some(timeout) if waited >= timeout => {
            report(&format!(
                "hlolink: error: {prefix}{what} is stuck: it has waited {timeout:?}, which is HLOLINK_TIMEOUT"
            ));
            // The ranks of a deadlock time out together. Let each say where it is.
            std::thread::sleep(3 * TICK);
            give_up(1)
        }
        None if waited >= NOTICE && !*is_reported => {
            let hint =
                if limit == Limit::Timeout { "; HLOLINK_TIMEOUT would end the job" } else { "" };
            report(&format!(
                "hlolink: {prefix}{what} has waited {NOTICE:?} for other ranks, and waits on{hint}"
            ));
            *is_reported = true;
        }
        _ => {}
    }
}

fn give_up(status: c_int) -> ! {
    nccl::watch::abort_all();
    mpi::exit_at_once(status)
}
