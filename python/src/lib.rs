//! `hlolink._native`: the contract, the cache, the plan builder, the rewrite of HLO and `hlolink.jit`'s
//! dispatch, for the Python package.

#![forbid(unsafe_code)]

mod cache;
mod calls;
mod dispatch;
mod gate;
mod ops;
mod plans;
mod sharded;
mod site;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::cache::{cache_clear, cache_count, cached_kernel, pack_taichi};
    #[pymodule_export]
    use super::calls::{
        Encoded, aliased_arrays, check_element, check_limits, communicators, digest, encode_kernel,
        encode_mpi, result_shape, targets, uneven_result_shape,
    };
    #[pymodule_export]
    use super::dispatch::{Conditions, Dispatcher, NotAtOnceError, Order, Shortcut};
    #[pymodule_export]
    use super::gate::Gate;
    #[pymodule_export]
    use super::ops::{Facts, facts};
    #[pymodule_export]
    use super::plans::{Builder, Chunk};
    #[pymodule_export]
    use super::sharded::rewrite_collectives;
    #[pymodule_export]
    use super::site::SiteFinder;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

fn invalid(fault: impl ToString) -> PyErr {
    PyValueError::new_err(fault.to_string())
}
