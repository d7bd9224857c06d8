//! Lets a tool show which kernel is being compiled.

#![forbid(unsafe_code)]

use std::any::Any;
use std::sync::OnceLock;

/// Gets a kernel's name. What it returns is dropped when that kernel is done.
pub type Watcher = fn(&str) -> Box<dyn Any>;

static WATCHER: OnceLock<Watcher> = OnceLock::new();

/// Has `watcher` called for each kernel that this process compiles. Only the first call counts.
pub fn watch_compiles(watcher: Watcher) {
    WATCHER.get_or_init(|| watcher);
}

pub(crate) fn compiling(name: &[u8]) -> Option<Box<dyn Any>> {
    WATCHER.get().map(|watcher| watcher(&String::from_utf8_lossy(name)))
}
