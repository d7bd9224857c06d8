//! What a collective of NCCL's works on.

#![forbid(unsafe_code)]

use hlolink_contract::DType;

use crate::device::Memory;

/// An operand and its result. Their blocks follow one another.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub dtype: DType,
    pub from: Memory<'a>,
    pub into: Memory<'a>,
}

impl<'a> Tensor<'a> {
    pub fn in_place(dtype: DType, memory: Memory<'a>) -> Self {
        Self { dtype, from: memory, into: memory }
    }
}
