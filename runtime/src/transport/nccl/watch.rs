//! Follows NCCL's calls on the device, where they wait for other ranks while the host goes on.

use std::ptr::with_exposed_provenance_mut;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use cudarc::nccl::sys::ncclComm_t;

use super::api::{api, nccl};
use crate::device::Event;
use crate::error::Result;
use crate::lock::lock;

/// A call that its stream has reached, and not finished.
pub struct Running {
    pub what: String,
    /// When a patrol first found it so.
    pub since: Option<Instant>,
    pub is_reported: bool,
}

struct Queued {
    call: Running,
    start: Box<dyn Event>,
    end: Box<dyn Event>,
}

/// Calls are added to the first list, so that they never wait for a patrol of the second.
static NEW: Mutex<Vec<Queued>> = Mutex::new(Vec::new());
static PATROLLED: Mutex<Vec<Queued>> = Mutex::new(Vec::new());
/// The addresses of the live communicators.
static COMMS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Shows `look` each call that is running. Fails if NCCL has met an error meanwhile, such as a lost connection.
pub fn patrol(mut look: impl FnMut(&mut Running)) -> Result<()> {
    let mut calls = lock(&PATROLLED);
    calls.append(&mut lock(&NEW));
    // A stream that has failed says so to XLA.
    calls.retain(|queued| matches!(queued.end.has_passed(), Ok(false)));
    if calls.is_empty() {
        return Ok(());
    }
    for queued in calls.iter_mut().filter(|queued| matches!(queued.start.has_passed(), Ok(true))) {
        look(&mut queued.call);
    }
    lock(&COMMS).iter().try_for_each(|&comm| {
        const IN_PROGRESS: u32 = 7;
        let mut state = 0;
        // SAFETY: the communicator is live while it is listed, and any thread may ask this.
        unsafe { nccl!(ncclCommGetAsyncError(with_exposed_provenance_mut(comm), &mut state)) }?;
        if state == IN_PROGRESS { Ok(()) } else { api()?.check("a call of NCCL's", state) }
    })
}

/// For a job that has ended well. No later patrol calls the driver, which goes at exit.
pub fn stop_patrols() {
    lock(&PATROLLED).clear();
    lock(&NEW).clear();
}

/// Ends NCCL's kernels, which would keep the GPU busy. The process must exit afterwards.
pub fn abort_all() {
    const PATIENCE: Duration = Duration::from_secs(5);
    let (done, is_done) = mpsc::channel::<()>();
    let abort = move || {
        let comms = lock(&COMMS);
        for &comm in comms.iter() {
            // SAFETY: the communicator is live while it is listed, and any thread may abort it.
            _ = unsafe { nccl!(ncclCommAbort(with_exposed_provenance_mut(comm))) };
        }
        // So nobody destroys them again.
        std::mem::forget(comms);
        drop(done);
    };
    // Aborting can hang too.
    _ = std::thread::Builder::new().name("hlolink-abort".into()).spawn(abort);
    _ = is_done.recv_timeout(PATIENCE);
}

/// The call lies between the two events.
pub(super) fn queued(what: String, start: Box<dyn Event>, end: Box<dyn Event>) {
    let call = Running { what, since: None, is_reported: false };
    lock(&NEW).push(Queued { call, start, end });
}

/// # Safety
/// The communicator must be live until [`forget`].
pub(super) unsafe fn add(comm: ncclComm_t) {
    lock(&COMMS).push(comm.expose_provenance());
}

pub(super) fn forget(comm: ncclComm_t) {
    lock(&COMMS).retain(|&listed| listed != comm.addr());
}
