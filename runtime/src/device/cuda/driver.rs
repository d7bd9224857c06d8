//! Starts the driver, and names its errors.

use std::ffi::CStr;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};

use crate::error::{Error, Result};

/// Every function that the runtime calls is in this version. `cudarc` panics on one that is missing.
const OLDEST: i32 = 12_000;

/// Calls the driver, once [`start`] has succeeded. It must stand in an `unsafe` block.
macro_rules! cu {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(super) use cu;

/// Gives the driver's version.
#[inline]
pub fn start() -> Result<i32> {
    static VERSION: LazyLock<Result<i32>> = LazyLock::new(|| {
        let mut version = 0;
        // SAFETY: the driver's initialisers are safe to run, and it is there for the calls after that.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::Unavailable(
                    "the CUDA driver (libcuda.so.1) is not installed".into(),
                ));
            }
            cu!(cuInit(0)).and_then(|()| cu!(cuDriverGetVersion(&mut version)))?;
        }
        match version {
            OLDEST.. => Ok(version),
            _ => Err(Error::Unavailable(format!(
                "the driver is for CUDA {}, and hlolink needs {} or later",
                dotted(version),
                dotted(OLDEST)
            ))),
        }
    });
    VERSION.clone()
}

/// What tells a device from all others, on any node.
pub fn uuid(ordinal: i32) -> Result<[u8; 16]> {
    let (mut device, mut uuid) = (0, sys::CUuuid { bytes: [0; 16] });
    start()?;
    // SAFETY: each call writes its one output.
    unsafe {
        cu!(cuDeviceGet(&mut device, ordinal))?;
        cu!(cuDeviceGetUuid_v2(&mut uuid, device))?;
    }
    Ok(bytemuck::cast(uuid.bytes))
}

/// A few words on the driver, for people to read.
pub fn describe() -> String {
    match start().and_then(|version| Ok((version, count_devices()?))) {
        Ok((version, count)) => format!("driver for {}; devices: {count}", dotted(version)),
        Err(error) => format!("{error}; the CPU targets do not need it"),
    }
}

#[inline]
pub(super) fn check(call: &'static str, result: CUresult) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(call, result)) }
}

/// The driver knows the names of errors that are newer than `cudarc`.
#[cold]
fn failure(call: &'static str, result: CUresult) -> Error {
    let [name, meaning] = [sys::cuGetErrorName, sys::cuGetErrorString].map(|ask| {
        let mut text = std::ptr::null();
        // SAFETY: it leaves null, or gives a static C string.
        unsafe {
            _ = ask(result, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    });
    let name = name.unwrap_or_else(|| format!("error {}", result as u32).into());
    Error::Library { call, message: format!("{name} ({})", meaning.unwrap_or_default()) }
}

pub fn count_devices() -> Result<usize> {
    let mut count = 0;
    start()?;
    // SAFETY: it writes the count.
    unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
    if count > 0 {
        Ok(count as usize)
    } else {
        Err(Error::Unavailable("no CUDA device is visible".into()))
    }
}

/// While XLA records a command buffer, on this thread or another, the driver may refuse to allocate or to query.
pub(super) fn despite_capture<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps this thread's mode with the one given.
    let mut swap = || unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    swap()?;
    let outcome = body();
    swap().and(outcome)
}

fn dotted(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}
