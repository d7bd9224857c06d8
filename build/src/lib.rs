//! Support for hlolink's build scripts.

#![forbid(unsafe_code)]

pub mod llvm;
pub mod nested;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

/// What to install, by Debian's names, before the build can go on.
#[derive(Debug)]
pub struct Missing(pub String);

const MISSING: &str = "hlolink cannot be built yet: install ";

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MISSING}{}", self.0)
    }
}

impl std::error::Error for Missing {}

/// Runs a build script. If it or a nested build finds something [`Missing`], Cargo prints only that.
pub fn run(script: fn() -> Result<()>) {
    let Err(error) = script() else { return };
    let message = format!("{error:#}");
    match message.split_once(MISSING).and_then(|(_, rest)| rest.lines().next()) {
        Some(what) => println!("cargo::error={MISSING}{what}"),
        None => {
            eprintln!("{message}");
            std::process::exit(1);
        }
    }
}

/// The folder where the running build script puts what it makes.
pub fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR for build scripts").into()
}

/// Runs a command to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} failed:\n{errors}", program.display());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
