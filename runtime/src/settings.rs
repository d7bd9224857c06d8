//! The environment variables that steer the runtime, read once.

#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use hlolink_mpi_abi::ThreadLevel;

use crate::error::{Error, Result};

#[derive(Default)]
pub struct Settings {
    pub plan: Option<String>,
    pub timeout: Option<Duration>,
    pub check: bool,
    pub log: bool,
    /// The folder that every call is recorded in.
    pub trace: Option<PathBuf>,
    /// Whether calls are logged or traced. A call that is neither pays for one test of this.
    pub is_observed: bool,
    pub gpu_route: GpuRoute,
    /// What to ask MPI for, if the runtime starts it.
    pub thread_level: Option<ThreadLevel>,
}

/// The route that device buffers take where it serves them. `Auto` is NCCL if that can be had. Any other is an
/// error where it cannot.
#[derive(Clone, Copy, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum GpuRoute {
    #[default]
    Auto,
    Nccl,
    Direct,
    Staged,
}

#[inline]
pub fn settings() -> Result<&'static Settings> {
    static SETTINGS: LazyLock<Result<Settings>> = LazyLock::new(|| {
        let seconds = |text: &str| {
            Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|time| !time.is_zero())
        };
        let switch = |text: &str| match text {
            "1" | "true" | "on" => Some(true),
            "0" | "false" | "off" => Some(false),
            _ => None,
        };
        let level = |text: &str| match text {
            "serialized" => Some(ThreadLevel::Serialized),
            "multiple" => Some(ThreadLevel::Multiple),
            _ => None,
        };
        let is_on = |name| variable(name, "1 or 0", switch).map(Option::unwrap_or_default);
        let log = is_on("HLOLINK_LOG")?;
        let trace = std::env::var_os("HLOLINK_TRACE").filter(|folder| !folder.is_empty());
        Ok(Settings {
            plan: variable("HLOLINK_PLAN", "a plan", |text| Some(text.into()))?,
            timeout: variable("HLOLINK_TIMEOUT", "a positive number of seconds", seconds)?,
            check: is_on("HLOLINK_CHECK")?,
            log,
            is_observed: log || trace.is_some(),
            trace: trace.map(PathBuf::from),
            gpu_route: variable("HLOLINK_GPU_ROUTE", "auto, nccl, direct or staged", |text| {
                text.parse().ok()
            })?
            .unwrap_or_default(),
            thread_level: variable("HLOLINK_THREAD_LEVEL", "serialized or multiple", level)?,
        })
    });
    SETTINGS.as_ref().map_err(Clone::clone)
}

fn variable<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let text = std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    let invalid = || Error::Unavailable(format!("{name} is '{text}', but must be {expected}"));
    (!text.is_empty()).then(|| parse(&text).ok_or_else(invalid)).transpose()
}
