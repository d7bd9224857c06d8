//! One rank's input and output files.

#![forbid(unsafe_code)]

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hlolink_contract::TensorType;

use crate::npy;
use crate::output::{self, Batch};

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
        let mut paths = Vec::new();
        let mut taken = HashSet::new();
        for pattern in patterns {
            let path = expand(pattern, rank);
            // All ranks would write a path with no {rank} in it, and any of them could win.
            if rank != 0 && path == *pattern {
                paths.push(None);
                continue;
            }
            output::check(&path)?;
            let is_new = taken.insert(std::path::absolute(&path)?);
            ensure!(
                is_new || path == Path::new("/dev/null"),
                "two results would go to '{}'",
                path.display()
            );
            paths.push(Some(path));
        }
        Ok(Self(paths))
    }

    /// Gets every file ready, calls `wait_for_all_ranks`, and only then replaces any.
    pub fn write(
        &self,
        types: &[TensorType],
        results: &[Vec<u8>],
        wait_for_all_ranks: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let headers = types.iter().map(npy::header).collect::<Result<Vec<_>>>()?;
        let mut batch = Batch::new();
        for ((path, header), data) in self.0.iter().zip(&headers).zip(results) {
            if let Some(path) = path {
                batch.add(path, vec![header, data])?;
            }
        }
        batch.confirm()?;
        wait_for_all_ranks()?;
        batch.commit()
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
