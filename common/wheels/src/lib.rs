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
/// active environment. Unlike [`python::find`], it starts no process.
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
    // They lie at PREFIX/lib/python3.N/site-packages and PREFIX/bin/PROGRAM.
    let of_packages = site_packages().into_iter().filter_map(|folder| above(&folder, 3));
    let of_program = env::current_exe().ok().and_then(|program| above(&program, 2));
    let is_environment =
        |prefix: &PathBuf| prefix.join("pyvenv.cfg").exists() || prefix.join("conda-meta").exists();
    let mut prefixes: Vec<_> =
        of_packages.chain(environments()).chain(of_program).filter(is_environment).collect();
    prefixes.dedup();
    prefixes
}

fn above(path: &Path, levels: usize) -> Option<PathBuf> {
    path.ancestors().nth(levels).map(Path::to_owned)
}

/// The folders of the active environments, the innermost first.
fn environments() -> impl Iterator<Item = PathBuf> {
    ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable)
}
