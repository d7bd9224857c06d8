//! Reads and writes `.npy` files. In memory a tensor is row-major bytes in the machine's order.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hlolink_contract::{DType, Kind, TensorType};
use npyz::{NpyHeader, Order};

use crate::dtypes::names;

const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };

/// Reads a tensor of exactly this type. Nothing is converted, since that could change a value.
pub fn read(path: &Path, expected: &TensorType) -> Result<Vec<u8>> {
    let mut file = BufReader::new(File::open(path)?);
    let header = NpyHeader::from_reader(&mut file).context("it is not a valid .npy file")?;
    let npyz::DType::Plain(descr) = header.dtype() else { bail!("it holds records, not numbers") };
    let descr = descr.to_string();
    let (byte_order, code) = descr.split_at(1);
    if code != names(expected.dtype).npy
        || !header.shape().iter().copied().eq(expected.dims.iter().map(|&dim| dim as u64))
    {
        let known = DType::ALL
            .iter()
            .map(|&dtype| names(dtype))
            .find(|names| names.npy == code && !code.starts_with('V'));
        let found = known.map_or(descr.as_str(), |names| names.numpy);
        let wanted = format!("{} of shape {}", names(expected.dtype).numpy, tuple(&expected.dims));
        bail!("it holds {found} of shape {}, but {expected} needs {wanted}", tuple(header.shape()));
    }

    let (size, length) = (expected.dtype.size(), expected.bytes());
    let mut data = Vec::new();
    file.take(length as u64).read_to_end(&mut data)?;
    ensure!(data.len() == length, "it is cut short: {} of {length} bytes of data", data.len());
    if byte_order != "|" && !byte_order.starts_with(NATIVE) {
        let number = if expected.dtype.kind() == Kind::Complex { size / 2 } else { size };
        data.chunks_exact_mut(number).for_each(<[u8]>::reverse);
    }
    if expected.dtype == DType::I1 {
        data.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(if header.order() == Order::Fortran {
        to_row_major(&data, &expected.dims, size)
    } else {
        data
    })
}

/// `npyz` writes only Rust's own number types, and the header is one line.
pub fn write(mut to: impl Write, r#type: &TensorType, data: &[u8]) -> io::Result<()> {
    const PREAMBLE: &[u8] = b"\x93NUMPY\x01\x00";
    let byte_order = if r#type.dtype.size() == 1 { '|' } else { NATIVE };
    let (code, shape) = (names(r#type.dtype).npy, tuple(&r#type.dims));
    let fields =
        format!("{{'descr': '{byte_order}{code}', 'fortran_order': False, 'shape': {shape}, }}");
    let before = PREAMBLE.len() + size_of::<u16>();
    let width = (before + fields.len() + 1).next_multiple_of(64) - before - 1;
    let header = format!("{fields:width$}\n");
    let length = u16::try_from(header.len()).map_err(io::Error::other)?;
    to.write_all(&[PREAMBLE, &length.to_le_bytes(), header.as_bytes()].concat())?;
    to.write_all(data)
}

fn tuple(dims: &[impl ToString]) -> String {
    let listed = dims.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    format!("({listed}{})", if dims.len() == 1 { "," } else { "" })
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
