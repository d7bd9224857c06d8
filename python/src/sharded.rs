//! The rewrite of XLA's collectives.

use std::collections::HashMap;

use hlolink_hlo::Job;
use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;

/// Takes and gives a serialized `HloModuleProto`. A module with no collective gives `None`.
#[pyfunction]
pub fn rewrite_collectives(
    python: Python<'_>,
    module: &[u8],
    size: usize,
    ranks_of_devices: HashMap<i64, i64>,
) -> PyResult<Option<Vec<u8>>> {
    let job = Job { size, ranks_of_devices };
    let rewritten = python.detach(|| hlolink_hlo::rewrite(module, &job));
    rewritten.map_err(|error| PyNotImplementedError::new_err(format!("hlolink {error}")))
}
