//! The XLAs that can run a program.

mod jaxlib;
mod message;
mod pjrt;
mod platform;
pub mod steps;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hlolink_contract::Target;
use hlolink_passes::{Abi, Platform, Program};

use hlolink_wheels::python;

use crate::progress::Shown;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// The XLA in jaxlib, in a Python child process
    Jaxlib,
    /// A PJRT plugin, in this process
    Pjrt,
}

/// Where an XLA was found.
pub enum Found {
    Jaxlib { python: PathBuf },
    Pjrt { plugin: PathBuf },
}

/// An XLA with the runtime's targets registered, in a process that has joined its job.
pub trait Host {
    /// This process's rank, and the number of ranks.
    fn place(&mut self) -> Result<(i32, i32)>;
    /// Compiles the program, drops `compiling`, and calls `@main`. Returns once every rank has finished.
    fn execute(
        &mut self,
        program: &Program,
        inputs: Vec<Vec<u8>>,
        compiling: Shown,
    ) -> Result<Vec<Vec<u8>>>;
    /// Waits for every rank once more, and leaves the job.
    fn finalize(&mut self) -> Result<()>;
    /// Ends every rank of the job.
    fn abort(&mut self);
}

impl Found {
    /// Finds the host that was asked for, or else the first that is installed.
    pub fn find(kind: Option<Kind>, plugin: Option<&Path>, platform: Platform) -> Result<Self> {
        let jaxlib = || python::find("jax").map(|found| Self::Jaxlib { python: found.python });
        let facts = platform::facts(platform);
        let wheel = || {
            let found = facts.plugin_modules.iter().find_map(|name| python::find(name))?;
            Some(Self::Pjrt { plugin: found.folder.join(facts.plugin_file) })
        };
        let package = facts.plugin_package;
        let no_plugin =
            format!("no PJRT plugin is installed; `pip install {package}`, or pass --pjrt-plugin");
        let named = std::env::var_os("HLOLINK_PJRT_PLUGIN").filter(|path| !path.is_empty());
        let (found, missing) = match (kind, plugin.or(named.as_deref().map(Path::new))) {
            (Some(Kind::Jaxlib), _) => (jaxlib(), "jaxlib is not installed; `pip install jax`"),
            (_, Some(plugin)) => return Ok(Self::Pjrt { plugin: plugin.into() }),
            (Some(Kind::Pjrt), None) => (wheel(), &no_plugin[..]),
            (None, None) => (
                jaxlib().or_else(wheel),
                "no XLA is installed; `pip install jax`, or pass --pjrt-plugin",
            ),
        };
        found.with_context(|| format!("{missing} (looked in {})", python::searched()))
    }

    pub fn check(&self, program: &Program) -> Result<()> {
        let suits_pjrt = |target: &Target| {
            target.abi == Abi::Ffi
                || platform::facts(target.platform).extension.takes_legacy_handlers()
        };
        ensure!(
            matches!(self, Self::Jaxlib { .. }) || program.targets.iter().all(suits_pjrt),
            "the module was lowered with abi=legacy, which a CPU's PJRT plugin cannot register; use --host jaxlib, or abi=ffi"
        );
        Ok(())
    }

    /// `folder` is searched first for kernel libraries.
    pub fn start(&self, folder: &Path, platform: Platform) -> Result<Box<dyn Host>> {
        Ok(match self {
            Self::Jaxlib { python } => Box::new(jaxlib::Jaxlib::start(python, folder, platform)?),
            Self::Pjrt { plugin } => Box::new(pjrt::Pjrt::start(plugin, folder, platform)?),
        })
    }
}
