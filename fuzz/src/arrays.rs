//! A `.npy` or `.npz` file: an array that is read has all the bytes that its shape calls for.

#![forbid(unsafe_code)]

use std::fs;

use hlolink::readers::{Archive, Array, Tile, encode_npz, npy_header};
use hlolink_contract::{DType, TensorType};

const DTYPES: [DType; 4] = [DType::F32, DType::I1, DType::BF16, DType::C64];

pub fn run(input: &[u8]) -> bool {
    npy(input) | npz(input)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let types = DTYPES.map(|dtype| TensorType { dtype, dims: vec![2, 3] });
    let arrays = types.each_ref().map(|one| vec![1; one.bytes()]);
    let names = DTYPES.map(|dtype| dtype.to_string());
    let mut seeds = vec![encode_npz(&names, &types, &arrays).unwrap()];
    for (one, data) in types.iter().zip(arrays) {
        let mut file = [npy_header(one).unwrap(), data].concat();
        seeds.push(file.clone());
        let order = file.windows(5).position(|word| word == b"False").unwrap();
        file[order..][..5].copy_from_slice(b"True ");
        seeds.push(file);
    }
    seeds
}

fn npy(input: &[u8]) -> bool {
    let Ok(array) = Array::new(input) else { return false };
    reads_as_some_type(array.shape(), |wanted, tile| {
        Array::new(input).unwrap().read(wanted, tile).ok()
    })
}

fn npz(input: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let Ok(mut archive) = Archive::open(file.path()) else { return false };
    (0..archive.names.len()).all(|index| {
        let Ok(shape) = archive.shape(index) else { return false };
        reads_as_some_type(&shape, |wanted, tile| archive.read(index, wanted, tile).ok())
    })
}

fn reads_as_some_type(
    shape: &[i64],
    mut read: impl FnMut(&TensorType, &Tile) -> Option<Vec<u8>>,
) -> bool {
    // No module takes a tensor that no buffer could hold.
    let mut possible = DTYPES.into_iter().filter(|dtype| dtype.bytes(shape).is_some());
    possible.any(|dtype| {
        let wanted = TensorType { dtype, dims: shape.to_vec() };
        let Some(data) = read(&wanted, &Tile::whole(shape)) else { return false };
        assert_eq!(data.len(), wanted.bytes());
        true
    })
}
