//! Builds another package of the workspace as a shared library, for a crate to embed.
//!
//! `cargo install` and wheels ship one file per crate, and stable Cargo cannot depend on a cdylib.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{out_dir, output};

/// Passed down, so that builds at any depth and under any profile share their work.
const ROOT: &str = "HLOLINK_NESTED_TARGET_DIR";

/// An optimised build in a target folder of its own, since the outer Cargo holds the lock on its.
pub struct Nested {
    manifest: PathBuf,
    target_dir: PathBuf,
}

impl Nested {
    /// A build of the package in `folder`, which does its work in the folder called `name`.
    pub fn new(folder: &str, name: &str) -> Self {
        Self { manifest: Path::new(folder).join("Cargo.toml"), target_dir: root().join(name) }
    }

    /// Builds the runtime into a folder, for a package that lies beside it in the workspace.
    pub fn build_runtime(folder: &Path) -> Result<()> {
        const RUNTIME: &str = "libhlolink_runtime.so";
        for source in ["runtime", "common", "Cargo.toml", "Cargo.lock"] {
            println!("cargo:rerun-if-changed=../{source}");
        }
        println!("cargo:rerun-if-env-changed=MPICC");
        let nested = Self::new("../runtime", "runtime");
        nested.build(&mut nested.cargo("build"), RUNTIME, &folder.join(RUNTIME))
    }

    /// A Cargo command on the package, free of the outer build's settings.
    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        command.args([subcommand, "--release", "--manifest-path"]).arg(&self.manifest);
        command.arg("--target-dir").arg(&self.target_dir).env(ROOT, root());
        if let Some(target) = cross_target() {
            command.arg("--target").arg(target);
        }
        for variable in ["RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS", "CARGO_BUILD_TARGET"] {
            command.env_remove(variable);
        }
        command
    }

    /// Runs a `cargo build` from [`Self::cargo`], and copies the library that it made to `to`.
    pub fn build(&self, command: &mut Command, library: &str, to: &Path) -> Result<()> {
        output(command)?;
        let built = self.target_dir.join(cross_target().unwrap_or_default()).join("release");
        std::fs::copy(built.join(library), to)?;
        Ok(())
    }
}

/// The triple that is built for, unless it is this machine's.
pub fn cross_target() -> Option<String> {
    env::var("TARGET").ok().filter(|target| env::var("HOST").as_ref() != Ok(target))
}

/// The folder that holds every nested build.
pub fn root() -> PathBuf {
    env::var_os(ROOT).map_or_else(
        // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out.
        || out_dir().ancestors().nth(4).map_or_else(out_dir, Path::to_owned).join("nested"),
        PathBuf::from,
    )
}
