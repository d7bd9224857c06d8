//! Runs Taichi kernels on XLA's buffers. Taichi crashes on most mistakes, so they are caught here.

mod api;
mod install;

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use hlolink_contract::Platform;
use hlolink_taichi::{Kernel, Parameter};
use smallvec::SmallVec;

use self::api::{Api, Argument, Handle};
use super::unavailable;
use crate::buffer::{Buffer, Frame};
use crate::device::DeviceFrame;
use crate::error::{Error, Result};
use crate::intern::Loads;
use crate::lock::lock;

const PLATFORMS: usize = Platform::ALL.len();

/// A kernel in one of Taichi's runtimes.
pub struct Loaded {
    symbol: String,
    signature: hlolink_taichi::Signature,
    handle: Handle,
    api: &'static Api,
    runtime: &'static Mutex<Runtime>,
}

/// It crashes if two threads use it at once.
struct Runtime {
    handle: Handle,
    /// By address. An import can never be freed, so none is made twice.
    imports: BTreeMap<usize, Handle>,
}

/// A kernel of the module in a folder, which is read once for each process.
#[inline]
pub fn in_folder(folder: &str, symbol: &str, platform: Platform) -> Result<&'static Loaded> {
    static LOADED: [Loads<&'static Loaded>; PLATFORMS] = [const { Loads::new() }; PLATFORMS];
    let read = || {
        let kernel = Kernel::read(Path::new(folder), symbol)
            .map_err(|error| Error::Unavailable(format!("the Taichi module '{folder}' {error}")))?;
        load(kernel, symbol, platform)
    };
    LOADED[platform as usize].get([folder, symbol], read).copied()
}

pub fn unpack(packed: &[u8], symbol: &str, platform: Platform) -> Result<&'static Loaded> {
    let kernel = Kernel::unpack(packed, symbol)
        .map_err(|error| Error::Malformed(format!("the embedded Taichi module {error}")))?;
    load(kernel, symbol, platform)
}

#[cold]
fn load(kernel: Kernel, symbol: &str, platform: Platform) -> Result<&'static Loaded> {
    let cannot = |why: String| unavailable(symbol, why);
    let built_for = kernel.architecture().unwrap_or("no architecture");
    let (here, what) = match platform {
        Platform::Cpu => (std::env::consts::ARCH, "CPU"),
        Platform::Cuda => ("nvptx64", "GPU"),
    };
    if built_for != here {
        return Err(cannot(format!(
            "was built for {built_for}, and cannot run on this {here} {what}"
        )));
    }
    let api = Api::get().map_err(|why| cannot(format!("needs Taichi's C API, {why}")))?;
    if kernel.version != api.version {
        let (built, installed) = (&kernel.version, &api.version);
        return Err(cannot(format!(
            "was built by Taichi {built}, but Taichi {installed} is installed; build it again, or install taichi=={built}"
        )));
    }
    let cannot = |why: String| cannot(format!("cannot be loaded by Taichi: {why}"));
    // Taichi aborts if two threads set up its LLVM at once.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = lock(&ALONE);
    // Loading writes a lock file into the folder, and crashes if it cannot.
    let copy = tempfile::tempdir().or_else(|error| tempfile::tempdir_in("/dev/shm").or(Err(error)));
    let copy = copy.and_then(|copy| kernel.write(copy.path()).map(|()| copy));
    let copy = copy.map_err(|error| cannot(format!("it needs a temporary folder: {error}")))?;
    let runtime = runtime_for(api, &kernel, platform).map_err(cannot)?;
    let locked = lock(runtime);
    // SAFETY: the runtime is locked, and the copy is whole, of this version and for this platform.
    let handle = unsafe { api.load(locked.handle, copy.path(), symbol) }.map_err(cannot)?;
    let loaded =
        Loaded { symbol: symbol.into(), signature: kernel.signature, handle, api, runtime };
    Ok(Box::leak(loaded.into()))
}

/// Fields live in the runtime, where those of two modules would take each other's place.
fn runtime_for(
    api: &Api,
    kernel: &Kernel,
    platform: Platform,
) -> Result<&'static Mutex<Runtime>, String> {
    static SHARED: [OnceLock<Result<&'static Mutex<Runtime>, String>>; PLATFORMS] =
        [const { OnceLock::new() }; PLATFORMS];
    let create = || {
        let runtime = Runtime { handle: api.create_runtime(platform)?, imports: BTreeMap::new() };
        Ok(&*Box::leak(Box::new(Mutex::new(runtime))))
    };
    if kernel.has_fields { create() } else { SHARED[platform as usize].get_or_init(create).clone() }
}

impl Loaded {
    pub fn launch(&self, frame: &Frame<'_>) -> Result<()> {
        self.launch_with(Platform::Cpu, frame.operands, frame.results, |index| {
            Ok(frame.operand(index)?.1)
        })
    }

    pub fn launch_on_device(&self, frame: &DeviceFrame<'_>) -> Result<()> {
        let by_value = |_| Err(unavailable(&self.symbol, hlolink_taichi::NO_SCALARS_ON_CUDA));
        // Taichi copies a launch's arguments on the default stream, whichever stream it is given.
        frame.stream.around_default_stream(|| {
            self.launch_with(
                frame.stream.device.platform(),
                frame.operands,
                frame.results,
                by_value,
            )
        })
    }

    #[inline]
    fn launch_with<'s>(
        &self,
        platform: Platform,
        operands: &[Buffer<'_>],
        results: &[Buffer<'_>],
        scalar: impl Fn(usize) -> Result<&'s [u8]>,
    ) -> Result<()> {
        fn shapes<'a>(
            buffers: &[Buffer<'a>],
        ) -> impl ExactSizeIterator<Item = (hlolink_contract::DType, &'a [i64])> {
            buffers.iter().map(|buffer| (buffer.shape().dtype, buffer.shape().dims))
        }
        let checked = self.signature.check(shapes(operands), shapes(results));
        checked.map_err(|why| unavailable(&self.symbol, why))?;

        let mut arguments = SmallVec::<[MaybeUninit<Argument>; 16]>::new();
        arguments.resize_with(self.signature.0.len(), MaybeUninit::uninit);
        let mut runtime = lock(self.runtime);
        let Runtime { handle, imports } = &mut *runtime;
        let buffers = operands.iter().chain(results).enumerate();
        for (((index, buffer), parameter), slot) in
            buffers.zip(&self.signature.0).zip(&mut arguments)
        {
            slot.write(match parameter {
                Parameter::Scalar(dtype) => Argument::scalar(*dtype, scalar(index)?),
                Parameter::Array { element_dims, .. } => {
                    let span = buffer.span();
                    // SAFETY: the runtime is locked. A launch uses only the address, not the length.
                    let import = || unsafe { self.api.import(*handle, platform, span) };
                    let memory = *imports.entry(span.addr()).or_insert_with(import);
                    Argument::array(memory, buffer.shape(), element_dims.len())
                }
            });
        }
        // SAFETY: the runtime is locked, and every argument was written above and fits its parameter.
        unsafe { self.api.launch(*handle, self.handle, &arguments) }
            .map_err(|why| unavailable(&self.symbol, format!("failed in Taichi: {why}")))
    }
}
