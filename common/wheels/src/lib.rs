//! Finds the Python packages that hlolink takes native libraries from.

#![forbid(unsafe_code)]

pub mod python;

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The path in an environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|path| !path.is_empty()).map(Into::into)
}

/// The package folders that this process has loaded libraries from, as it has XLA; then those of the
/// environments. Unlike [`python::find`], it starts no process.
pub fn site_packages() -> Vec<PathBuf> {
    let is_site =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let maps =
        String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    let files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let mut folders: Vec<_> =
        files.filter_map(|file| file.ancestors().find(is_site)).map(Path::to_owned).collect();
    for prefix in environments() {
        let pythons = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
        folders.extend(pythons.map(|python| python.path().join("site-packages")));
    }
    folders.dedup();
    folders
}

/// The folders of the virtual and conda environments that this process runs from, or that are active.
pub fn prefixes() -> Vec<PathBuf> {
    // They lie at PREFIX/lib/python3.N/site-packages.
    let of_packages = site_packages().into_iter().filter_map(|folder| above(&folder, 3));
    let mut prefixes: Vec<_> =
        of_packages.chain(environments()).filter(|prefix| is_environment(prefix)).collect();
    prefixes.dedup();
    prefixes
}

fn above(path: &Path, levels: usize) -> Option<PathBuf> {
    path.ancestors().nth(levels).map(Path::to_owned)
}

fn is_environment(prefix: &Path) -> bool {
    prefix.join("pyvenv.cfg").exists() || prefix.join("conda-meta").exists()
}

/// The folders of the active environments, and then of the one that this program is installed in.
fn environments() -> impl Iterator<Item = PathBuf> {
    active_environments().chain(own_environment())
}

/// The innermost comes first.
fn active_environments() -> impl Iterator<Item = PathBuf> {
    ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable)
}

/// A program lies at PREFIX/bin/PROGRAM.
fn own_environment() -> Option<PathBuf> {
    above(&env::current_exe().ok()?, 2).filter(|prefix| is_environment(prefix))
}
