//! Knows the form of a module's file by its content, and turns what only jaxlib reads into text.

use anyhow::{Context, Result, bail, ensure};
use hlolink_passes::export;

use super::serialized::{self, Kept};
use crate::host::steps::{Artifact, Steps};

const BYTECODE: &[u8] = b"ML\xefR";
/// How an artifact's producer starts. Its version follows.
const STABLEHLO: &str = "StableHLO_v";
/// The newest of JAX's conventions for the arguments of an export's `@main` that hlolink follows.
const NEWEST_CONVENTION: u16 = 10;

/// A module that the passes can parse, and what its file said besides.
#[derive(Default)]
pub struct Decoded {
    pub source: Vec<u8>,
    /// Those that it was exported for, in order, if the file says.
    pub platforms: Vec<String>,
    pub kept: Option<Kept>,
}

pub fn decode(file: Vec<u8>, name: &str) -> Result<Decoded> {
    if serialized::looks_like_one(&file) {
        return decode_export(&file);
    }
    let Some(producer) = producer(&file) else {
        return Ok(Decoded { source: file, ..Decoded::default() });
    };
    let source = if producer.starts_with(STABLEHLO) {
        read_artifact(&file)?
    } else if is_release_of_mlir(&producer) {
        file
    } else {
        match Steps::find("it is jaxlib's MLIR bytecode, and reading that") {
            Ok(steps) => match steps.read_bytecode(&file) {
                Ok(text) => text.into(),
                // Another tool may have saved hlolink's own ops.
                Err(_) if export::describe(&file, name).is_ok() => file,
                Err(error) => {
                    return Err(error.context("it is damaged, or is another jaxlib's bytecode"));
                }
            },
            Err(_) if export::describe(&file, name).is_ok() => file,
            Err(error) => return Err(error),
        }
    };
    Ok(Decoded { source, ..Decoded::default() })
}

fn decode_export(file: &[u8]) -> Result<Decoded> {
    let export = serialized::read(file).context("it is a damaged export, or no module at all")?;
    let convention = export.calling_convention;
    ensure!(
        convention <= NEWEST_CONVENTION,
        "it is too new: it has JAX's calling convention {convention}, and hlolink follows up to \
         {NEWEST_CONVENTION}; upgrade hlolink, or set JAX_EXPORT_CALLING_CONVENTION_VERSION and export it again"
    );
    let source = read_artifact(export.module)?;
    Ok(Decoded { source, platforms: export.platforms, kept: Some(export.kept) })
}

fn read_artifact(artifact: &[u8]) -> Result<Vec<u8>> {
    const DAMAGED: &str = "it is a damaged export";
    let producer = producer(artifact).context(DAMAGED)?;
    let version = producer.strip_prefix(STABLEHLO).context(DAMAGED)?;
    let numbers: Option<Vec<u32>> = version.split('.').map(|part| part.parse().ok()).collect();
    let steps = Steps::find("it is a serialized export, and reading that")?;
    match steps.read_artifact(artifact, &numbers.context(DAMAGED)?).context(DAMAGED)? {
        Artifact::Text(text) => Ok(text.into()),
        Artifact::TooNewFor(newest) => bail!(
            "it is too new: it holds StableHLO {version}, and the installed jaxlib reads up to \
             {newest}; `pip install --upgrade jax`"
        ),
    }
}

/// Who wrote a file of MLIR bytecode. It follows the magic number and one byte of version.
fn producer(file: &[u8]) -> Option<String> {
    let rest = file.strip_prefix(BYTECODE)?.get(1..)?;
    let name = rest.split(|&byte| byte == 0).next()?;
    Some(String::from_utf8_lossy(name).into())
}

/// `hlolink-opt` writes `MLIR22.1.0` or the like. jaxlib is built from no release of MLIR.
fn is_release_of_mlir(producer: &str) -> bool {
    let is_version = |version: &str| version.split('.').all(|part| part.parse::<u32>().is_ok());
    producer.strip_prefix("MLIR").is_some_and(is_version)
}
