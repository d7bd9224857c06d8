//! The process's one registry of plans, which the host may change between calls.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hlolink_plans::Registry;

use crate::error::{Error, Result};
use crate::settings::Settings;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry::new());
/// How often the host has changed the registry.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Changes the registry. Calls that were already seen are chosen for again.
pub fn change(edit: impl FnOnce(&mut Registry)) {
    edit(&mut lock());
    CHANGES.fetch_add(1, Ordering::Relaxed);
}

/// A mistake in `HLOLINK_PLAN` is reported at once, and not at the first call that it might fit.
pub(super) fn check_variable(settings: &Settings) -> Result<()> {
    check("HLOLINK_PLAN", settings.plan.as_deref())
}

pub(super) fn check_name(name: Option<&str>) -> Result<()> {
    check("its plan", name)
}

#[inline]
pub(super) fn changes() -> u64 {
    CHANGES.load(Ordering::Relaxed)
}

pub(super) fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn check(what: &str, name: Option<&str>) -> Result<()> {
    let Some(name) = name else { return Ok(()) };
    lock()
        .named(name)
        .map(drop)
        .map_err(|fault| Error::Unavailable(format!("{what} is '{name}', but {fault}")))
}
