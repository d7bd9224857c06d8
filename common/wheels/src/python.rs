//! Finds a Python environment that holds a given package.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// An interpreter, and the folder of a package that it can import.
pub struct Package {
    pub python: PathBuf,
    pub folder: PathBuf,
}

/// Looks in the active environment, in the one that this tool is installed in, and in the `.venv` of
/// the checkout that it was built in.
pub fn find(package: &str) -> Option<Package> {
    const LOCATE: &str = "import importlib.util as u, os, sys
sys.stdout.buffer.write(os.fsencode(list(u.find_spec(sys.argv[1]).submodule_search_locations)[0]))";
    interpreters().into_iter().find_map(|python| {
        let output = command(&python, LOCATE).arg(package).stdin(Stdio::null()).output().ok()?;
        output
            .status
            .success()
            .then(|| Package { python, folder: OsStr::from_bytes(&output.stdout).into() })
    })
}

/// The places that [`find`] looks in, for a message.
pub fn searched() -> String {
    interpreters()
        .iter()
        .map(|python| format!("'{}'", python.display()))
        .collect::<Vec<_>>()
        .join(" and ")
}

/// Runs a script without letting files in the working folder stand in for what it imports.
pub fn command(python: &Path, script: &str) -> Command {
    let mut command = Command::new(python);
    command.env("PYTHONSAFEPATH", "1").args(["-c", script]);
    command
}

fn interpreters() -> Vec<PathBuf> {
    let python_of = |prefix: PathBuf| prefix.join("bin/python");
    let active = crate::active_environments().next().map(python_of);
    let installed = crate::own_environment().map(python_of);
    let on_path = active.is_none().then(|| "python3".into());
    // The tool lies in CHECKOUT/target/PROFILE.
    let tool = env::current_exe().unwrap_or_default();
    let checkout = tool.ancestors().nth(3).filter(|folder| folder.join("Cargo.toml").exists());
    let built = checkout.map(|folder| python_of(folder.join(".venv"))).filter(|own| own.exists());
    let mut all: Vec<_> = [active, installed, on_path, built].into_iter().flatten().collect();
    all.dedup();
    all
}
