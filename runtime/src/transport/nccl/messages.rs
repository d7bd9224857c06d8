//! NCCL's sends and receives. They have no tags, and pair up in the order in which they are given.

use super::api::nccl;
use super::comm::{BYTE, Nccl, as_one_group, group};
use super::watch;
use crate::device::{Memory, Stream};
use crate::error::Result;

pub struct Message<'a> {
    pub comm: &'a Nccl,
    /// A rank of that communicator.
    pub peer: usize,
    pub memory: Memory<'a>,
    pub is_sent: bool,
}

/// Puts messages on the stream as one group. Each holds the stream up until its peer's stream has got as far.
/// Those of one communicator must follow one another.
pub fn exchange(stream: &Stream, what: String, messages: &[Message<'_>]) -> Result<()> {
    let messages: Vec<_> = messages.iter().filter(|message| message.memory.bytes > 0).collect();
    let mut comms: Vec<_> = messages.iter().map(|message| message.comm).collect();
    comms.dedup_by_key(|comm| comm.raw);
    if comms.len() <= 1 {
        let enqueue = || messages.iter().try_for_each(|message| message.enqueue(stream));
        return as_one_group(stream, what, enqueue);
    }
    // On one stream, NCCL would serve the communicators in turn, and a ring of ranks could wait in a circle.
    let start = stream.mark()?;
    for comm in &comms {
        comm.check_context(stream)?;
        comm.side.with(|side| side.follow(&*start))?;
    }
    let enqueue_beside =
        |message: &&Message<'_>| message.comm.side.with(|side| message.enqueue(side));
    group(|| messages.iter().try_for_each(enqueue_beside))?;
    for comm in &comms {
        stream.follow(&*comm.side.with(Stream::mark)?)?;
    }
    watch::queued(what, start, stream.mark()?);
    Ok(())
}

impl Message<'_> {
    pub(super) fn enqueue(&self, on: &Stream) -> Result<()> {
        self.comm.check_context(on)?;
        let (data, bytes, peer) = (self.memory.pointer(), self.memory.bytes, self.peer as i32);
        let (comm, stream) = (self.comm.raw, on.raw().cast());
        // SAFETY: the communicator is of the stream's context, and the memory has that many bytes.
        unsafe {
            if self.is_sent {
                nccl!(ncclSend(data, bytes, BYTE, peer, comm, stream))
            } else {
                nccl!(ncclRecv(data, bytes, BYTE, peer, comm, stream))
            }
        }
    }
}
