//! How large a call may be. Each limit is far above real use.

/// The most dimensions of a tensor. NumPy allows 64.
pub const MOST_DIMS: usize = 256;
/// The most tensor operands of a call, and the most results.
pub const MOST_TENSORS: usize = 1 << 16;
/// The longest descriptor of the legacy ABI. On CUDA it holds the kernel's code.
pub const MOST_DESCRIPTOR_BYTES: usize = 64 << 20;

/// A count that is past its limit. It reads well after the name of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("has {count} {what}, past the limit of {most}")]
pub struct TooLarge {
    what: &'static str,
    count: usize,
    most: usize,
}

/// Checks a call by the number of dimensions of each of its operands and results.
pub fn check_tensors(
    operands: impl ExactSizeIterator<Item = usize>,
    results: impl ExactSizeIterator<Item = usize>,
) -> Result<(), TooLarge> {
    within("operands", operands.len(), MOST_TENSORS)?;
    within("results", results.len(), MOST_TENSORS)?;
    within("dimensions in a tensor", operands.chain(results).max().unwrap_or(0), MOST_DIMS)
}

pub fn check_descriptor(descriptor: &[u8]) -> Result<(), TooLarge> {
    within("bytes in its descriptor", descriptor.len(), MOST_DESCRIPTOR_BYTES)
}

fn within(what: &'static str, count: usize, most: usize) -> Result<(), TooLarge> {
    if count <= most { Ok(()) } else { Err(TooLarge { what, count, most }) }
}
