//! The cache, and the Taichi kernels that the package keeps in it.

use std::path::PathBuf;

use hlolink_cache::{Cache, Key, Kind};
use hlolink_taichi::{Kernel, NO_SCALARS_ON_CUDA};
use pyo3::prelude::*;

use crate::calls::element;
use crate::invalid;

/// Each array's NumPy type and shape.
type Arrays = Vec<(String, Vec<i64>)>;

#[pyfunction]
pub fn cache_count() -> PyResult<usize> {
    Ok(Cache::from_environment().list()?.len())
}

#[pyfunction]
pub fn cache_clear(names: Vec<String>) -> PyResult<usize> {
    Ok(Cache::from_environment().clear(&names)?.len())
}

/// The kernel that all of these parts decide, which `make` builds if need be.
#[pyfunction]
pub fn cached_kernel(name: &str, parts: Vec<String>, make: Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    let key = parts.iter().fold(Key::new(Kind::Kernel, name), Key::with);
    Cache::from_environment().get_or_make(&key, || make.call0()?.extract())
}

/// One kernel of a saved module, as a call embeds it, once it is known to fit these arrays.
#[pyfunction]
pub fn pack_taichi(
    folder: PathBuf,
    symbol: &str,
    inputs: Arrays,
    outputs: Arrays,
    platform: &str,
) -> PyResult<Vec<u8>> {
    let kernel = Kernel::read(&folder, symbol)
        .map_err(|fault| invalid(format!("the Taichi module of '{symbol}' {fault}")))?;
    let [inputs, outputs] = [&inputs, &outputs].map(|side| {
        side.iter()
            .map(|(name, dims)| Ok((element(name)?, &dims[..])))
            .collect::<PyResult<Vec<_>>>()
    });
    match kernel.signature.check(inputs?.into_iter(), outputs?.into_iter()) {
        Err(fault) => Err(invalid(format!("the Taichi kernel '{symbol}' {fault}"))),
        Ok(()) if kernel.signature.has_scalars() && platform == "cuda" => {
            Err(invalid(format!("the Taichi kernel '{symbol}' {NO_SCALARS_ON_CUDA}")))
        }
        Ok(()) => Ok(kernel.pack()),
    }
}
