//! The names of the custom-call targets.

use std::fmt;

use strum::{Display, EnumString, FromRepr, IntoStaticStr, VariantArray};

use crate::DType;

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

/// What a target does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Display, EnumString, FromRepr, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Op {
    Allreduce,
    Reduce,
    Scan,
    Bcast,
    Allgather,
    Gather,
    Scatter,
    ReduceScatter,
    Alltoall,
    Send,
    Recv,
    Sendrecv,
    Barrier,
    CommRank,
    CommSize,
    Kernel,
    /// A kernel that is only launches on CUDA, which XLA may record in a command buffer.
    Launch,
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

impl Op {
    /// Every op.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Whether the op talks to other ranks, and so is always ordered by a token.
    pub const fn communicates(self) -> bool {
        !matches!(self, Self::CommRank | Self::CommSize) && !self.is_kernel()
    }

    pub const fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::Launch)
    }

    pub const fn reduces(self) -> bool {
        matches!(self, Self::Allreduce | Self::Reduce | Self::Scan | Self::ReduceScatter)
    }

    pub const fn has_root(self) -> bool {
        matches!(self, Self::Reduce | Self::Bcast | Self::Gather | Self::Scatter)
    }

    /// Whether the operand is cut into a block for each rank.
    pub const fn splits(self) -> bool {
        matches!(self, Self::Scatter | Self::ReduceScatter | Self::Alltoall)
    }

    /// Whether the result is joined from a block of each rank.
    pub const fn joins(self) -> bool {
        matches!(self, Self::Allgather | Self::Gather | Self::Alltoall)
    }

    /// How many blocks the operand has on so many ranks, and how many the result.
    pub fn blocks(self, ranks: usize) -> [usize; 2] {
        [self.splits(), self.joins()].map(|is_cut| if is_cut { ranks } else { 1 })
    }

    pub const fn sends(self) -> bool {
        matches!(self, Self::Send | Self::Sendrecv)
    }

    pub const fn receives(self) -> bool {
        matches!(self, Self::Recv | Self::Sendrecv)
    }

    pub const fn takes_tensor(self) -> bool {
        !matches!(self, Self::Recv | Self::Barrier | Self::CommRank | Self::CommSize)
    }

    /// Whether each result can be its operand's buffer.
    pub const fn works_in_place(self) -> bool {
        matches!(self, Self::Allreduce | Self::Reduce | Self::Scan | Self::Bcast)
    }

    /// Whether it has both an operand and a result, and their types may differ.
    pub const fn changes_type(self) -> bool {
        self.splits() || self.joins() || matches!(self, Self::Sendrecv)
    }

    /// The name of the MLIR op that lowers to this one.
    pub fn source_name(self) -> String {
        match self {
            Self::Kernel | Self::Launch => "kernel.call".into(),
            _ => format!("mpi.{self}"),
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
