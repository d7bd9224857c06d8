//! One kernel of a Taichi ahead-of-time module, checked for all that would make Taichi crash.

#![forbid(unsafe_code)]

mod metadata;
mod signature;

use std::path::Path;
use std::{fs, io};

pub use signature::{MOST_DIMS, Parameter, Signature, type_code};

/// A kernel with all that Taichi needs to load it.
#[derive(Debug)]
pub struct Kernel {
    /// The version of Taichi that built it, such as `1.7.4`. No other can load it.
    pub version: String,
    pub signature: Signature,
    /// Whether its module declares any `ti.field`.
    pub has_fields: bool,
    symbol: String,
    metadata: Vec<u8>,
    code: Vec<u8>,
}

/// What is wrong with a module. It reads well after "the module".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("has no readable '{0}': {1}")]
    Unreadable(String, io::Error),
    #[error("has a damaged '{0}'; save it again")]
    Damaged(String),
    #[error("is from Taichi {0}, or damaged; hlolink reads the modules of Taichi 1.7")]
    Version(String),
    #[error("has no kernel '{0}'; it has {1}")]
    NoKernel(String, String),
    #[error(
        "has a kernel whose parameter {0} is not an ndarray, an f32, or an integer of up to 32 bits"
    )]
    Unsupported(usize),
}

/// Why a scalar parameter cannot be had on a GPU. It reads well after "the kernel".
pub const NO_SCALARS_ON_CUDA: &str = "takes a number by value, which on cuda would wait for the GPU; take an ndarray with no dimensions";

const METADATA: &str = "metadata.tcb";

impl Kernel {
    /// Reads the kernel from a module's folder, and changes nothing there.
    pub fn read(folder: &Path, symbol: &str) -> Result<Self, Error> {
        let read = |file: &str| {
            let path = folder.join(file);
            // Opening a pipe would wait for good.
            let is_plain = |found: fs::Metadata| match found.is_file() {
                true => Ok(()),
                false => Err(io::Error::other("it is not a plain file")),
            };
            let bytes = fs::metadata(&path).and_then(is_plain).and_then(|()| fs::read(&path));
            bytes.map_err(|error| Error::Unreadable(file.into(), error))
        };
        Self::new(read(METADATA)?, symbol, read)
    }

    /// Reads what [`Self::pack`] wrote.
    pub fn unpack(packed: &[u8], symbol: &str) -> Result<Self, Error> {
        let length = packed.first_chunk().map(|&length| u64::from_le_bytes(length) as usize);
        let (metadata, code) = length
            .and_then(|length| packed.split_at_checked(length))
            .ok_or_else(|| Error::Damaged(METADATA.into()))?;
        Self::new(metadata.into(), symbol, |_| Ok(code.into()))
    }

    /// The metadata, which begins with its own length, and then the kernel's LLVM IR.
    pub fn pack(&self) -> Vec<u8> {
        [&self.metadata[..], &self.code].concat()
    }

    /// Writes a module that holds this kernel into an empty folder.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let no_graphs = [16u64, 0].map(u64::to_le_bytes).concat();
        fs::write(folder.join("graphs.tcb"), no_graphs)?;
        fs::write(folder.join(METADATA), &self.metadata)?;
        fs::write(folder.join(format!("{}.ll", self.symbol)), &self.code)
    }

    /// The architecture that it was built for, such as `x86_64` or `nvptx64`.
    pub fn architecture(&self) -> Option<&str> {
        let mut lines = self.code.split(|&byte| byte == b'\n');
        let triple = lines.find_map(|line| line.strip_prefix(b"target triple = \""))?;
        str::from_utf8(triple).ok()?.split('-').next()
    }

    fn new(
        metadata: Vec<u8>,
        symbol: &str,
        read: impl FnOnce(&str) -> Result<Vec<u8>, Error>,
    ) -> Result<Self, Error> {
        let (version, metadata::Module { has_fields, mut kernels }) = metadata::parse(&metadata)?;
        // The name becomes that of a file.
        let Some(found) = kernels.remove(symbol).filter(|_| !symbol.contains('/')) else {
            let names: Vec<_> = kernels.keys().map(|name| format!("'{name}'")).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(Error::NoKernel(symbol.into(), names));
        };
        let supported = |(index, parameter): (usize, Option<Parameter>)| {
            parameter.ok_or(Error::Unsupported(index))
        };
        let parameters = found.parameters.into_iter().enumerate().map(supported);
        let signature = Signature(parameters.collect::<Result<_, _>>()?);
        let file = format!("{symbol}.ll");
        let code = read(&file)?;
        if code.len() as u64 != found.code_bytes {
            return Err(Error::Damaged(file));
        }
        Ok(Self { version, signature, has_fields, symbol: symbol.into(), metadata, code })
    }
}
