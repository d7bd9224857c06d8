//! One rank's input and output files.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hlolink_contract::TensorType;

use crate::npy;
use crate::output::Staged;

/// Where each result goes, if this rank writes it.
pub struct Outputs(Vec<Option<PathBuf>>);

pub fn read(patterns: &[PathBuf], types: &[TensorType], rank: i32) -> Result<Vec<Vec<u8>>> {
    let read = |(index, (pattern, r#type)): (usize, (&PathBuf, _))| {
        let path = expand(pattern, rank);
        npy::read(&path, r#type)
            .with_context(|| format!("cannot read argument {index} from '{}'", path.display()))
    };
    patterns.iter().zip(types).enumerate().map(read).collect()
}

impl Outputs {
    /// Finds out before a long run that its results would have nowhere to go.
    pub fn check(patterns: &[PathBuf], rank: i32) -> Result<Self> {
        let mut paths: Vec<Option<PathBuf>> = Vec::new();
        for pattern in patterns {
            // All ranks would write a path with no {rank} in it, and any of them could win.
            let path = Some(expand(pattern, rank)).filter(|path| rank == 0 || path != pattern);
            if let Some(path) = &path {
                Staged::check(path)?;
                let is_same = |other: &PathBuf| {
                    std::path::absolute(other).ok() == std::path::absolute(path).ok()
                };
                ensure!(
                    path == "/dev/null" || !paths.iter().flatten().any(is_same),
                    "two results would go to '{}'",
                    path.display()
                );
            }
            paths.push(path);
        }
        Ok(Self(paths))
    }

    /// Writes each file beside its place, for the caller to commit.
    pub fn stage(self, types: &[TensorType], results: &[Vec<u8>]) -> Result<Vec<Staged>> {
        let mut written = Vec::new();
        for ((path, r#type), data) in self.0.iter().zip(types).zip(results) {
            if let Some(path) = path {
                let staged = Staged::new(path)?;
                staged.write_with(|file| npy::write(file, r#type, data))?;
                written.push(staged);
            }
        }
        Ok(written)
    }
}

fn expand(pattern: &Path, rank: i32) -> PathBuf {
    let mut path = Vec::new();
    for chunk in pattern.as_os_str().as_bytes().utf8_chunks() {
        path.extend(chunk.valid().replace("{rank}", &rank.to_string()).bytes());
        path.extend(chunk.invalid());
    }
    OsString::from_vec(path).into()
}
