//! Reads and writes `.npy` files. In memory a tensor is row-major bytes in the machine's order.

#![forbid(unsafe_code)]

mod header;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hlolink_contract::{DType, Kind, TensorType};

use self::header::Header;
pub use self::header::tuple;
use crate::dtypes::names;
use crate::shard::Tile;

const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };
const SWAPPED: char = if cfg!(target_endian = "little") { '>' } else { '<' };

/// A `.npy` file that has been read as far as its data.
pub struct Array<R> {
    header: Header,
    data: R,
}

pub fn open(path: &Path) -> Result<Array<BufReader<File>>> {
    ensure!(!path.is_dir(), "it is a folder");
    Array::new(BufReader::new(File::open(path)?))
}

impl<R: Read> Array<R> {
    pub fn new(mut file: R) -> Result<Self> {
        let header = Header::read(&mut file).context("it is not a valid .npy file")?;
        ensure!(header.descr.is_some(), "it holds records, not numbers");
        Ok(Self { header, data: file })
    }

    pub fn shape(&self) -> &[i64] {
        &self.header.shape
    }

    /// Reads one tile of a tensor of exactly this type. Nothing is converted, since that could
    /// change a value.
    pub fn read(mut self, expected: &TensorType, tile: &Tile) -> Result<Vec<u8>> {
        let descr = self.header.descr.unwrap_or_default();
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        // A void type says only how large its elements are, so it stands for any that NumPy lacks.
        let named = named_by(code);
        let is_right_type = named == Some(expected.dtype) || code == names(expected.dtype).npy;
        if !is_right_type || self.header.shape != expected.dims {
            let found = named.map_or(descr.as_str(), |dtype| names(dtype).numpy);
            let shape = tuple(&self.header.shape);
            let wanted =
                format!("{} of shape {}", names(expected.dtype).numpy, tuple(&expected.dims));
            bail!("it holds {found} of shape {shape}, but {expected} needs {wanted}");
        }

        let size = expected.dtype.size();
        let mut data = if self.header.is_column_major {
            to_row_major(&tile.transposed().read(&mut self.data, size)?, &tile.dims, size)
        } else {
            tile.read(&mut self.data, size)?
        };
        if descr.starts_with(SWAPPED) {
            let number = if expected.dtype.kind() == Kind::Complex { size / 2 } else { size };
            data.chunks_exact_mut(number).for_each(<[u8]>::reverse);
        }
        if expected.dtype == DType::I1 {
            data.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(data)
    }
}

/// What comes before a tensor's bytes in its file.
pub fn header(r#type: &TensorType) -> Result<Vec<u8>> {
    let byte_order = if r#type.dtype.size() == 1 { '|' } else { NATIVE };
    header::encode(&format!("{byte_order}{}", names(r#type.dtype).npy), &r#type.dims)
}

/// The one element type that a header's kind and size mean, if there is just one.
fn named_by(code: &str) -> Option<DType> {
    match code {
        // NumPy saves this one as a float, and cannot load that. So it is written as void.
        "f1" => Some(DType::F8E5M2),
        _ if code.starts_with('V') => None,
        _ => DType::ALL.iter().copied().find(|&dtype| names(dtype).npy == code),
    }
}

fn to_row_major(column_major: &[u8], dims: &[i64], size: usize) -> Vec<u8> {
    let mut row_major = Vec::with_capacity(column_major.len());
    for mut position in 0..column_major.len() / size {
        // Peeling off the last dimension first builds the other order's offset by Horner's rule.
        let offset = dims.iter().rev().fold(0, |offset, &dim| {
            let index = position % dim as usize;
            position /= dim as usize;
            offset * dim as usize + index
        });
        row_major.extend_from_slice(&column_major[offset * size..][..size]);
    }
    row_major
}
