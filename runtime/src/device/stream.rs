//! A stream on any device, and the work that can be put on it.

use std::ffi::c_void;

use hlolink_contract::{DType, Launch};

use super::interface::{Device, Entered, Event, Function, Module, Pair};
use super::memory::Memory;
use crate::error::Result;
use crate::mpi::{Span, SpanMut};

/// A stream that this thread may use, for as long as this lives.
pub struct Stream {
    pub device: &'static dyn Device,
    pub(super) entered: Entered,
}

/// Shows that a stream has no work left, and that MPI can reach [exportable](super::with_exportable) memory.
#[derive(Clone, Copy)]
pub struct OpenToMpi(());

impl Stream {
    /// # Safety
    /// `raw` must be the device's stream, and outlive the result.
    #[inline]
    pub unsafe fn enter(device: &'static dyn Device, raw: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { device, entered: unsafe { device.enter(raw) }? })
    }

    pub fn raw(&self) -> *mut c_void {
        self.entered.raw
    }

    /// Tells its context from the others.
    pub fn context(&self) -> usize {
        self.entered.context
    }

    /// The number of its device.
    pub fn ordinal(&self) -> Result<usize> {
        self.device.ordinal(&self.entered)
    }

    pub fn zero(&self, memory: Memory<'_>) -> Result<()> {
        if memory.bytes == 0 { Ok(()) } else { self.device.zero(&self.entered, memory) }
    }

    /// Writes a number into memory that holds one.
    pub fn set(&self, memory: Memory<'_>, number: i32) -> Result<()> {
        self.device.set(&self.entered, memory, number as u32)
    }

    /// Costs nothing where XLA has aliased the two.
    pub fn copy(&self, to: Memory<'_>, from: Memory<'_>) -> Result<()> {
        assert_eq!(to.bytes, from.bytes);
        if to.bytes == 0 || to == from {
            return Ok(());
        }
        self.device.copy(&self.entered, to, from)
    }

    /// See [`Device::transpose`].
    pub fn transpose(&self, to: Memory<'_>, from: Memory<'_>, sizes: [usize; 2]) -> Result<()> {
        assert_eq!(to.bytes, from.bytes);
        self.device.transpose(&self.entered, Pair { from, to }, sizes)
    }

    /// See [`Device::floats_to_keys`].
    pub fn floats_to_keys(&self, pair: Pair<'_>, dtype: DType, nan_is_least: bool) -> Result<()> {
        self.device.floats_to_keys(&self.entered, pair, dtype, nan_is_least)
    }

    /// See [`Device::keys_to_floats`].
    pub fn keys_to_floats(&self, pair: Pair<'_>, dtype: DType) -> Result<()> {
        self.device.keys_to_floats(&self.entered, pair, dtype)
    }

    /// An event that follows all work so far.
    pub fn mark(&self) -> Result<Box<dyn Event>> {
        let event = self.device.new_event(&self.entered)?;
        event.record(&self.entered).map(|()| event)
    }

    /// Has all later work wait for an event. The host does not.
    pub fn follow(&self, event: &dyn Event) -> Result<()> {
        event.hold_back(&self.entered)
    }

    /// Lends `body` device memory, which is freed after the work that it puts on the stream.
    pub fn with_temporary<T>(
        &self,
        bytes: usize,
        body: impl FnOnce(Memory<'_>) -> Result<T>,
    ) -> Result<T> {
        let address = self.device.allocate(&self.entered, bytes)?;
        let result = body(Memory::new(address, bytes));
        // SAFETY: the memory cannot leave `body`.
        let freed = unsafe { self.device.free(&self.entered, address) };
        result.and_then(|result| freed.map(|()| result))
    }

    /// Waits until all work so far is done.
    pub fn drain(&self) -> Result<()> {
        self.device.drain(&self.entered)
    }

    /// MPI cannot see the stream, so this drains it. [`Device::is_known_to_mpi`] must hold.
    pub fn open_to_mpi(&self) -> Result<OpenToMpi> {
        assert!(self.device.is_known_to_mpi());
        self.drain().map(OpenToMpi)
    }

    /// Orders what `body` puts on the default stream as if it were on this one. The host waits for nothing.
    pub fn around_default_stream(&self, mut body: impl FnMut() -> Result<()>) -> Result<()> {
        self.device.around_default_stream(&self.entered, &mut body)
    }

    /// Loads code for the streams of this one's context.
    pub fn load(&self, code: &[u8]) -> Result<Box<dyn Module>> {
        self.device.load(&self.entered, code)
    }

    /// # Safety
    /// As for [`Function::launch`].
    #[inline]
    pub unsafe fn launch(
        &self,
        function: &dyn Function,
        sizes: Launch,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        if sizes.grid.contains(&0) || sizes.block.contains(&0) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { function.launch(&self.entered, sizes, parameters) }
    }
}

impl Drop for Stream {
    #[inline]
    fn drop(&mut self) {
        self.device.leave(&self.entered);
    }
}

impl OpenToMpi {
    pub fn span<'a>(self, memory: Memory<'a>) -> Span<'a> {
        // SAFETY: MPI can reach this memory, and the stream has no work left that would write it.
        unsafe { Span::new(memory.pointer().cast(), memory.bytes) }
    }

    pub fn span_mut<'a>(self, memory: Memory<'a>) -> SpanMut<'a> {
        // SAFETY: as above, and the host holds no reference to a device's memory.
        unsafe { SpanMut::new(memory.pointer().cast(), memory.bytes) }
    }
}
