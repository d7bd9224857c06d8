//! This process's part in a job: joining it, and ending it on a failure.

use std::path::Path;

use anyhow::Result;
use hlolink_passes::Platform;
use hlolink_wheels::python;

use super::arguments::Arguments;
use crate::host::{Found, Host};
use crate::report;
use crate::runtime::Runtime;

/// How far a run has got, which decides how a failure ends the job.
#[derive(Default)]
pub struct Job(Option<Joined>);

pub struct Joined {
    pub found: Found,
    pub host: Box<dyn Host>,
    pub rank: i32,
    pub size: i32,
}

impl Job {
    /// Starts the host, unless it has been started. `module` is in any form that shows its calls.
    pub fn join(
        &mut self,
        arguments: &Arguments,
        platform: Platform,
        module: &[u8],
    ) -> Result<&mut Joined> {
        if self.0.is_none() {
            let found = Found::find(arguments.host, arguments.pjrt_plugin.as_deref(), platform)?;
            // A false match costs only the search.
            if memchr::memmem::find(module, b"taichi").is_some() {
                point_at_taichi();
            }
            let path = std::path::absolute(&arguments.module)?;
            let host = found.start(path.parent().unwrap_or(Path::new("/")), platform)?;
            // From here on a failure must end the job through the host.
            let joined = self.0.insert(Joined { found, host, rank: 0, size: 1 });
            (joined.rank, joined.size) = joined.host.place()?;
        }
        Ok(self.0.as_mut().expect("it has just been joined"))
    }

    /// Reports an error, and ends every rank.
    pub fn fail(&mut self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        let prefix = self.0.as_ref().map(Joined::prefix).unwrap_or_default();
        report(&match message
            .split_once("hlolink: ")
            .filter(|(before, _)| before.is_empty() || *before == "ABORTED: ")
        {
            // The runtime's own message, which names the rank, after XLA's name for the status.
            Some((_, own)) => format!("hlolink: error: {own}"),
            None if error.is::<hlolink_passes::Error>() => message,
            None => format!("hlolink: error: {prefix}{message}"),
        });
        match &mut self.0 {
            Some(joined) => joined.host.abort(),
            None => _ = Runtime::get().map(Runtime::abort),
        }
    }
}

impl Joined {
    /// `rank 1: `, if there are several.
    pub fn prefix(&self) -> String {
        if self.size > 1 { format!("rank {}: ", self.rank) } else { String::new() }
    }
}

/// The runtime finds the wheel only beside XLA or in an activated environment. This looks further.
fn point_at_taichi() {
    const VARIABLES: [&str; 2] = ["HLOLINK_TAICHI_DIR", "TAICHI_C_API_INSTALL_DIR"];
    let is_set =
        VARIABLES.into_iter().filter_map(std::env::var_os).any(|folder| !folder.is_empty());
    if let Some(wheel) = (!is_set).then(|| python::find("taichi")).flatten() {
        // SAFETY: no host has started, so this is the only thread.
        unsafe { std::env::set_var(VARIABLES[0], wheel.folder) }
    }
}
