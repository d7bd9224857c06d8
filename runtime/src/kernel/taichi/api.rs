//! Taichi's C API, as far as the runtime uses it.
//!
//! tests/test_layouts.py checks the offsets below against the header of the installed Taichi.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Mutex;

use hlolink_contract::{DType, Platform};
use hlolink_taichi::{MOST_DIMS, type_code};
use libloading::Library;

use super::install::Install;
use crate::buffer::Shape;
use crate::error::loader_message;
use crate::foreign::offsets;
use crate::lock::lock;

/// A runtime, a module, a kernel or some memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: a handle is only passed back to Taichi, under its runtime's lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

pub struct Api {
    pub version: String,
    create_runtime: unsafe extern "C" fn(u32, u32) -> Handle,
    load_aot_module: unsafe extern "C" fn(Handle, *const c_char) -> Handle,
    get_aot_module_kernel: unsafe extern "C" fn(Handle, *const c_char) -> Handle,
    import_cpu_memory: unsafe extern "C" fn(Handle, *mut u8, usize) -> Handle,
    import_cuda_memory: unsafe extern "C" fn(Handle, *mut u8, usize) -> Handle,
    launch_kernel: unsafe extern "C" fn(Handle, Handle, u32, *const MaybeUninit<Argument>),
    get_last_error: unsafe extern "C" fn(*mut u64, *mut u8) -> i32,
    set_last_error: unsafe extern "C" fn(i32, *const c_char),
}

impl Api {
    /// The error reads well after "needs Taichi's C API, ".
    pub fn get() -> Result<&'static Self, String> {
        static OPENED: Mutex<Option<&'static Api>> = Mutex::new(None);
        let mut opened = lock(&OPENED);
        let api = opened.map_or_else(|| Self::open().map(|api| &*Box::leak(api.into())), Ok)?;
        Ok(opened.insert(api))
    }

    fn open() -> Result<Self, String> {
        let Install { library: path, bitcode, version } = Install::find()?;
        let failed = |error| format!("which cannot be opened: {}", loader_message(&error));
        // SAFETY: Taichi reads the folder from the environment and nowhere else. The C library lets
        // other threads read that meanwhile unless its table has to move, which nothing can rule out.
        unsafe { std::env::set_var("TI_LIB_DIR", bitcode) };
        // SAFETY: it is Taichi's library, which stays open, and the types are those of its header.
        unsafe {
            let library = ManuallyDrop::new(Library::new(&path).map_err(failed)?);
            macro_rules! api {
                ($($name:ident)*) => {
                    Self { version, $($name: *library.get(concat!("ti_", stringify!($name))).map_err(failed)?),* }
                };
            }
            Ok(api!(create_runtime load_aot_module get_aot_module_kernel import_cpu_memory
                import_cuda_memory launch_kernel get_last_error set_last_error))
        }
    }

    pub fn create_runtime(&self, platform: Platform) -> Result<Handle, String> {
        const CUDA: u32 = 3;
        const HOST: u32 = if cfg!(target_arch = "x86_64") { 4 } else { 5 };
        let architecture = match platform {
            Platform::Cpu => HOST,
            Platform::Cuda => check_cuda().map(|()| CUDA)?,
        };
        // SAFETY: it takes an architecture and a device.
        self.made(unsafe { (self.create_runtime)(architecture, 0) })
    }

    /// # Safety
    /// No other thread may use the runtime. The folder must be writable, and hold a whole module of
    /// this version.
    pub unsafe fn load(
        &self,
        runtime: Handle,
        folder: &Path,
        symbol: &str,
    ) -> Result<Handle, String> {
        let text = |bytes| CString::new(bytes).map_err(|error| error.to_string());
        let (folder, symbol) = (text(folder.as_os_str().as_bytes())?, text(symbol.as_bytes())?);
        // SAFETY: the caller's promise.
        unsafe {
            let module = self.made((self.load_aot_module)(runtime, folder.as_ptr()))?;
            self.made((self.get_aot_module_kernel)(module, symbol.as_ptr()))
        }
    }

    /// # Safety
    /// No other thread may use the runtime, which must be this platform's.
    pub unsafe fn import(&self, runtime: Handle, platform: Platform, memory: *mut [u8]) -> Handle {
        let import = match platform {
            Platform::Cpu => self.import_cpu_memory,
            Platform::Cuda => self.import_cuda_memory,
        };
        // SAFETY: the caller's promise. Taichi only records the address.
        unsafe { import(runtime, memory.cast(), memory.len()) }
    }

    /// On the CPU the kernel is over when this returns, and `ti_wait` would only flush standard output.
    ///
    /// # Safety
    /// No other thread may use the runtime. The arguments must all be written, and fit the kernel.
    #[inline]
    pub unsafe fn launch(
        &self,
        runtime: Handle,
        kernel: Handle,
        arguments: &[MaybeUninit<Argument>],
    ) -> Result<(), String> {
        // SAFETY: the caller's promise.
        unsafe {
            (self.launch_kernel)(runtime, kernel, arguments.len() as u32, arguments.as_ptr())
        };
        self.take_error()
    }

    fn made(&self, handle: Handle) -> Result<Handle, String> {
        self.take_error()?;
        if handle.0.is_null() { Err("it gave no reason".into()) } else { Ok(handle) }
    }

    /// An error stays with its thread until it is cleared.
    #[inline]
    fn take_error(&self) -> Result<(), String> {
        // SAFETY: with no size it writes nothing, and with one it writes no more than that.
        unsafe {
            let code = (self.get_last_error)(null_mut(), null_mut());
            if code >= 0 {
                return Ok(());
            }
            let mut text = vec![0; 1024];
            (self.get_last_error)(&mut (text.len() as u64 - 1), text.as_mut_ptr());
            (self.set_last_error)(0, c"".as_ptr());
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
            Err(format!("error {code}: {text}"))
        }
    }
}

