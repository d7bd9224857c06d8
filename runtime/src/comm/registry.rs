//! A registry of plans that the host may change between calls.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use hlolink_plans::Registry;

use crate::error::{Error, Result};
use crate::lock::lock;

pub struct Plans {
    registry: Mutex<Registry>,
    changes: AtomicU64,
}

impl Plans {
    pub const fn new() -> Self {
        Self { registry: Mutex::new(Registry::new()), changes: AtomicU64::new(0) }
    }

    /// Calls that were already seen are chosen for again.
    pub fn change(&self, edit: impl FnOnce(&mut Registry)) {
        edit(&mut self.lock());
        self.changes.fetch_add(1, Ordering::Relaxed);
    }

    /// How often the host has changed it.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    pub fn lock(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    /// Fails if a name is given and stands for nothing. `source` says who gave it.
    #[inline]
    pub fn check(&self, source: &str, name: Option<&str>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        match self.lock().named(name) {
            Ok(_) => Ok(()),
            Err(fault) => Err(Error::Unavailable(format!("{source} is '{name}', but {fault}"))),
        }
    }
}
