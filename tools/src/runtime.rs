//! The runtime library that this tool carries inside itself, used through `hlolink.h`.
//!
//! `cargo install` ships only executables. So the library is embedded, and loaded from memory: there
//! is no file to lose, to go stale, or for ranks to race on.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use hlolink_contract::Platform;
use libloading::Library;

static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libhlolink_runtime.so"));

/// The runtime, loaded into this process.
pub struct Runtime(Library);

/// Mirrors `hlolink_target`.
#[repr(C)]
pub struct Target {
    name: *const c_char,
    platform: *const c_char,
    pub api_version: i32,
    pub handler: *const c_void,
}

/// A path at which this process and its children can open the library.
pub fn path() -> Result<PathBuf> {
    let write = || -> std::io::Result<_> {
        let mut file = File::from(rustix::fs::memfd_create(
            "libhlolink_runtime.so",
            rustix::fs::MemfdFlags::empty(),
        )?);
        file.write_all(BYTES).map(|()| file.into_raw_fd())
    };
    Ok(format!("/proc/self/fd/{}", write().context("cannot unpack the runtime")?).into())
}

/// Calls a function of the header, whose parameters and result have the given types.
macro_rules! call {
    ($runtime:expr, $name:ident ($($argument:expr => $type:ty),*) -> $result:ty) => {
        call!($runtime, [stringify!($name)]($($argument => $type),*) -> $result)
    };
    ($runtime:expr, [$name:expr] ($($argument:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: the library is our own runtime, and each use spells the type that the header declares.
        unsafe {
            let function = $runtime.0.get::<unsafe extern "C" fn($($type),*) -> $result>($name);
            function.expect("the embedded runtime has the header's functions")($($argument),*)
        }
    };
}

impl Runtime {
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Runtime>> = OnceLock::new();
        // SAFETY: it is our own library, and the static keeps it loaded for good.
        let load = || unsafe { Library::new(path()?) }.map(Self).context("cannot load the runtime");
        LOADED.get_or_init(load).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    pub fn targets(&self) -> &[Target] {
        let mut count = 0;
        let first = call!(self, hlolink_targets(&mut count => *mut usize) -> *const Target);
        // SAFETY: the list has `count` entries, and is never freed.
        unsafe { std::slice::from_raw_parts(first, count) }
    }

    pub fn add_kernel_path(&self, folder: &Path) -> Result<()> {
        let folder = CString::new(folder.as_os_str().as_bytes())?;
        self.check(call!(self, hlolink_add_kernel_path(folder.as_ptr() => *const c_char) -> c_int))
    }

    pub fn init(&self) -> Result<()> {
        self.check(call!(self, hlolink_init() -> c_int))
    }

    /// This process's rank, and the number of ranks.
    pub fn place(&self) -> Result<(i32, i32)> {
        let (mut rank, mut size) = (0, 0);
        self.check(call!(self, hlolink_rank(&mut rank => *mut i32) -> c_int))?;
        self.check(call!(self, hlolink_size(&mut size => *mut i32) -> c_int)).map(|()| (rank, size))
    }

    /// The ordinal of this rank's device. `function` is one of the header's that take an `int32_t *`.
    pub fn device(&self, function: &str) -> Result<i32> {
        let mut ordinal = 0;
        let status = call!(self, [function](&mut ordinal => *mut i32) -> c_int);
        self.check(status).map(|()| ordinal)
    }

    /// Lines of `name: value` about the launcher, MPI and CUDA.
    pub fn describe(&self) -> Result<String> {
        let mut text = [0u8; 4096];
        self.check(call!(self, hlolink_describe(text.as_mut_ptr() => *mut u8, text.len() => usize) -> c_int))?;
        Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().into())
    }

    pub fn finish(&self) -> Result<()> {
        self.check(call!(self, hlolink_finish() -> c_int))
    }

    pub fn finalize(&self) -> Result<()> {
        self.check(call!(self, hlolink_finalize() -> c_int))
    }

    /// Ends every rank. It joins the job first if need be, since some launchers leave the other
    /// ranks waiting for one that exits without having started MPI.
    pub fn abort(&self) -> ! {
        _ = self.place();
        call!(self, hlolink_abort(1 => c_int) -> !)
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status != 0 {
            let message = call!(self, hlolink_last_error() -> *const c_char);
            // SAFETY: it is a C string that lasts until this thread's next failure.
            bail!("{}", unsafe { CStr::from_ptr(message) }.to_string_lossy());
        }
        Ok(())
    }
}

impl Target {
    pub fn is_for(&self, platform: Platform) -> bool {
        // SAFETY: it is a C string that is never freed.
        let own = unsafe { CStr::from_ptr(self.platform) };
        // XLA spells a device's name in capitals.
        own.to_bytes().eq_ignore_ascii_case(platform.name().as_bytes())
    }

    pub fn name(&self) -> &CStr {
        // SAFETY: it is a C string that is never freed.
        unsafe { CStr::from_ptr(self.name) }
    }
}
