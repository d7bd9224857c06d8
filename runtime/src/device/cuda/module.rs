//! Loads PTX and cubins, and launches their functions.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUjit_option, CUmodule};
use hlolink_contract::Launch;

use super::driver::{cu, despite_capture};
use crate::device::interface::{Entered, Function, Module};
use crate::error::{Error, Result};
use crate::lock::lock;

/// Code in one context, which is never unloaded.
pub struct CudaModule(CUmodule);

struct CudaFunction {
    raw: CUfunction,
    /// The dynamic shared memory that it has been allowed so far.
    shared_bytes: AtomicU32,
}

// SAFETY: the driver lets any thread use these.
unsafe impl Send for CudaModule {}
// SAFETY: as above.
unsafe impl Sync for CudaModule {}
// SAFETY: as above.
unsafe impl Send for CudaFunction {}
// SAFETY: as above.
unsafe impl Sync for CudaFunction {}

impl CudaModule {
    /// Loads code into the stream's context.
    pub fn load(_: &Entered, code: &[u8]) -> Result<Self> {
        // PTX must end in a NUL, and a cubin be aligned.
        let mut image = vec![0u64; code.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut image)[..code.len()].copy_from_slice(code);
        let (mut module, mut log) = (null_mut(), [0u8; 2048]);
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        // SAFETY: the context is current, and the lists and the log outlive the call. Running a module
        // means trusting its code.
        let loaded = despite_capture(|| unsafe {
            cu!(cuModuleLoadDataEx(
                &mut module,
                image.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
        });
        loaded.map(|()| Self(module)).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let hint = match error.to_string() {
                text if text.contains("UNSUPPORTED_PTX") => "; the driver is older than the compiler, so lower with the gpu option set to this GPU, as in gpu=sm_90",
                text if text.contains("NO_BINARY") => "; it was built for another GPU",
                _ => "",
            };
            Error::Unavailable(format!("{error}{hint}\n{log}").trim_end().into())
        })
    }
}

impl Module for CudaModule {
    fn function(&self, name: &str) -> Result<Box<dyn Function>> {
        let name = CString::new(name).unwrap_or_default();
        let mut raw = null_mut();
        // SAFETY: the module is live, and the name a C string.
        despite_capture(|| unsafe { cu!(cuModuleGetFunction(&mut raw, self.0, name.as_ptr())) })?;
        Ok(Box::new(CudaFunction { raw, shared_bytes: AtomicU32::new(0) }))
    }
}

impl Function for CudaFunction {
    unsafe fn launch(
        &self,
        stream: &Entered,
        sizes: Launch,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let Launch { grid: [a, b, c], block: [x, y, z], shared_bytes } = sizes;
        if shared_bytes > self.shared_bytes.load(Ordering::Acquire) {
            self.allow(shared_bytes)?;
        }
        // SAFETY: the caller's promise.
        unsafe {
            cu!(cuLaunchKernel(
                self.raw,
                a,
                b,
                c,
                x,
                y,
                z,
                shared_bytes,
                stream.raw.cast(),
                parameters.as_mut_ptr(),
                null_mut()
            ))
        }
    }
}

impl CudaFunction {
    /// A function must ask for shared memory above 48 KiB, of which its static part counts too.
    #[cold]
    fn allow(&self, shared_bytes: u32) -> Result<()> {
        static ALONE: Mutex<()> = Mutex::new(());
        const LIMIT: CUfunction_attribute =
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let _alone = lock(&ALONE);
        let bytes = shared_bytes.max(self.shared_bytes.load(Ordering::Acquire));
        // SAFETY: the function is live.
        unsafe { cu!(cuFuncSetAttribute(self.raw, LIMIT, bytes.try_into().unwrap_or(i32::MAX))) }
            .map_err(|error| {
            Error::Unavailable(format!("cannot have {bytes} bytes of shared memory: {error}"))
        })?;
        self.shared_bytes.store(bytes, Ordering::Release);
        Ok(())
    }
}
