//! The names of the custom-call targets.

use std::fmt;

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{DType, Op};

/// Another tool's targets, which saved modules call in XLA's original CPU convention. Each takes an
/// `i32` count and the data, and returns the sum over the world.
pub const SUM_IN_PLACE: [(&str, DType); 4] = [
    ("sum_inplace_mpi_f32", DType::F32),
    ("sum_inplace_mpi_f64", DType::F64),
    ("sum_inplace_mpi_c64", DType::C64),
    ("sum_inplace_mpi_c128", DType::C128),
];

/// One custom-call target, such as `hlolink_cpu_allreduce` or `hlolink_cuda_legacy_kernel`.
///
/// The name holds the platform, so a module fails to compile where it was not lowered for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub platform: Platform,
    pub abi: Abi,
    pub op: Op,
}

/// Where a call's buffers live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantArray)]
#[derive(IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Platform {
    #[default]
    Cpu,
    Cuda,
}

/// How XLA hands a call to the runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Abi {
    /// XLA's typed FFI.
    #[default]
    Ffi,
    /// The untyped convention that returns a status.
    Legacy,
}

impl Target {
    /// Every target.
    pub fn all() -> impl Iterator<Item = Self> {
        let doors = Platform::ALL
            .iter()
            .flat_map(|&platform| Abi::ALL.iter().map(move |&abi| (platform, abi)));
        let all = doors
            .flat_map(|(platform, abi)| Op::ALL.iter().map(move |&op| Self { platform, abi, op }));
        all.filter(|target| target.op != Op::Launch || target.platform == Platform::Cuda)
    }

    /// The target of this name, or `None` if it is not one of hlolink's.
    pub fn parse(name: &str) -> Option<Self> {
        let (platform, rest) = name.strip_prefix("hlolink_")?.split_once('_')?;
        let (abi, op) = match rest.strip_prefix("legacy_") {
            Some(op) => (Abi::Legacy, op),
            None => (Abi::Ffi, rest),
        };
        Some(Self { platform: platform.parse().ok()?, abi, op: op.parse().ok()? })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let abi = match self.abi {
            Abi::Ffi => "",
            Abi::Legacy => "legacy_",
        };
        write!(f, "hlolink_{}_{abi}{}", self.platform, self.op)
    }
}

impl Platform {
    /// Every platform.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// What options, attributes and targets call it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Abi {
    /// Every ABI.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The `api_version` of a `stablehlo.custom_call` in this ABI.
    pub const fn api_version(self) -> i32 {
        match self {
            Self::Ffi => 4,
            Self::Legacy => 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_parses_back() {
        for target in Target::all() {
            assert_eq!(Target::parse(&target.to_string()), Some(target));
        }
        assert_eq!(Target::parse("lapack_sgetrf_ffi"), None);
    }
}