/// Where Taichi finds no CUDA it quietly runs on the CPU, and `ti_get_available_archs` crashes. So this
/// looks as Taichi does. That there is a device is known from the call's stream.
fn check_cuda() -> Result<(), String> {
    let is_off = std::env::var("TI_ENABLE_CUDA")
        .is_ok_and(|text| !text.trim().parse().is_ok_and(|on: i32| on != 0));
    // SAFETY: it is the driver under another name, and that is loaded already.
    let why = match unsafe { Library::new("libcuda.so") } {
        _ if is_off => "TI_ENABLE_CUDA turns CUDA off",
        Ok(_) => return Ok(()),
        Err(_) => "it opens the driver as libcuda.so, a name that this machine lacks",
    };
    Err(format!("it would run on the CPU, since {why}"))
}

#[repr(C)]
pub struct Argument {
    kind: u32,
    value: Value,
}

#[repr(C)]
union Value {
    array: Array,
    word: [u8; 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Array {
    memory: Handle,
    shape: Dims,
    element_shape: Dims,
    element_type: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Dims {
    count: u32,
    sizes: [u32; MOST_DIMS],
}

/// The element types and sizes here are those that a kernel's signature has accepted.
impl Argument {
    #[inline]
    pub fn array(memory: Handle, shape: Shape<'_>, element_rank: usize) -> Self {
        let dims = |dims: &[i64]| {
            let mut sizes = [0; MOST_DIMS];
            sizes.iter_mut().zip(dims).for_each(|(size, &dim)| *size = dim as u32);
            Dims { count: dims.len() as u32, sizes }
        };
        let (outer, inner) = shape.dims.split_at(shape.dims.len() - element_rank);
        let element_type = type_code(shape.dtype).unwrap_or_default();
        let array = Array { memory, shape: dims(outer), element_shape: dims(inner), element_type };
        Self { kind: 2, value: Value { array } }
    }

    /// Taichi takes an `i32` for any narrower integer, and converts it.
    pub fn scalar(dtype: DType, bytes: &[u8]) -> Self {
        let mut word = [0; 4];
        word[..bytes.len()].copy_from_slice(bytes);
        Self { kind: (dtype == DType::F32).into(), value: Value { word } }
    }
}

const _: () = assert!(size_of::<Argument>() == 160);

offsets! {
    Argument.value = TiArgument.value @ 8,
    Array.shape = TiNdArray.shape @ 8,
    Array.element_shape = TiNdArray.elem_shape @ 76,
    Array.element_type = TiNdArray.elem_type @ 144,
    Dims.sizes = TiNdShape.dims @ 4,
}
