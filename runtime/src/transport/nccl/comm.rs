//! NCCL's communicators, and its groups of calls.

use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t as Type, ncclUniqueId};

use super::api::nccl;
use super::watch;
use crate::device::{SideStream, Stream};
use crate::error::{Error, Result};
use crate::mpi::Comm;

pub(super) const BYTE: Type = Type::ncclUint8;

/// What the ranks of a communicator find each other by. One of them makes it.
pub type Id = [u8; 128];

/// A communicator on one device.
pub struct Nccl {
    pub(super) raw: ncclComm_t,
    context: usize,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// How many it has put on a stream.
    pub collectives: u64,
    /// For calls that must run beside another communicator's. On one stream, they would wait for each other.
    pub(super) side: Rc<SideStream>,
}

// SAFETY: any thread may use a communicator, one at a time. No copy of `side` outlasts a call.
unsafe impl Send for Nccl {}

pub fn new_id() -> Result<Id> {
    let mut id = ncclUniqueId { internal: [0; 128] };
    // SAFETY: it writes the id.
    unsafe { nccl!(ncclGetUniqueId(&mut id)) }?;
    Ok(bytemuck::cast(id.internal))
}

impl Nccl {
    /// Every rank of `comm` must call this, each on a device of its own. The inner result is NCCL's, which
    /// fails on all of them or on none.
    pub fn connect(comm: &Comm, stream: &Stream) -> Result<Result<Self>> {
        let (rank, size) = comm.place()?;
        let mut id = match everywhere(comm, if rank == 0 { new_id() } else { Ok([0; 128]) })? {
            Ok(id) => id,
            Err(error) => return Ok(Err(error)),
        };
        comm.bcast(&mut id, 0)?;
        everywhere(comm, Self::join(id, (rank, size), stream))
    }

    /// Each of the ranks must call this.
    pub fn join(id: Id, (rank, size): (usize, usize), stream: &Stream) -> Result<Self> {
        // Starting waits for the device, which must not be waiting for a peer that is also here.
        stream.drain()?;
        let side = Rc::new(SideStream::beside(stream)?);
        let (mut raw, id) = (null_mut(), ncclUniqueId { internal: bytemuck::cast(id) });
        // SAFETY: the stream's context is current.
        unsafe { nccl!(ncclCommInitRank(&mut raw, size as i32, id, rank as i32)) }?;
        // SAFETY: it is forgotten before it is destroyed.
        unsafe { watch::add(raw) };
        Ok(Self { raw, context: stream.context(), rank, size, collectives: 0, side })
    }

    pub(super) fn check_context(&self, stream: &Stream) -> Result<()> {
        if stream.context() == self.context {
            return Ok(());
        }
        Err(Error::Mismatch(
            "it is on another GPU than this communicator's first call; a rank has one GPU".into(),
        ))
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        watch::forget(self.raw);
        // SAFETY: the communicator is live, and NCCL first waits for the work that is queued on it.
        _ = unsafe { nccl!(ncclCommDestroy(self.raw)) };
    }
}

/// Has NCCL run all that `enqueue` gives it at once. A message about a long wait calls that `what`.
pub(super) fn as_one_group(
    stream: &Stream,
    what: String,
    enqueue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let start = stream.mark()?;
    group(enqueue)?;
    watch::queued(what, start, stream.mark()?);
    Ok(())
}

/// The same, with no watch kept on it.
pub(super) fn group(enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: each group that is started is ended.
    unsafe { nccl!(ncclGroupStart()) }?;
    let enqueued = enqueue();
    // SAFETY: as above.
    enqueued.and(unsafe { nccl!(ncclGroupEnd()) })
}

/// The outcome, or an error if any rank's is one.
fn everywhere<T>(comm: &Comm, outcome: Result<T>) -> Result<Result<T>> {
    if comm.all(outcome.is_ok())? || outcome.is_err() {
        return Ok(outcome);
    }
    Ok(Err(Error::Unavailable("NCCL did not start on another rank".into())))
}
