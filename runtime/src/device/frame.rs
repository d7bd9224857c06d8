//! The tensors of one call on a device.

#![forbid(unsafe_code)]

use super::memory::Memory;
use super::stream::Stream;
use crate::buffer::{Buffer, alike, at};
use crate::error::Result;

/// The host cannot read their bytes.
pub struct DeviceFrame<'a> {
    pub operands: &'a [Buffer<'a>],
    pub results: &'a [Buffer<'a>],
    pub stream: &'a Stream,
}

impl<'a> DeviceFrame<'a> {
    pub fn operand(&self, index: usize) -> Result<Buffer<'a>> {
        at(self.operands, "operand", index)
    }

    pub fn result(&self, index: usize) -> Result<Buffer<'a>> {
        at(self.results, "result", index)
    }

    /// Has a result start with an operand's value.
    pub fn in_place(&self, result: usize, operand: usize) -> Result<()> {
        let (to, from) = alike((self.results, result), (self.operands, operand))?;
        self.stream.copy(Memory::of(&to), Memory::of(&from))
    }
}
