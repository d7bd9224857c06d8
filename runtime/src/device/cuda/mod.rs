//! The device interface over CUDA's driver, which is opened on first use.
//!
//! Every `unsafe` block here rests on the same facts: an [`Entered`] shows that the driver has started and
//! that the stream's context is current, and a [`Memory`] stays valid for all that is put on the stream.

mod driver;
mod event;
mod kernels;
mod module;
mod pool;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUstream_flags};
use hlolink_contract::{DType, Platform};

use self::driver::cu;
use self::event::CudaEvent;
use self::module::CudaModule;
use super::interface::{Device, Entered, Event, Module, Pair};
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
        job.is_some_and(|job| *ANSWER.get_or_init(|| job.takes_cuda_memory()))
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

    fn new_stream(&self, _: &Entered) -> Result<*mut c_void> {
        // The driver takes this for its greatest, so that XLA's long kernels do not hold the work up.
        const PRIORITY: i32 = -100;
        let (mut raw, flags) = (null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: see the top of the file.
        unsafe { cu!(cuStreamCreateWithPriority(&mut raw, flags, PRIORITY)) }?;
        Ok(raw.cast())
    }

    unsafe fn destroy_stream(&self, raw: *mut c_void) {
        // SAFETY: the caller's promise.
        _ = unsafe { sys::cuStreamDestroy_v2(raw.cast()) };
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

    fn transpose(&self, stream: &Entered, pair: Pair<'_>, sizes: [usize; 2]) -> Result<()> {
        kernels::transpose(stream, pair, sizes)
    }

    fn floats_to_keys(
        &self,
        stream: &Entered,
        pair: Pair<'_>,
        dtype: DType,
        nan_is_least: bool,
    ) -> Result<()> {
        kernels::floats_to_keys(stream, pair, dtype, nan_is_least)
    }

    fn keys_to_floats(&self, stream: &Entered, pair: Pair<'_>, dtype: DType) -> Result<()> {
        kernels::keys_to_floats(stream, pair, dtype)
    }

    fn allocate(&self, stream: &Entered, bytes: usize) -> Result<u64> {
        let mut address = 0;
        let pool = pool::of(stream, self.ordinal(stream)?)?;
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream.raw.cast())) }?;
        Ok(address)
    }

    unsafe fn free(&self, stream: &Entered, address: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemFreeAsync(address, stream.raw.cast())) }
    }

    fn allocate_exportable(&self, _: &Entered, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: see the top of the file.
        unsafe { cu!(cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(address)
    }

    unsafe fn free_exportable(&self, _: &Entered, address: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemFree_v2(address)) }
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
