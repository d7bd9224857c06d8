//! One rank's input files, and which array is for which argument.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hlolink_contract::TensorType;
use hlolink_passes::export::Port;

use super::paths::expand;
use crate::export::{self, Kept, label};
use crate::npy::{self, Array};
use crate::npz::{self, Archive};
use crate::shard::Tile;

pub struct Inputs {
    source: Source,
    /// For each argument, the start of a message about it.
    failures: Vec<String>,
}

enum Source {
    /// For each argument, a `.npy` file.
    Files(Vec<NpyFile>),
    /// For each argument, the index of an array.
    Archive(Archive, Vec<usize>),
}

struct NpyFile {
    path: PathBuf,
    /// It stays open once its shape has been read, since it may be a pipe.
    opened: Option<Array<BufReader<File>>>,
}

impl Inputs {
    /// There must be a pattern for each port.
    pub fn files(patterns: &[&PathBuf], ports: &[Port], rank: i32) -> Self {
        let file = |pattern: &&PathBuf| NpyFile { path: expand(pattern, rank), opened: None };
        let files: Vec<_> = patterns.iter().map(file).collect();
        let failures = failures(ports, |index| format!("'{}'", files[index].path.display()));
        Self { source: Source::Files(files), failures }
    }

    pub fn archive(pattern: &Path, ports: &[Port], kept: Option<&Kept>, rank: i32) -> Result<Self> {
        let path = expand(pattern, rank);
        let cannot_read = || format!("cannot read the arguments from '{}'", path.display());
        let archive = Archive::open(&path).with_context(cannot_read)?;
        let members = members(&archive.names, ports, kept).with_context(cannot_read)?;
        let failures = failures(ports, |index| {
            format!("'{}' in '{}'", archive.names[members[index]], path.display())
        });
        Ok(Self { source: Source::Archive(archive, members), failures })
    }

    /// The shape of each whole argument. The inputs give the symbolic dimensions.
    pub fn whole_shapes(&mut self, ports: &[Port], are_shards: bool) -> Result<Vec<Vec<i64>>> {
        let mut shapes = Vec::new();
        for (index, port) in ports.iter().enumerate() {
            if !port.is_symbolic() {
                shapes.push(port.dims.clone());
                continue;
            }
            let shape = self.shape(index).and_then(|shape| match &port.declared_counts {
                _ if !are_shards => whole_shape(&shape, &[], port),
                Some(counts) => whole_shape(&shape, counts, port),
                None => bail!(
                    "the argument has a symbolic shape and no sharding, so a shard does not tell \
                     the whole shape; pass --global"
                ),
            });
            shapes.push(shape.with_context(|| self.failures[index].clone())?);
        }
        Ok(shapes)
    }

    /// Reads one tile of an array of this type.
    pub fn read(&mut self, index: usize, r#type: &TensorType, tile: &Tile) -> Result<Vec<u8>> {
        let data = match &mut self.source {
            Source::Files(files) => {
                let file = &mut files[index];
                let array = file.opened.take().map_or_else(|| npy::open(&file.path), Ok);
                array.and_then(|array| array.read(r#type, tile))
            }
            Source::Archive(archive, members) => archive.read(members[index], r#type, tile),
        };
        data.with_context(|| self.failures[index].clone())
    }

    fn shape(&mut self, index: usize) -> Result<Vec<i64>> {
        match &mut self.source {
            Source::Files(files) => {
                let file = &mut files[index];
                Ok(file.opened.insert(npy::open(&file.path)?).shape().to_vec())
            }
            Source::Archive(archive, members) => archive.shape(members[index]),
        }
    }
}

/// Picks an item for each of `count` arguments, from one for each, or from one for each of the
/// exported function's.
pub fn in_order<T: Copy>(items: &[T], count: usize, kept: Option<&Kept>) -> Option<Vec<T>> {
    if items.len() == count {
        return Some(items.to_vec());
    }
    let kept = kept.filter(|kept| kept.out_of == items.len() && kept.indices.len() == count)?;
    Some(kept.indices.iter().map(|&index| items[index]).collect())
}

/// The shape of an array that has `counts` tiles of this shape, if it fits the port.
fn whole_shape(shape: &[i64], counts: &[i64], port: &Port) -> Result<Vec<i64>> {
    let mut whole = shape.to_vec();
    for (length, &count) in whole.iter_mut().zip(counts) {
        *length = length.saturating_mul(count);
    }
    let fits = whole.len() == port.dims.len()
        && whole.iter().zip(&port.dims).all(|(&found, &wanted)| wanted < 0 || found == wanted)
        && port.dtype.bytes(&whole).is_some();
    let part = if counts.is_empty() { "" } else { "a shard of " };
    ensure!(fits, "it has the shape {}, which does not fit {part}{port}", npy::tuple(shape));
    Ok(whole)
}

fn failures(ports: &[Port], place: impl Fn(usize) -> String) -> Vec<String> {
    let failure = |(index, port)| {
        format!("cannot read argument {} from {}", label(index, port), place(index))
    };
    ports.iter().enumerate().map(failure).collect()
}

/// For each argument, the index of its array among those that have these names.
fn members(held: &[String], ports: &[Port], kept: Option<&Kept>) -> Result<Vec<usize>> {
    let indices: std::collections::HashMap<_, _> = held.iter().zip(0..).collect();
    let numbered: Vec<usize> =
        (0..).map_while(|number| indices.get(&npz::unnamed(number)).copied()).collect();
    let has_only_numbered = !held.is_empty() && numbered.len() == held.len();
    let listed = || match held {
        [] => "nothing".into(),
        _ => hlolink_passes::messages::shorten(&format!("'{}'", held.join("', '"))),
    };

    if let Some(names) = export::names(ports).filter(|_| !has_only_numbered) {
        // Other arrays are no fault, since JAX leaves unused arguments out of a module.
        let find = |(index, name): (usize, &String)| {
            indices.get(name).copied().with_context(|| {
                format!(
                    "it has no array named '{name}', for argument {index}; it holds {}",
                    listed()
                )
            })
        };
        return names.iter().enumerate().map(find).collect();
    }
    let order = if has_only_numbered {
        numbered
    } else if held.iter().any(|name| is_numbered(name)) {
        // NumPy puts the arrays that have names first, and a gap would shift the rest.
        let missing = npz::unnamed(numbered.len());
        bail!("it has no array named '{missing}', so its order is unclear; it holds {}", listed());
    } else {
        if held.len() > 1 {
            crate::report(&format!(
                "hlolink: note: the module has no names for its arguments, so it takes {} in that \
                 order; JAX's as_text(debug_info=True) keeps the names",
                listed()
            ));
        }
        (0..held.len()).collect()
    };
    in_order(&order, ports.len(), kept).with_context(|| match ports.get(held.len()) {
        Some(port) => {
            let label = label(held.len(), port);
            format!("it has no array for argument {label}; it holds {}", listed())
        }
        None => format!("it holds {} arrays, for {} arguments", held.len(), ports.len()),
    })
}

fn is_numbered(name: &str) -> bool {
    name.strip_prefix("arr_").is_some_and(|number| number.parse::<usize>().is_ok())
}
