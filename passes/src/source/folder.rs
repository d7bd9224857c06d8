//! The folder that a source's relative paths are resolved against.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hlolink_dialect::ir::Op;
use melior::ir::operation::OperationLike;

use crate::site;

static OF_THE_INPUT: OnceLock<PathBuf> = OnceLock::new();

/// For a tool that lowers one file, and says which once. Without this, an op's folder is that of the
/// file in its location, which a `loc(...)` in the source overrides.
pub fn set_input(file: &Path) {
    OF_THE_INPUT.get_or_init(|| folder_of(file));
}

pub(crate) fn folder(op: Op<'_>) -> PathBuf {
    let located = || site::position(op.location()).map(|(file, ..)| folder_of(file.as_ref()));
    OF_THE_INPUT.get().cloned().or_else(located).unwrap_or_default()
}

/// Standard input and pipes count as being in the working folder.
fn folder_of(file: &Path) -> PathBuf {
    let is_stream = !file.is_file() || file.starts_with("/dev/fd") || file == "/dev/stdin";
    file.parent().filter(|_| !is_stream).map(Into::into).unwrap_or_default()
}
