//! The device interface over CUDA's driver, which is opened on first use.
//!
//! Every `unsafe` block here rests on the same facts: an [`Entered`] shows that the driver has started and
//! that the stream's context is current, and a [`Memory`] stays valid for all that is put on the stream.

mod driver;
mod event;
mod module;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUmemorytype};
use hlolink_contract::Platform;

use self::driver::cu;
use self::event::CudaEvent;
use self::module::CudaModule;
use super::interface::{Device, Entered, Event, Module, Rows};
use super::memory::Memory;
use crate::error::Result;
use crate::mpi;

pub struct Cuda;

impl Device for Cuda {
    fn platform(&self) -> Platform {
        Platform::Cuda
    }

    fn name(&self) -> &'static str {
        "CUDA"
    }

    fn describe(&self) -> String {
        driver::describe()
    }

    fn count(&self) -> Result<usize> {
        driver::count_devices()
    }

    fn uuid(&self, ordinal: usize) -> Result<[u8; 16]> {
        driver::uuid(ordinal as i32)
    }

    fn is_known_to_mpi(&self) -> bool {
        static ANSWER: OnceLock<bool> = OnceLock::new();
        let job = mpi::started_job().filter(|job| job.is_running());
        job.is_some_and(|job| *ANSWER.get_or_init(|| job.affirms(c"MPIX_Query_cuda_support")))
    }

    fn is_known_to_nccl(&self) -> bool {
        true
    }

    #[inline]
    unsafe fn enter(&self, raw: *mut c_void) -> Result<Entered> {
        driver::start()?;
        let (mut context, mut current) = (null_mut(), null_mut());
        // SAFETY: the caller's promise.
        unsafe {
            cu!(cuStreamGetCtx(raw.cast(), &mut context))?;
            cu!(cuCtxGetCurrent(&mut current))?;
            if current != context {
                cu!(cuCtxPushCurrent_v2(context))?;
            }
        }
        Ok(Entered { raw, context: context.addr(), has_switched: current != context })
    }

    #[inline]
    fn leave(&self, stream: &Entered) {
        if stream.has_switched {
            // SAFETY: `enter` pushed a context on this thread.
            _ = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }

    fn ordinal(&self, _: &Entered) -> Result<usize> {
        let mut device = 0;
        // SAFETY: see the top of the file.
        unsafe { cu!(cuCtxGetDevice(&mut device)) }?;
        Ok(device as usize)
    }

    fn drain(&self, stream: &Entered) -> Result<()> {
        // SAFETY: see the top of the file.
        unsafe { cu!(cuStreamSynchronize(stream.raw.cast())) }
    }

    fn new_event(&self, stream: &Entered) -> Result<Box<dyn Event>> {
        Ok(Box::new(CudaEvent::new(stream)?))
    }

    fn around_default_stream(
        &self,
        stream: &Entered,
        body: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let event = CudaEvent::new(stream)?;
        event.put_before_default_stream(stream)?;
        body().and(event.put_after_default_stream(stream))
    }

    fn zero(&self, stream: &Entered, memory: Memory<'_>) -> Result<()> {
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemsetD8Async(memory.address, 0, memory.bytes, stream.raw.cast())) }
    }

    fn set(&self, stream: &Entered, memory: Memory<'_>, number: u32) -> Result<()> {
        let count = memory.bytes / size_of::<u32>();
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemsetD32Async(memory.address, number, count, stream.raw.cast())) }
    }

    fn copy(&self, stream: &Entered, to: Memory<'_>, from: Memory<'_>) -> Result<()> {
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemcpyDtoDAsync_v2(to.address, from.address, to.bytes, stream.raw.cast())) }
    }

    fn copy_rows(&self, stream: &Entered, to: Rows<'_>, from: Rows<'_>) -> Result<()> {
        /// The driver refuses a longer pitch.
        const MOST_PITCH: usize = i32::MAX as usize;
        if to.pitch.max(from.pitch) > MOST_PITCH {
            return (0..to.count).try_for_each(|row| self.copy(stream, to.row(row), from.row(row)));
        }
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null_mut(),
            srcDevice: from.memory.address,
            srcArray: null_mut(),
            srcPitch: from.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: to.memory.address,
            dstArray: null_mut(),
            dstPitch: to.pitch,
            WidthInBytes: to.length,
            Height: to.count,
        };
        // SAFETY: see the top of the file. The last row of each side ends within its memory.
        unsafe { cu!(cuMemcpy2DAsync_v2(&copy, stream.raw.cast())) }
    }

    fn allocate(&self, stream: &Entered, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemAllocAsync(&mut address, bytes, stream.raw.cast())) }?;
        Ok(address)
    }

    unsafe fn free(&self, stream: &Entered, address: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemFreeAsync(address, stream.raw.cast())) }
    }

    unsafe fn pin(&self, _: &Entered, host: *mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemHostRegister_v2(host.cast(), host.len(), 0)) }
    }

    unsafe fn unpin(&self, _: &Entered, host: *mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemHostUnregister(host.cast())) }
    }

    unsafe fn download(&self, stream: &Entered, host: *mut u8, from: Memory<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            cu!(cuMemcpyDtoHAsync_v2(host.cast(), from.address, from.bytes, stream.raw.cast()))
        }
    }

    unsafe fn upload(&self, stream: &Entered, to: Memory<'_>, host: *const u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemcpyHtoDAsync_v2(to.address, host.cast(), to.bytes, stream.raw.cast())) }
    }

    fn load(&self, stream: &Entered, code: &[u8]) -> Result<Box<dyn Module>> {
        Ok(Box::new(CudaModule::load(stream, code)?))
    }
}
