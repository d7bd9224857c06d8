//! Whether tensors fit a kernel. Taichi checks none of this: it crashes, or reads garbage.

use std::fmt;

use hlolink_contract::{DType, TensorType};

/// The most dimensions that an ndarray can have.
pub const MOST_DIMS: usize = 16;

/// A kernel's parameters, which a call's inputs and then its outputs are passed to.
#[derive(Debug)]
pub struct Signature(pub Vec<Parameter>);

#[derive(Debug)]
pub enum Parameter {
    Scalar(DType),
    /// An ndarray. The dimensions of a vector or matrix element are the last of its `rank`.
    Array {
        dtype: DType,
        rank: usize,
        element_dims: Vec<i64>,
    },
}

/// The element types, in the order of `TiDataType`.
const DTYPES: [DType; 12] = {
    use DType::*;
    [F16, F32, F64, I8, I16, I32, I64, I1, UI8, UI16, UI32, UI64]
};

/// The `TiDataType` of an element type.
pub fn type_code(dtype: DType) -> Option<u32> {
    DTYPES.iter().position(|&known| known == dtype).map(|code| code as u32)
}

pub(crate) fn dtype_of(code: u32) -> Option<DType> {
    DTYPES.get(code as usize).copied()
}

impl Signature {
    pub fn has_scalars(&self) -> bool {
        self.0.iter().any(|parameter| matches!(parameter, Parameter::Scalar(_)))
    }

    /// The error reads well after "the kernel".
    #[inline]
    pub fn check<'a>(
        &self,
        inputs: impl ExactSizeIterator<Item = (DType, &'a [i64])>,
        outputs: impl ExactSizeIterator<Item = (DType, &'a [i64])>,
    ) -> Result<(), String> {
        let (wanted, ins, outs) = (self.0.len(), inputs.len(), outputs.len());
        if wanted != ins + outs {
            return Err(format!(
                "has {wanted} parameters, but the call has {ins} inputs and {outs} results"
            ));
        }
        for (index, (parameter, (dtype, dims))) in
            self.0.iter().zip(inputs.chain(outputs)).enumerate()
        {
            let given = || TensorType { dtype, dims: dims.into() };
            let fits = match parameter {
                Parameter::Scalar(wanted) => *wanted == dtype && dims.is_empty() && index < ins,
                Parameter::Array { dtype: wanted, rank, element_dims } => {
                    *wanted == dtype && *rank == dims.len() && dims.ends_with(element_dims)
                }
            };
            if !fits {
                let role = if index < ins { "input" } else { "result" };
                return Err(format!(
                    "takes {parameter} as parameter {index}, but gets the {role} {}",
                    given()
                ));
            }
            let count = |count: i32, &dim: &i64| count.checked_mul(dim.max(1).try_into().ok()?);
            if dims.iter().try_fold(1, count).is_none() {
                return Err(format!("indexes with 32 bits, which is too few for {}", given()));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(dtype) => write!(f, "one {dtype} by value"),
            Self::Array { dtype, rank, element_dims } => {
                write!(f, "tensor<{}", "?x".repeat(rank - element_dims.len()))?;
                element_dims.iter().try_for_each(|dim| write!(f, "{dim}x"))?;
                write!(f, "{dtype}>")
            }
        }
    }
}
