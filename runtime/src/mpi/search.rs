//! The order in which MPI libraries are tried. Those that the user has chosen come before the system's.

#![forbid(unsafe_code)]

use std::env;
use std::path::{Path, PathBuf};

use super::family::Family;

/// The libraries to try, if the launcher goes with one family. Others come last, in case it serves them too.
pub fn for_launcher_of(family: Family) -> Vec<PathBuf> {
    let others: Vec<_> = Family::ALL.into_iter().filter(|&other| other != family).collect();
    [among(&[family]), among(&others)].concat()
}

/// The libraries of these families. A better folder counts for more than an earlier family.
pub fn among(families: &[Family]) -> Vec<PathBuf> {
    let names = || families.iter().flat_map(|family| family.facts().sonames);
    let mut paths = Vec::new();
    for folder in chosen_folders() {
        paths.extend(names().map(|name| folder.join(name)).filter(|path| path.exists()));
    }
    for facts in families.iter().map(|family| family.facts()) {
        // The loader looks for a bare name in the system's folders.
        paths.extend(facts.sonames.iter().map(PathBuf::from));
        let built_against = facts.sonames.iter().map(|name| Path::new(facts.libdir).join(name));
        paths.extend(built_against.filter(|path| path.is_absolute() && path.exists()));
    }
    paths
}

/// Those that a site's modules set, and then those of the Python environments.
fn chosen_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for list in ["LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH"].into_iter().filter_map(env::var_os) {
        folders.extend(env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()));
    }
    folders.extend(hlolink_wheels::prefixes().into_iter().map(|prefix| prefix.join("lib")));
    folders
}
