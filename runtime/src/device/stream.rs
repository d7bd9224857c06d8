//! XLA's stream on any device, and the work that can be put on it.

use std::ffi::c_void;

use hlolink_contract::Launch;

use super::interface::{Device, Entered, Function, Module, Rows};
use super::memory::Memory;
use crate::error::Result;
use crate::mpi::{Span, SpanMut};

/// A stream that this thread may use, for as long as this lives.
pub struct Stream {
    pub device: &'static dyn Device,
    pub(super) entered: Entered,
}

/// Shows that a stream has no work left, and that MPI can reach its memory.
#[derive(Clone, Copy)]
pub struct OpenToMpi(());

impl Stream {
    /// # Safety
    /// `raw` must be the device's stream, of a call that is still running.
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

    /// Copies `rows` by `columns` equal pieces, and transposes them.
    pub fn transpose(
        &self,
        to: Memory<'_>,
        from: Memory<'_>,
        [rows, columns]: [usize; 2],
    ) -> Result<()> {
        assert_eq!(to.bytes, from.bytes);
        let piece = from.bytes / (rows * columns);
        // The pieces of one row of a matrix so wide, or of one column of a matrix so high and wide.
        let row =
            |memory, index, width| Rows::new(memory, index * width * piece, width, piece, piece);
        let column = |memory, index, height, width| {
            Rows::new(memory, index * piece, height, piece, width * piece)
        };
        // One copy for each line along the shorter side.
        for line in 0..rows.min(columns) {
            let (to, from) = if rows < columns {
                (column(to, line, columns, rows), row(from, line, columns))
            } else {
                (row(to, line, rows), column(from, line, rows, columns))
            };
            self.device.copy_rows(&self.entered, to, from)?;
        }
        Ok(())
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
