//! Loads the code that a module carries, once for each process.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Mutex;

use hlolink_contract::{Convention, Kernel, Platform, cpu};
use libloading::os::unix::Library;

use super::{Address, Callable, lookup, object, taichi, unavailable};
use crate::buffer::Frame;
use crate::error::{Error, Result};
use crate::intern::Loads;
use crate::lock::lock;
use crate::memory_file::MemoryFile;

/// The code is the frame's last operand.
pub fn find(
    kernel: &Kernel<'_>,
    digest: &str,
    features: &str,
    frame: &Frame<'_>,
) -> Result<Callable> {
    static LOADED: Loads<Callable> = Loads::new();
    let (_, code) = frame.operand(frame.operands.len().saturating_sub(1))?;
    LOADED.get([digest, kernel.symbol], || load(kernel, digest, features, code)).copied()
}

pub fn check_digest(symbol: &str, digest: &str, code: &[u8]) -> Result<()> {
    match hlolink_contract::digest(code) == digest {
        true => Ok(()),
        false => Err(Error::Malformed(format!(
            "the code of kernel '{symbol}' is damaged; lower its source again"
        ))),
    }
}

#[cold]
fn load(kernel: &Kernel<'_>, digest: &str, features: &str, code: &[u8]) -> Result<Callable> {
    let symbol = kernel.symbol;
    check_digest(symbol, digest, code)?;
    if let missing @ [_, ..] = &cpu::missing(features)[..] {
        let missing = missing.join(", ");
        let portable = if cfg!(target_arch = "aarch64") { "aarch64" } else { "x86-64-v2" };
        let mend = format!("lower it with cpu={portable}, or on this machine");
        return Err(unavailable(symbol, format!("needs {missing}, which this CPU lacks; {mend}")));
    }
    if kernel.convention == Convention::Taichi {
        return taichi::unpack(code, symbol, Platform::Cpu).map(Callable::Taichi);
    }
    let function = match object::is_relocatable(code) {
        true => object::load(code)
            .map_err(|why| unavailable(symbol, format!("cannot be loaded: {why}"))),
        false => function_in_library(symbol, digest, code),
    };
    function.map(Callable::Function)
}

/// Each library is loaded once and for good, so the kernels of one source file share its variables.
fn function_in_library(symbol: &str, digest: &str, code: &[u8]) -> Result<Address> {
    static LIBRARIES: Mutex<BTreeMap<String, Library>> = Mutex::new(BTreeMap::new());
    let mut libraries = lock(&LIBRARIES);
    if !libraries.contains_key(digest) {
        libraries.insert(digest.into(), open(symbol, code)?);
    }
    lookup::function_in(&libraries[digest], "its compiled source", symbol)
}

fn open(symbol: &str, code: &[u8]) -> Result<Library> {
    let file = MemoryFile::new("hlolink-kernel.so", code)
        .map_err(|error| Error::Unavailable(format!("cannot unpack a kernel: {error}")))?;
    lookup::open(file.path()).map_err(|why| {
        // The path means nothing to a reader.
        let why = why.replace(&format!("{}: ", file.path().display()), "");
        unavailable(symbol, format!("cannot be loaded: {why}"))
    })
}
