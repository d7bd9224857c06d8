//! What a kind of device must provide. All that can be built from this is in the other modules.

use std::ffi::c_void;

use hlolink_contract::{Launch, Platform};

use super::memory::Memory;
use crate::error::Result;

/// A driver. Its functions that take a stream put work on it, and wait for nothing unless they say so.
/// None is asked to work on empty memory.
pub trait Device: Sync {
    fn platform(&self) -> Platform;
    /// As people write it.
    fn name(&self) -> &'static str;
    /// A few words on the driver, for people to read.
    fn describe(&self) -> String;
    /// How many the process can see. None is an error.
    fn count(&self) -> Result<usize>;
    /// What tells a device from all others, on any node.
    fn uuid(&self, ordinal: usize) -> Result<[u8; 16]>;
    /// Whether the running MPI says that it takes this memory. A guess could end in a segfault.
    fn is_known_to_mpi(&self) -> bool;
    fn is_known_to_nccl(&self) -> bool;

    /// Readies this thread to use a stream, until [`Self::leave`].
    ///
    /// # Safety
    /// `raw` must be this device's stream, of a call that is still running.
    unsafe fn enter(&self, raw: *mut c_void) -> Result<Entered>;
    fn leave(&self, stream: &Entered);
    /// The number of the stream's device.
    fn ordinal(&self, stream: &Entered) -> Result<usize>;
    /// Waits until all work so far is done.
    fn drain(&self, stream: &Entered) -> Result<()>;
    fn new_event(&self, stream: &Entered) -> Result<Box<dyn Event>>;
    /// Orders what `body` puts on the device's default stream as if it were on this one.
    fn around_default_stream(
        &self,
        stream: &Entered,
        body: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()>;

    fn zero(&self, stream: &Entered, memory: Memory<'_>) -> Result<()>;
    /// Writes a number into every four bytes.
    fn set(&self, stream: &Entered, memory: Memory<'_>, number: u32) -> Result<()>;
    /// The two are equally long.
    fn copy(&self, stream: &Entered, to: Memory<'_>, from: Memory<'_>) -> Result<()>;
    /// The two have equally many rows, of one length.
    fn copy_rows(&self, stream: &Entered, to: Rows<'_>, from: Rows<'_>) -> Result<()>;
    /// Gives the address of new memory.
    fn allocate(&self, stream: &Entered, bytes: usize) -> Result<u64>;
    /// # Safety
    /// The address must be from [`Self::allocate`], and no later work may use it.
    unsafe fn free(&self, stream: &Entered, address: u64) -> Result<()>;

    /// Lets the device copy to and from some of the host's memory.
    ///
    /// # Safety
    /// It must stay mapped until [`Self::unpin`].
    unsafe fn pin(&self, stream: &Entered, host: *mut [u8]) -> Result<()>;
    /// # Safety
    /// It must be pinned, with no copy in flight.
    unsafe fn unpin(&self, stream: &Entered, host: *mut [u8]) -> Result<()>;
    /// # Safety
    /// `host` must be pinned, have room for the bytes, and be left alone until the copy is done.
    unsafe fn download(&self, stream: &Entered, host: *mut u8, from: Memory<'_>) -> Result<()>;
    /// # Safety
    /// As for [`Self::download`].
    unsafe fn upload(&self, stream: &Entered, to: Memory<'_>, host: *const u8) -> Result<()>;

    /// Loads code for the streams of this one's context.
    fn load(&self, stream: &Entered, code: &[u8]) -> Result<Box<dyn Module>>;
}

/// A stream that this thread may use. Only [`Device::enter`] makes one.
pub struct Entered {
    pub(super) raw: *mut c_void,
    /// Streams of one context share their memory and their modules.
    pub(super) context: usize,
    /// Whether the thread had another context before.
    pub(super) has_switched: bool,
}

/// Equal pieces of memory, each `pitch` bytes after the one before.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// From the start of the first to the end of the last.
    pub(super) memory: Memory<'a>,
    pub(super) count: usize,
    pub(super) length: usize,
    pub(super) pitch: usize,
}

/// A point in a stream's work.
pub trait Event: Send {
    fn record(&self, stream: &Entered) -> Result<()>;
    /// Waits for the work before it. One that was never recorded has none.
    fn wait(&self) -> Result<()>;
}

/// Code that is loaded for good.
pub trait Module: Send + Sync {
    fn function(&self, name: &str) -> Result<Box<dyn Function>>;
}

pub trait Function: Send + Sync {
    /// # Safety
    /// The function must be of the stream's context, and `parameters` point to values that fit it.
    unsafe fn launch(
        &self,
        stream: &Entered,
        sizes: Launch,
        parameters: &mut [*mut c_void],
    ) -> Result<()>;
}

impl<'a> Rows<'a> {
    /// The first row begins at `start`.
    pub(super) fn new(
        memory: Memory<'a>,
        start: usize,
        count: usize,
        length: usize,
        pitch: usize,
    ) -> Self {
        let memory = memory.part(start..start + (count - 1) * pitch + length);
        Self { memory, count, length, pitch }
    }

    pub(super) fn row(self, index: usize) -> Memory<'a> {
        self.memory.part(index * self.pitch..index * self.pitch + self.length)
    }
}
