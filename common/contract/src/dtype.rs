//! Element types, with their codes and spellings.

use std::fmt;

use strum::{Display, EnumString, FromRepr, IntoStaticStr, VariantArray};

/// The code of a token, which stands among a call's buffers but holds no data.
pub const TOKEN_CODE: i32 = 17;

/// An element type. Its code is XLA's, and its name is MLIR's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Display, EnumString, FromRepr, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[repr(i32)]
pub enum DType {
    I1 = 1,
    I8 = 2,
    I16 = 3,
    I32 = 4,
    I64 = 5,
    UI8 = 6,
    UI16 = 7,
    UI32 = 8,
    UI64 = 9,
    F16 = 10,
    F32 = 11,
    F64 = 12,
    #[strum(serialize = "complex<f32>")]
    C64 = 15,
    BF16 = 16,
    #[strum(serialize = "complex<f64>")]
    C128 = 18,
    #[strum(serialize = "f8E5M2")]
    F8E5M2 = 19,
    #[strum(serialize = "f8E4M3FN")]
    F8E4M3FN = 20,
    #[strum(serialize = "f8E4M3B11FNUZ")]
    F8E4M3B11FNUZ = 23,
    #[strum(serialize = "f8E5M2FNUZ")]
    F8E5M2FNUZ = 24,
    #[strum(serialize = "f8E4M3FNUZ")]
    F8E4M3FNUZ = 25,
    #[strum(serialize = "f8E4M3")]
    F8E4M3 = 28,
    #[strum(serialize = "f8E3M4")]
    F8E3M4 = 29,
    #[strum(serialize = "f8E8M0FNU")]
    F8E8M0FNU = 33,
}

/// The family of an element type, which decides its arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
    /// The 8-bit floats, which move but do not reduce.
    SmallFloat,
}

/// The static type of a tensor. It displays as MLIR spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub dims: Vec<i64>,
}

impl DType {
    /// Every element type.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The bytes of one element. An `i1` takes a byte that is 0 or 1.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I16 | Self::UI16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::UI32 | Self::F32 => 4,
            Self::I64 | Self::UI64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
            _ => 1,
        }
    }

    pub const fn numpy_name(self) -> &'static str {
        match self {
            Self::I1 => "bool",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::UI8 => "uint8",
            Self::UI16 => "uint16",
            Self::UI32 => "uint32",
            Self::UI64 => "uint64",
            Self::F16 => "float16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::BF16 => "bfloat16",
            Self::C64 => "complex64",
            Self::C128 => "complex128",
            Self::F8E5M2 => "float8_e5m2",
            Self::F8E4M3FN => "float8_e4m3fn",
            Self::F8E4M3B11FNUZ => "float8_e4m3b11fnuz",
            Self::F8E5M2FNUZ => "float8_e5m2fnuz",
            Self::F8E4M3FNUZ => "float8_e4m3fnuz",
            Self::F8E4M3 => "float8_e4m3",
            Self::F8E3M4 => "float8_e3m4",
            Self::F8E8M0FNU => "float8_e8m0fnu",
        }
    }

    pub const fn kind(self) -> Kind {
        match self {
            Self::I1 => Kind::Bool,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Kind::Signed,
            Self::UI8 | Self::UI16 | Self::UI32 | Self::UI64 => Kind::Unsigned,
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => Kind::Float,
            Self::C64 | Self::C128 => Kind::Complex,
            _ => Kind::SmallFloat,
        }
    }

    /// The bytes of a tensor, or `None` if a dimension is negative or no buffer could hold them.
    pub fn bytes(self, dims: &[i64]) -> Option<usize> {
        let bytes = dims
            .iter()
            .try_fold(self.size(), |bytes, &dim| bytes.checked_mul(dim.try_into().ok()?))?;
        isize::try_from(bytes).is_ok().then_some(bytes)
    }
}

impl TensorType {
    /// The bytes of the tensor, or `usize::MAX` if no buffer could hold it.
    pub fn bytes(&self) -> usize {
        self.dtype.bytes(&self.dims).unwrap_or(usize::MAX)
    }

    /// The default layout, as a minor-to-major order of dimensions.
    pub fn row_major(&self) -> Vec<i64> {
        (0..self.dims.len() as i64).rev().collect()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor<")?;
        self.dims.iter().try_for_each(|dim| write!(f, "{dim}x"))?;
        write!(f, "{}>", self.dtype)
    }
}
