//! What a kind of device must provide. All that can be built from this is in the other modules.

use std::ffi::c_void;

use hlolink_contract::{DType, Launch, Platform};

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
    /// `raw` must be this device's stream, and last until then.
    unsafe fn enter(&self, raw: *mut c_void) -> Result<Entered>;
    fn leave(&self, stream: &Entered);
    /// The number of the stream's device.
    fn ordinal(&self, stream: &Entered) -> Result<usize>;
    /// Waits until all work so far is done.
    fn drain(&self, stream: &Entered) -> Result<()>;
    fn new_event(&self, stream: &Entered) -> Result<Box<dyn Event>>;
    /// Gives a new stream of this one's context, whose work waits for no other's.
    fn new_stream(&self, stream: &Entered) -> Result<*mut c_void>;
    /// Its work so far still runs.
    ///
    /// # Safety
    /// `raw` must be from [`Self::new_stream`], and not be used again.
    unsafe fn destroy_stream(&self, raw: *mut c_void);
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
    /// Copies rows by columns equal pieces, and transposes them. The two memories are equally long.
    fn transpose(&self, stream: &Entered, pair: Pair<'_>, sizes: [usize; 2]) -> Result<()>;
    /// Turns real floats into signed integers of at least 32 bits that have their order, with -0 below +0.
    /// Each NaN becomes the least integer or the greatest.
    fn floats_to_keys(
        &self,
        stream: &Entered,
        pair: Pair<'_>,
        dtype: DType,
        nan_is_least: bool,
    ) -> Result<()>;
    /// The reverse, which gives the NaN that the host's reductions give.
    fn keys_to_floats(&self, stream: &Entered, pair: Pair<'_>, dtype: DType) -> Result<()>;
    /// Gives the address of new memory.
    fn allocate(&self, stream: &Entered, bytes: usize) -> Result<u64>;
    /// # Safety
    /// The address must be from [`Self::allocate`], and no later work may use it.
    unsafe fn free(&self, stream: &Entered, address: u64) -> Result<()>;
    /// The same for memory that other processes can map. It may wait for the device.
    fn allocate_exportable(&self, stream: &Entered, bytes: usize) -> Result<u64>;
    /// # Safety
    /// The address must be from [`Self::allocate_exportable`], and all work that uses it be done.
    unsafe fn free_exportable(&self, stream: &Entered, address: u64) -> Result<()>;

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

/// What a piece of work reads, and what it writes.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub from: Memory<'a>,
    pub to: Memory<'a>,
}

/// A point in a stream's work.
pub trait Event: Send {
    fn record(&self, stream: &Entered) -> Result<()>;
    /// Waits for the work before it. One that was never recorded has none.
    fn wait(&self) -> Result<()>;
    /// Whether [`Self::wait`] would return at once. Any thread may ask.
    fn has_passed(&self) -> Result<bool>;
    /// Has a stream's later work wait for the work before it.
    fn hold_back(&self, stream: &Entered) -> Result<()>;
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
