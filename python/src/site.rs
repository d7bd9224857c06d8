//! Finds the line of the user's that made a call. Every eager call asks, and Python takes microseconds over it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

/// A call of it gives the innermost `file:line:0` outside the libraries. Finding the column would take too long.
#[pyclass(frozen)]
pub struct SiteFinder {
    /// `sys._getframe`.
    innermost_frame: Py<PyAny>,
    /// How the paths of the libraries' files start.
    libraries: Vec<String>,
}

#[pymethods]
impl SiteFinder {
    #[new]
    fn new(py: Python<'_>, libraries: Vec<String>) -> PyResult<Self> {
        let innermost_frame = py.import("sys")?.getattr("_getframe")?.unbind();
        Ok(Self { innermost_frame, libraries })
    }

    fn __call__(&self, py: Python<'_>) -> PyResult<String> {
        let mut frame = self.innermost_frame.bind(py).call0()?;
        loop {
            let path = frame.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_filename"))?;
            let path = path.cast::<PyString>()?.to_string_lossy();
            if self.libraries.iter().any(|start| path.starts_with(start)) {
                let caller = frame.getattr(intern!(py, "f_back"))?;
                if !caller.is_none() {
                    frame = caller;
                    continue;
                }
            }
            let file = path.rsplit('/').next().unwrap_or_default();
            let line: Option<u32> = frame.getattr(intern!(py, "f_lineno"))?.extract()?;
            return Ok(format!("{file}:{}:0", line.unwrap_or_default()));
        }
    }
}
