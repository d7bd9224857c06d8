//! What a typed call can ask of XLA: its thread pool, or its stream.

use std::ffi::c_void;
use std::mem::offset_of;

use super::xla;
use crate::kernel::Pool;

impl Pool for xla::CallFrame {
    fn threads(&self) -> usize {
        let mut threads = 1;
        let mut args = xla::NumThreadsArgs {
            header: xla::Header::of::<xla::NumThreadsArgs>(),
            ctx: self.ctx,
            num_threads: &mut threads,
        };
        // SAFETY: the context is that of a call that is still running.
        self.ask(|api| unsafe { (api.thread_pool_num_threads)(&mut args) });
        threads.max(1) as usize
    }

    unsafe fn schedule(&self, task: unsafe extern "C" fn(*mut c_void), data: *mut c_void) -> bool {
        let header = xla::Header::of::<xla::ScheduleArgs>();
        let mut args = xla::ScheduleArgs { header, ctx: self.ctx, task, data };
        // SAFETY: as above, and the caller vouches for the task.
        self.ask(|api| unsafe { (api.thread_pool_schedule)(&mut args) })
    }
}

impl xla::CallFrame {
    /// Gives `None` if the host runs the call on no device.
    #[inline]
    pub fn stream(&self) -> Option<*mut c_void> {
        let header = xla::Header::of::<xla::StreamArgs>();
        let mut args = xla::StreamArgs { header, ctx: self.ctx, stream: std::ptr::null_mut() };
        // SAFETY: the context is that of a call that is still running.
        self.ask(|api| unsafe { (api.stream_get)(&mut args) }).then_some(args.stream)
    }

    /// Tells whether the host has these functions, and `request` gave no error.
    fn ask(&self, request: impl FnOnce(&xla::Api) -> *mut c_void) -> bool {
        // SAFETY: only XLA makes a frame. Its table begins with its size, and it frees its own error.
        unsafe {
            if (*self.api).header.struct_size <= offset_of!(xla::Api, thread_pool_num_threads) {
                return false;
            }
            let error = request(&*self.api);
            if !error.is_null() {
                let header = xla::Header::of::<xla::ErrorDestroyArgs>();
                ((*self.api).error_destroy)(&mut xla::ErrorDestroyArgs { header, error });
            }
            error.is_null()
        }
    }
}
