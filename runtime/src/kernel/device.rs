//! Calls kernels on device buffers. Everything goes on XLA's stream, and nothing waits for it.

use std::ffi::c_void;

use hlolink_contract::{Code, Convention, Kernel};
use smallvec::SmallVec;

use super::{check_initial, embedded, lookup, native, taichi, unavailable};
use crate::device::{DeviceFrame, Function, Memory, Module};
use crate::error::{Error, Result};
use crate::intern::{Loads, Table};

#[inline]
pub fn run(kernel: &Kernel<'_>, frame: &DeviceFrame<'_>) -> Result<()> {
    check_initial(kernel, frame.results)?;
    for (index, (&initial, result)) in kernel.initial.iter().zip(frame.results).enumerate() {
        match initial {
            Kernel::UNINITIALIZED => {}
            Kernel::ZEROED => frame.stream.zero(Memory::of(result))?,
            operand => frame.in_place(index, operand as usize)?,
        }
    }
    let is_empty =
        !frame.results.is_empty() && frame.results.iter().all(|result| result.shape().count() == 0);
    let symbol = kernel.symbol;
    let platform = frame.stream.device.platform();
    if kernel.convention == Convention::Taichi && frame.stream.ordinal()? != 0 {
        return Err(unavailable(
            symbol,
            "needs device 0, as all of Taichi's do; give each rank its GPU with CUDA_VISIBLE_DEVICES",
        ));
    }
    let taichi = match (kernel.code, kernel.convention) {
        (_, Convention::Cuda | Convention::Taichi) if is_empty => return Ok(()),
        (Code::Inline { digest, image }, Convention::Cuda) => {
            return launch(kernel, digest, image, frame);
        }
        (Code::Inline { digest, image }, Convention::Taichi) => {
            static LOADED: Loads<&'static taichi::Loaded> = Loads::new();
            *LOADED.get([digest, symbol], || {
                taichi::unpack(&decode(symbol, digest, image)?, symbol, platform)
            })?
        }
        (Code::Library(folder), Convention::Taichi) => taichi::in_folder(folder, symbol, platform)?,
        (Code::Library(_) | Code::Hosted, Convention::Hlolink | Convention::Xla) => {
            let library =
                if let Code::Library(library) = kernel.code { Some(library) } else { None };
            // SAFETY: the module says that the function has this convention and fits these buffers.
            return unsafe {
                native::call_on_device(lookup::find(library, symbol)?, kernel, frame)
            };
        }
        _ => {
            return Err(Error::Malformed(format!(
                "kernel '{symbol}' was not lowered for {platform}"
            )));
        }
    };
    taichi.launch_on_device(frame)
}

#[inline]
fn launch(kernel: &Kernel<'_>, digest: &str, image: &str, frame: &DeviceFrame<'_>) -> Result<()> {
    let functions = functions(kernel, digest, image, frame).map_err(|error| match error {
        Error::Malformed(_) => error,
        _ => unavailable(kernel.symbol, format!("cannot be loaded: {error}")),
    })?;
    let buffers = frame.operands.iter().chain(frame.results);
    let mut values: SmallVec<[*mut u8; 32]> = buffers.map(|buffer| buffer.address()).collect();
    let mut parameters: SmallVec<[*mut c_void; 32]> =
        values.iter_mut().map(|value| std::ptr::from_mut(value).cast()).collect();
    parameters.push(std::ptr::null_mut());
    kernel.launches.each(|entry, sizes, mut count| {
        let function = functions
            .get(entry)
            .ok_or_else(|| Error::Malformed("the call has more launches than functions".into()))?;
        parameters[values.len()] = (&raw mut count).cast();
        // SAFETY: the module says that the function takes these pointers, and at most the count besides.
        unsafe { frame.stream.launch(&**function, sizes, &mut parameters) }
            .map_err(|error| unavailable(kernel.symbol, format!("cannot be launched: {error}")))
    })
}

/// A call's functions in the stream's context. Each module is loaded there once.
#[inline]
fn functions(
    kernel: &Kernel<'_>,
    digest: &str,
    image: &str,
    frame: &DeviceFrame<'_>,
) -> Result<&'static [Box<dyn Function>]> {
    type Loaded = (Loads<Box<dyn Module>>, Loads<Vec<Box<dyn Function>>>);
    static CONTEXTS: Table<usize, Box<Loaded>> = Table::new();
    let (context, entries) = (frame.stream.context(), kernel.launches.entries);
    let empty = || Ok::<_, Error>((context, Box::new((Loads::new(), Loads::new()))));
    let (modules, functions) = &**CONTEXTS.get_or_make(&[], |&known| known == context, empty)?;
    let find = || {
        let module = modules
            .get([digest, ""], || frame.stream.load(&decode(kernel.symbol, digest, image)?))?;
        entries.split_terminator(',').map(|name| module.function(name)).collect()
    };
    functions.get([digest, entries], find).map(Vec::as_slice)
}

fn decode(symbol: &str, digest: &str, image: &str) -> Result<Vec<u8>> {
    let code = Code::decode_image(image).unwrap_or_default();
    embedded::check_digest(symbol, digest, &code).map(|()| code)
}
