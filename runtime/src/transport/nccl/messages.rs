//! NCCL's sends and receives. They have no tags, and pair up in the order in which they are given.

use super::api::nccl;
use super::comm::{BYTE, Nccl, as_one_group};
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
pub fn exchange(stream: &Stream, what: String, messages: &[Message<'_>]) -> Result<()> {
    let mut messages = messages.iter().filter(|message| message.memory.bytes > 0);
    as_one_group(stream, what, || messages.try_for_each(|message| message.enqueue(stream)))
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
