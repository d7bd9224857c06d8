//! Calls kernels.

mod builtins;
mod device;
mod embedded;
mod lookup;
mod native;
mod object;
mod parallel;
mod relocations;
mod taichi;

use std::cell::OnceCell;
use std::ffi::c_void;

pub use device::run as run_on_device;
use hlolink_contract::{Code, Convention, Kernel, Platform};
pub use lookup::{add_path, register};
pub use parallel::Pool;

use crate::buffer::{Buffer, Frame};
use crate::error::{Error, Result};
use crate::memory::ask_for_huge_pages;

/// What an ABI may offer a kernel besides its buffers.
#[derive(Clone, Copy, Default)]
pub struct Services<'a> {
    /// XLA's threads.
    pub pool: Option<&'a dyn Pool>,
    /// Where an ABI that knows its calls again keeps this one's kernel.
    pub found: Option<&'a Found>,
}

/// One call's kernel, once it has been found.
#[derive(Default)]
pub struct Found(OnceCell<Callable>);

/// A kernel that is ready to be called.
#[derive(Clone, Copy)]
enum Callable {
    Function(Address),
    Taichi(&'static taichi::Loaded),
}

/// Where a function begins.
#[derive(Clone, Copy)]
struct Address(*mut c_void);

// SAFETY: code is never changed or unloaded, so any thread may hold its address.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

#[inline(always)]
pub fn run(kernel: &Kernel<'_>, frame: &mut Frame<'_>, services: &Services<'_>) -> Result<()> {
    let callable = match services.found.and_then(|found| found.0.get()) {
        Some(&callable) => callable,
        None => find(kernel, frame, services.found)?,
    };
    if let (Code::Embedded { .. }, [operands @ .., _code]) = (kernel.code, frame.operands) {
        frame.operands = operands;
    }
    check_initial(kernel, frame.results)?;
    for (result, &initial) in kernel.initial.iter().enumerate() {
        ask_for_huge_pages(frame.result(result)?.1);
        match initial {
            Kernel::UNINITIALIZED => {}
            Kernel::ZEROED => frame.result(result)?.1.fill(0),
            operand => frame.in_place(result, operand as usize).map(drop)?,
        }
    }
    match callable {
        // SAFETY: the module says that the function has this convention and fits these buffers.
        // Running a module means trusting the kernels that it names.
        Callable::Function(function) => unsafe {
            native::call(function, kernel, frame, &services.pool)
        },
        Callable::Taichi(loaded) => loaded.launch(frame),
    }
}

#[inline(never)]
fn find(kernel: &Kernel<'_>, frame: &Frame<'_>, found: Option<&Found>) -> Result<Callable> {
    let callable = match (kernel.code, kernel.convention) {
        (Code::Inline { .. }, _) | (_, Convention::Cuda) => {
            return Err(Error::Malformed(format!(
                "kernel '{}' was lowered for cuda",
                kernel.symbol
            )));
        }
        (Code::Embedded { digest, features }, _) => {
            embedded::find(kernel, digest, features, frame)?
        }
        (Code::Library(folder), Convention::Taichi) => {
            Callable::Taichi(taichi::in_folder(folder, kernel.symbol, Platform::Cpu)?)
        }
        (Code::Library(library), _) => {
            Callable::Function(lookup::find(Some(library), kernel.symbol)?)
        }
        // The host may register another function under the name, so this one is not kept.
        (Code::Hosted, _) => return lookup::find(None, kernel.symbol).map(Callable::Function),
    };
    Ok(found.map_or(callable, |found| *found.0.get_or_init(|| callable)))
}

#[inline(always)]
fn check_initial(kernel: &Kernel<'_>, results: &[Buffer<'_>]) -> Result<()> {
    match kernel.initial.len() == results.len() {
        true => Ok(()),
        false => {
            Err(Error::Malformed("the call does not say how each of its results starts".into()))
        }
    }
}

fn unavailable(symbol: &str, why: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("kernel '{symbol}' {why}"))
}
