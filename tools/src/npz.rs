//! Reads and writes `.npz` files, which are zip archives of `.npy` files.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, BufReader, Cursor, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hlolink_contract::TensorType;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::npy::{self, Array};
use crate::shard::Tile;

const SUFFIX: &str = ".npy";

pub struct Archive {
    zip: ZipArchive<BufReader<File>>,
    /// The name of each array, in the archive's order.
    pub names: Vec<String>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "it is a folder");
        let file = BufReader::new(File::open(path)?);
        let zip = ZipArchive::new(file).context("it is not a valid .npz file")?;
        let mut names = Vec::new();
        for name in zip.file_names() {
            let name = name.context("it is not a valid .npz file")?;
            names.push(name.strip_suffix(SUFFIX).unwrap_or(&name).to_owned());
        }
        Ok(Self { zip, names })
    }

    pub fn shape(&mut self, index: usize) -> Result<Vec<i64>> {
        Ok(Array::new(self.zip.by_index(index)?)?.shape().to_vec())
    }

    /// As [`Array::read`].
    pub fn read(&mut self, index: usize, expected: &TensorType, tile: &Tile) -> Result<Vec<u8>> {
        let mut member = BufReader::new(self.zip.by_index(index)?);
        let data = Array::new(&mut member)?.read(expected, tile)?;
        // Its checksum is compared at its end.
        io::copy(&mut member, &mut io::sink())?;
        Ok(data)
    }
}

/// What `np.savez` calls an array that it got with no name.
pub fn unnamed(index: usize) -> String {
    format!("arr_{index}")
}

/// A whole file, with nothing compressed.
pub fn encode(names: &[String], types: &[TensorType], arrays: &[Vec<u8>]) -> Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for ((name, r#type), data) in names.iter().zip(types).zip(arrays) {
        zip.start_file(format!("{name}{SUFFIX}"), options)?;
        zip.write_all(&npy::header(r#type)?)?;
        zip.write_all(data)?;
    }
    Ok(zip.finish()?.into_inner())
}
