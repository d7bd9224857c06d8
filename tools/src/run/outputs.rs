//! One rank's output files.

#![forbid(unsafe_code)]

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hlolink_contract::TensorType;
use hlolink_passes::export::Port;

use super::paths::expand;
use crate::output::{self, Batch};
use crate::{export, npy, npz};

/// Where the results go. A path is absent if another rank writes it.
pub enum Outputs {
    /// A `.npy` file for each.
    Files(Vec<Option<PathBuf>>),
    Archive {
        path: Option<PathBuf>,
        names: Vec<String>,
    },
}

impl Outputs {
    pub fn files(patterns: &[PathBuf], rank: i32) -> Result<Self> {
        let mut paths = Vec::new();
        let mut taken = HashSet::new();
        for pattern in patterns {
            let path = own_path(pattern, rank)?;
            if let Some(path) = &path {
                let is_new = taken.insert(std::path::absolute(path)?);
                ensure!(
                    is_new || path == Path::new("/dev/null"),
                    "two results would go to '{}'",
                    path.display()
                );
            }
            paths.push(path);
        }
        Ok(Self::Files(paths))
    }

    pub fn archive(pattern: &Path, results: &[Port], rank: i32) -> Result<Self> {
        let in_order = || (0..results.len()).map(npz::unnamed).collect();
        let names = export::names(results).unwrap_or_else(in_order);
        Ok(Self::Archive { path: own_path(pattern, rank)?, names })
    }

    /// Gets every file ready, calls `wait_for_all_ranks`, and only then replaces any.
    pub fn write(
        &self,
        types: &[TensorType],
        results: &[Vec<u8>],
        wait_for_all_ranks: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (headers, archive);
        let mut batch = Batch::new();
        match self {
            Self::Files(paths) => {
                headers = types.iter().map(npy::header).collect::<Result<Vec<_>>>()?;
                for ((path, header), data) in paths.iter().zip(&headers).zip(results) {
                    if let Some(path) = path {
                        batch.add(path, vec![header, data])?;
                    }
                }
            }
            Self::Archive { path: Some(path), names } => {
                archive = npz::encode(names, types, results)?;
                batch.add(path, vec![&archive])?;
            }
            Self::Archive { path: None, .. } => {}
        }
        batch.confirm()?;
        wait_for_all_ranks()?;
        batch.commit()
    }
}

/// The path that this rank writes, if any. It finds out before a long run that it could not.
fn own_path(pattern: &Path, rank: i32) -> Result<Option<PathBuf>> {
    let path = expand(pattern, rank);
    // All ranks would write a path with no {rank} in it, and any of them could win.
    if rank != 0 && path == pattern {
        return Ok(None);
    }
    output::check(&path)?;
    Ok(Some(path))
}
