//! A stream of the runtime's own, for work that runs beside XLA's.

use std::ffi::c_void;

use super::interface::Device;
use super::stream::Stream;
use crate::error::Result;

pub struct SideStream {
    device: &'static dyn Device,
    raw: *mut c_void,
    context: usize,
}

// SAFETY: a driver lets any thread use a stream.
unsafe impl Send for SideStream {}
// SAFETY: as above, and also several at once.
unsafe impl Sync for SideStream {}

impl SideStream {
    pub fn beside(stream: &Stream) -> Result<Self> {
        let raw = stream.device.new_stream(&stream.entered)?;
        Ok(Self { device: stream.device, raw, context: stream.context() })
    }

    pub fn context(&self) -> usize {
        self.context
    }

    /// Lets `body` put work on it, from any thread.
    pub fn with<T>(&self, body: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        // SAFETY: the stream lasts as long as `self`.
        body(&unsafe { Stream::enter(self.device, self.raw) }?)
    }

    /// The same for work that must follow all that `stream` has so far.
    pub fn after<T>(&self, stream: &Stream, body: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let fork = stream.mark()?;
        self.with(|side| side.follow(&*fork).and_then(|()| body(side)))
    }
}

impl Drop for SideStream {
    fn drop(&mut self) {
        // SAFETY: `beside` made it.
        unsafe { self.device.destroy_stream(self.raw) }
    }
}
