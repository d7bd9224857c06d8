//! Which results of an `mpi` op share memory with their operands.

use std::cmp::Reverse;

/// XLA's compile time grows with a call's aliases times its tensors.
const MOST_ALIASES: usize = 256;

/// The tensors to alias, in order, for an op that works in place on tensors of these sizes in bytes.
///
/// They are the largest. The runtime copies each of the others from its operand to its result.
pub fn aliased_tensors(bytes: &[usize]) -> Vec<usize> {
    let mut indices: Vec<usize> = (0..bytes.len()).collect();
    indices.sort_by_key(|&index| Reverse(bytes[index]));
    indices.truncate(MOST_ALIASES);
    indices.sort_unstable();
    indices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_tensors_are_all_aliased() {
        assert_eq!(aliased_tensors(&[4, 0, 64]), [0, 1, 2]);
    }

    #[test]
    fn of_many_tensors_the_largest_are_aliased() {
        let mut bytes = vec![4; 1000];
        bytes[900] = 8;
        let expected: Vec<usize> = (0..MOST_ALIASES - 1).chain([900]).collect();
        assert_eq!(aliased_tensors(&bytes), expected);
    }
}
