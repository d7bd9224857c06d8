//! The reductions, and the element types that have each.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{DType, Kind};

/// How values from several ranks combine, with StableHLO's meaning: integers wrap, `min` and `max`
/// propagate NaN and order complex numbers lexicographically, and on `i1` `sum` is or.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Reduction {
    Sum,
    Prod,
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Self] = Self::VARIANTS;

    pub const fn applies_to(self, dtype: DType) -> bool {
        match dtype.kind() {
            Kind::Bool | Kind::Signed | Kind::Unsigned => true,
            Kind::Float | Kind::Complex => !matches!(self, Self::And | Self::Or | Self::Xor),
            Kind::SmallFloat => false,
        }
    }
}
