//! What stands between a file and MLIR's parser, and between MLIR's printer and a file.

#![forbid(unsafe_code)]

mod booleans;
mod folder;
mod nesting;

pub(crate) use folder::folder;
pub use folder::set_input;

use std::borrow::Cow;

pub use nesting::MOST_NESTING;
use nesting::{Limit, MOST_THROUGH_ALIASES, too_deep};

const BYTECODE: &[u8] = b"ML\xefR";

/// Why a file cannot be parsed. It displays as what follows the file's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(":{line}:{column}: error: nesting is deeper than the limit of {MOST_NESTING}")]
    TooDeep { line: usize, column: usize },
    #[error(
        ":{line}:{column}: error: nesting is deeper than the limit of {MOST_THROUGH_ALIASES}, \
         counting through aliases"
    )]
    TooDeepThroughAliases { line: usize, column: usize },
    #[error(
        ": error: this is a serialized StableHLO artifact, not text; convert it with \
         `stablehlo-translate --deserialize`, or write out `exported.mlir_module()` from JAX; \
         `hlolink run` takes it as it is"
    )]
    Serialized,
    #[error(": error: this is UTF-16 text; save it as UTF-8")]
    Utf16,
}

/// What MLIR printed, in a form that every version of it reads alike.
pub fn portable(printed: &[u8]) -> Cow<'_, [u8]> {
    if printed.starts_with(BYTECODE) { printed.into() } else { booleans::spell_out(printed) }
}

/// Checks a file, and turns it into what MLIR should parse. Every line and column stays where it is.
pub fn prepare(file: &mut Vec<u8>) -> Result<(), Unreadable> {
    if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") {
        return Err(Unreadable::Utf16);
    }
    // `jax.export` wraps the artifact in a flatbuffer, which starts with a small offset.
    if file.starts_with(BYTECODE) || file.get(3) == Some(&0) {
        let is_artifact = |at: &[u8]| at.starts_with(BYTECODE) && at[5..].starts_with(b"StableHLO");
        if file.windows(14).any(is_artifact) {
            return Err(Unreadable::Serialized);
        } else if file.starts_with(BYTECODE) {
            return Ok(());
        }
    }
    const MARK: &[u8] = "\u{feff}".as_bytes();
    file.drain(..if file.starts_with(MARK) { MARK.len() } else { 0 });
    booleans::pack(file);
    let Some((offset, limit)) = too_deep(file) else { return Ok(()) };
    let before = &file[..offset];
    let line_start = before.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
    let column = offset - line_start + 1;
    Err(match limit {
        Limit::Nesting => Unreadable::TooDeep { line, column },
        Limit::ThroughAliases => Unreadable::TooDeepThroughAliases { line, column },
    })
}
