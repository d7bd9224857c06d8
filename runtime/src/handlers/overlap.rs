//! Refuses a device call whose buffers share memory that the call has not declared.
//!
//! XLA's CUDA compiler can make such a call by fusing it with slices. Writing a result would then destroy
//! an operand, with no sign of it.

use std::ops::Range;

use hlolink_contract::Action;
use smallvec::SmallVec;

use crate::buffer::Buffer;
use crate::error::{Error, Result};

/// Operands may share memory with one another. A result may only be, exactly, the operand that it is
/// declared to start as.
#[inline]
pub fn check(action: &Action<'_>, operands: &[Buffer<'_>], results: &[Buffer<'_>]) -> Result<()> {
    let alias = |result: usize| match action {
        Action::Mpi(mpi) if mpi.op.works_in_place() => Some(result),
        Action::Mpi(_) => None,
        Action::Kernel(kernel) => usize::try_from(*kernel.initial.get(result)?).ok(),
    };
    check_addresses(operands.iter().map(addresses), results.iter().map(addresses), alias)
}

#[inline]
fn check_addresses(
    operands: impl Iterator<Item = Range<usize>>,
    results: impl Iterator<Item = Range<usize>>,
    alias: impl Fn(usize) -> Option<usize>,
) -> Result<()> {
    let mut written: SmallVec<[(usize, Range<usize>); 16]> =
        results.enumerate().filter(|(_, result)| !result.is_empty()).collect();
    written.sort_unstable_by_key(|(_, result)| result.start);
    for pair in written.windows(2) {
        if pair[1].1.start < pair[0].1.end {
            return Err(shared(pair[0].0.max(pair[1].0), "result", pair[0].0.min(pair[1].0)));
        }
    }
    for (operand, read) in operands.enumerate().filter(|(_, read)| !read.is_empty()) {
        let next = written.partition_point(|(_, result)| result.end <= read.start);
        if let Some((result, write)) = written.get(next)
            && write.start < read.end
            && !(*write == read && alias(*result) == Some(operand))
        {
            return Err(shared(*result, "operand", operand));
        }
    }
    Ok(())
}

#[inline]
fn addresses(buffer: &Buffer<'_>) -> Range<usize> {
    let start = buffer.address().addr();
    start..start.saturating_add(buffer.shape().bytes())
}

#[cold]
fn shared(result: usize, role: &str, other: usize) -> Error {
    Error::Malformed(format!(
        "result {result} shares memory with {role} {other}, which the call does not declare. \
         If XLA has fused the call with a slice, lower or export the program again, or set \
         XLA_FLAGS=--xla_gpu_enable_dynamic_slice_fusion=false"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    type Addresses<'a> = &'a [(usize, usize)];

    /// The start of the refusal, for a call whose result 0 is declared to start as operand 0.
    fn fault(operands: Addresses<'_>, results: Addresses<'_>) -> Option<String> {
        let range = |&(start, end): &(usize, usize)| start..end;
        let alias = |result| if result == 0 { Some(0) } else { None };
        let checked = check_addresses(operands.iter().map(range), results.iter().map(range), alias);
        Some(checked.err()?.to_string().split(',').next()?.replace(" shares memory with", ","))
    }

    #[test]
    fn neighbours_aliases_shared_operands_and_empty_buffers_pass() {
        assert_eq!(fault(&[(8, 16), (24, 32)], &[(16, 24), (0, 8)]), None);
        assert_eq!(fault(&[(0, 8)], &[(0, 8), (8, 16)]), None);
        assert_eq!(fault(&[(0, 8), (0, 8), (4, 12)], &[(16, 24)]), None);
        assert_eq!(fault(&[(0, 8), (20, 20)], &[(4, 4), (16, 24), (18, 18)]), None);
    }

    #[test]
    fn any_other_shared_byte_is_refused() {
        let cases: [(Addresses<'_>, Addresses<'_>, &str); 7] = [
            (&[(0, 8)], &[(16, 24), (0, 8)], "result 1, operand 0"),
            (&[(16, 24), (0, 8)], &[(0, 8)], "result 0, operand 1"),
            (&[(0, 8)], &[(7, 15)], "result 0, operand 0"),
            (&[(7, 15)], &[(0, 8)], "result 0, operand 0"),
            (&[(0, 16)], &[(0, 8)], "result 0, operand 0"),
            (&[(4, 6)], &[(16, 24), (0, 8)], "result 1, operand 0"),
            (&[], &[(8, 16), (32, 40), (0, 9)], "result 2, result 0"),
        ];
        for (operands, results, expected) in cases {
            assert_eq!(fault(operands, results).as_deref(), Some(expected));
        }
    }
}
