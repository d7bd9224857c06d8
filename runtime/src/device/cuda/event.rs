//! CUDA's events.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUresult, CUstream};

use super::driver::{check, cu, despite_capture};
use crate::device::interface::{Entered, Event};
use crate::error::Result;

pub struct CudaEvent(CUevent);

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for CudaEvent {}

impl CudaEvent {
    /// An event in the stream's context.
    pub fn new(_: &Entered) -> Result<Self> {
        let mut event = null_mut();
        // SAFETY: the stream's context is current.
        unsafe { cu!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }?;
        Ok(Self(event))
    }

    /// Has the default stream wait for this stream's work so far.
    pub fn put_before_default_stream(&self, stream: &Entered) -> Result<()> {
        self.order(stream.raw.cast(), null_mut())
    }

    /// The reverse.
    pub fn put_after_default_stream(&self, stream: &Entered) -> Result<()> {
        self.order(null_mut(), stream.raw.cast())
    }

    fn order(&self, first: CUstream, second: CUstream) -> Result<()> {
        // SAFETY: both callers pass streams of the current context. A wait is for the event as it was
        // last recorded.
        unsafe {
            cu!(cuEventRecord(self.0, first))?;
            cu!(cuStreamWaitEvent(second, self.0, 0))
        }
    }
}

impl Event for CudaEvent {
    fn record(&self, stream: &Entered) -> Result<()> {
        // SAFETY: the event and the stream are live.
        unsafe { cu!(cuEventRecord(self.0, stream.raw.cast())) }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { cu!(cuEventSynchronize(self.0)) }
    }

    fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event is live.
        despite_capture(|| match unsafe { sys::cuEventQuery(self.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check("cuEventQuery", result).map(|()| true),
        })
    }

    fn hold_back(&self, stream: &Entered) -> Result<()> {
        // SAFETY: the event and the stream are live.
        unsafe { cu!(cuStreamWaitEvent(stream.raw.cast(), self.0, 0)) }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the event is live. The driver keeps it until the work that needs it is done.
        _ = unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
