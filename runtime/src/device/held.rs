//! Device memory that outlasts a call. XLA may reuse a call's own buffers as soon as its work is done.

use std::ops::Range;

use super::chunks::upload_in_chunks;
use super::interface::Event;
use super::memory::{Memory, one_after_another, room};
use super::stream::Stream;
use crate::buffer::Buffer;
use crate::error::{Error, Result};

/// Tensors, [one after another](one_after_another). Only an error drops it unfreed, which leaks it.
pub struct Held {
    address: u64,
    bytes: usize,
    context: usize,
    /// Follows the work that fills it, if that is on a side stream.
    filled: Option<Box<dyn Event>>,
}

impl Held {
    pub fn new(stream: &Stream, bytes: usize) -> Result<Self> {
        let address = stream.device.allocate(&stream.entered, bytes.max(1))?;
        Ok(Self { address, bytes, context: stream.context(), filled: None })
    }

    pub fn copy_of(stream: &Stream, tensors: &[Buffer<'_>]) -> Result<Self> {
        let bytes = tensors.iter().map(|tensor| room(tensor.shape().bytes())).sum();
        let held = Self::new(stream, bytes)?;
        for (offset, tensor) in one_after_another(tensors) {
            stream.copy(held.memory().at(offset, tensor.bytes), tensor)?;
        }
        Ok(held)
    }

    /// See [`upload_in_chunks`].
    pub fn uploaded(
        stream: &Stream,
        bytes: usize,
        fill: impl FnMut(Range<usize>, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut held = Self::new(stream, bytes)?;
        upload_in_chunks(stream, held.memory(), fill)?;
        held.is_filled_by(stream).map(|()| held)
    }

    pub fn memory(&self) -> Memory<'_> {
        Memory::new(self.address, self.bytes)
    }

    /// Notes that a stream's work so far gives it its values.
    pub fn is_filled_by(&mut self, stream: &Stream) -> Result<()> {
        self.filled = Some(stream.mark()?);
        Ok(())
    }

    /// Copies its tensors to a call's results, and frees it.
    pub fn hand_out(self, stream: &Stream, results: &[Buffer<'_>]) -> Result<()> {
        if stream.context() != self.context {
            return Err(Error::Mismatch("its request was started on another GPU".into()));
        }
        self.filled.as_deref().map_or(Ok(()), |filled| stream.follow(filled))?;
        for (offset, result) in one_after_another(results) {
            stream.copy(result, self.memory().at(offset, result.bytes))?;
        }
        self.free(stream)
    }

    /// The stream's work so far must follow all work that uses it.
    pub fn free(self, stream: &Stream) -> Result<()> {
        // SAFETY: no `Memory` of it is left, so no later work can name it.
        unsafe { stream.device.free(&stream.entered, self.address) }
    }
}
