//! The GPU that CUDA C++ is compiled for.

#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

/// What CUDA C++ is compiled for: `auto`, or a GPU such as `sm_90`.
///
/// `auto`, the default, gives PTX for Turing and all later GPUs, which needs a driver as new as the
/// compiler. A GPU's name gives a cubin, which any driver of the compiler's major version runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu(String);

impl Gpu {
    /// NVRTC's name for it.
    pub(crate) fn architecture(&self) -> &str {
        if self.0 == "auto" { "compute_75" } else { &self.0 }
    }
}

impl Default for Gpu {
    fn default() -> Self {
        Self("auto".into())
    }
}

impl FromStr for Gpu {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let number =
            name.strip_prefix("sm_").map(|rest| rest.strip_suffix(['a', 'f']).unwrap_or(rest));
        match name == "auto" || number.is_some_and(|number| number.parse::<u16>().is_ok()) {
            true => Ok(Self(name.into())),
            false => Err(format!("must be auto or a GPU such as sm_90, got '{name}'")),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
