//! XLA's stream, and the work that can be put on it.
//!
//! Every `unsafe` block here rests on the same facts: [`Stream::enter`] has started the driver and made
//! the stream's context current, and a [`Memory`] stays valid for all that is put on the stream.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUcontext, CUevent, CUevent_flags, CUstream};

use super::driver::{self, cu};
use crate::error::Result;
use crate::frame::Buffer;
use crate::mpi::Span;

/// A stream whose context is current on this thread, for as long as this lives.
pub struct Stream {
    pub(super) raw: CUstream,
    context: CUcontext,
    is_pushed: bool,
}

/// Bytes on the device, which the host cannot read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Memory<'a> {
    pub(super) address: u64,
    pub bytes: usize,
    life: PhantomData<&'a ()>,
}

/// A point in a stream's work.
pub(super) struct Event(CUevent);

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for Event {}

impl<'a> Memory<'a> {
    /// The buffer must be one of a CUDA call's.
    pub fn of(buffer: &Buffer<'a>) -> Self {
        let address = buffer.address().expose_provenance() as u64;
        Self { address, bytes: buffer.shape().bytes(), life: PhantomData }
    }

    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes);
        Self { address: self.address + range.start as u64, bytes: range.len(), ..self }
    }

    /// One of `count` equal parts.
    pub fn block(self, index: usize, count: usize) -> Self {
        let length = self.bytes / count;
        self.part(index * length..(index + 1) * length)
    }

    pub(super) fn pointer(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// # Safety
    /// MPI must be CUDA-aware, and the stream drained.
    pub unsafe fn for_mpi(self) -> Span<'a> {
        // SAFETY: such an MPI can reach this memory, and a drained stream has no work left on it.
        unsafe { Span::new(self.pointer().cast(), self.bytes) }
    }
}

impl Stream {
    /// # Safety
    /// `raw` must be the `CUstream` of a call that is still running.
    #[inline]
    pub unsafe fn enter(raw: *mut c_void) -> Result<Self> {
        driver::start()?;
        let (raw, mut context, mut current) = (raw.cast(), null_mut(), null_mut());
        // SAFETY: the caller's promise.
        unsafe {
            cu!(cuStreamGetCtx(raw, &mut context))?;
            cu!(cuCtxGetCurrent(&mut current))?;
            if current != context {
                cu!(cuCtxPushCurrent_v2(context))?;
            }
        }
        Ok(Self { raw, context, is_pushed: current != context })
    }

    pub fn raw(&self) -> *mut c_void {
        self.raw.cast()
    }

    /// Tells its context from the others.
    pub fn context(&self) -> usize {
        self.context.addr()
    }

    /// The ordinal of its device.
    pub fn device(&self) -> Result<i32> {
        let mut device = 0;
        // SAFETY: see the top of the file.
        unsafe { cu!(cuCtxGetDevice(&mut device)) }.map(|()| device)
    }

    pub fn zero(&self, memory: Memory<'_>) -> Result<()> {
        if memory.bytes == 0 {
            return Ok(());
        }
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemsetD8Async(memory.address, 0, memory.bytes, self.raw)) }
    }

    /// Writes a number into memory that holds one.
    pub fn set(&self, memory: Memory<'_>, number: u32) -> Result<()> {
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemsetD32Async(memory.address, number, memory.bytes / 4, self.raw)) }
    }

    /// Costs nothing where XLA has aliased the two.
    pub fn copy(&self, to: Memory<'_>, from: Memory<'_>) -> Result<()> {
        assert_eq!(to.bytes, from.bytes);
        if to.bytes == 0 || to.address == from.address {
            return Ok(());
        }
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemcpyDtoDAsync_v2(to.address, from.address, to.bytes, self.raw)) }
    }

    /// Copies `rows` by `columns` equal pieces, and transposes them.
    pub fn transpose(
        &self,
        to: Memory<'_>,
        from: Memory<'_>,
        [rows, columns]: [usize; 2],
    ) -> Result<()> {
        /// The driver refuses a longer pitch.
        const MOST_PITCH: usize = i32::MAX as usize;
        assert_eq!(to.bytes, from.bytes);
        let piece = from.bytes / (rows * columns);
        // One copy for each line along the shorter side.
        let (lines, height, [from_step, to_step], [from_pitch, to_pitch]) = match rows < columns {
            true => (rows, columns, [columns, 1], [1, rows]),
            false => (columns, rows, [1, rows], [columns, 1]),
        };
        for line in 0..lines {
            let at = |memory: Memory<'_>, pieces: usize| memory.address + (pieces * piece) as u64;
            if from_pitch.max(to_pitch) * piece > MOST_PITCH {
                for row in 0..height {
                    let to = to.block(line * to_step + row * to_pitch, rows * columns);
                    self.copy(to, from.block(line * from_step + row * from_pitch, rows * columns))?;
                }
                continue;
            }
            let copy = sys::CUDA_MEMCPY2D {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
                srcHost: null_mut(),
                srcDevice: at(from, line * from_step),
                srcArray: null_mut(),
                srcPitch: from_pitch * piece,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
                dstHost: null_mut(),
                dstDevice: at(to, line * to_step),
                dstArray: null_mut(),
                dstPitch: to_pitch * piece,
                WidthInBytes: piece,
                Height: height,
            };
            // SAFETY: see the top of the file. The last piece of each side ends within its memory.
            unsafe { cu!(cuMemcpy2DAsync_v2(&copy, self.raw)) }?;
        }
        Ok(())
    }

    /// Lends `body` device memory, which is freed after the work that it puts on the stream.
    pub fn with_temporary<T>(
        &self,
        bytes: usize,
        body: impl FnOnce(Memory<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut address = 0;
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemAllocAsync(&mut address, bytes, self.raw)) }?;
        let result = body(Memory { address, bytes, life: PhantomData });
        // SAFETY: as above. The memory cannot leave `body`.
        let freed = unsafe { cu!(cuMemFreeAsync(address, self.raw)) };
        result.and_then(|result| freed.map(|()| result))
    }

    /// Waits until all work so far is done.
    pub fn drain(&self) -> Result<()> {
        // SAFETY: see the top of the file.
        unsafe { cu!(cuStreamSynchronize(self.raw)) }
    }

    /// Orders what `body` puts on the default stream as if it were on this one. The host waits for nothing.
    pub fn around_default_stream(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let event = Event::new(self)?;
        // SAFETY: see the top of the file. A wait is for the event as it was last recorded.
        let order = |first, second| unsafe {
            cu!(cuEventRecord(event.0, first))?;
            cu!(cuStreamWaitEvent(second, event.0, 0))
        };
        order(self.raw, null_mut())?;
        body().and(order(null_mut(), self.raw))
    }
}

impl Drop for Stream {
    #[inline]
    fn drop(&mut self) {
        if self.is_pushed {
            // SAFETY: `enter` pushed a context on this thread.
            _ = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}

impl Event {
    /// An event in the stream's context.
    pub fn new(_: &Stream) -> Result<Self> {
        let (mut event, flags) = (null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: see the top of the file.
        unsafe { cu!(cuEventCreate(&mut event, flags)) }.map(|()| Self(event))
    }

    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: see the top of the file.
        unsafe { cu!(cuEventRecord(self.0, stream.raw)) }
    }

    /// Waits for the work before it. One that was never recorded has none.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { cu!(cuEventSynchronize(self.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live. The driver keeps it until the work that needs it is done.
        _ = unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
