//! The shapes of an op whose blocks differ in length.
//!
//! A tensor that holds every rank's block is as long as the counts' sum. One that holds a single block is as
//! long as that rank's count, or is padded to the largest count.

use crate::{Mpi, as_blocks};

/// Why an op's counts do not suit its tensors. It reads well after the op's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("has the {name} {counts:?}, but the communicator has {ranks} ranks")]
    Ranks { name: &'static str, counts: Vec<i64>, ranks: usize },
    #[error("has the {name} {counts:?}, but a count cannot be negative")]
    Negative { name: &'static str, counts: Vec<i64> },
    #[error(
        "has the {name} {counts:?}, which add up to {sum}, but axis {axis} of its {side} has \
         length {length}"
    )]
    Sum { name: &'static str, counts: Vec<i64>, sum: i128, side: Side, axis: usize, length: i64 },
    #[error(
        "has the {name} {counts:?}, but axis {axis} of its {side} has length {length}, which is \
         neither {whose} count nor the largest"
    )]
    Block {
        name: &'static str,
        counts: Vec<i64>,
        side: Side,
        axis: usize,
        length: i64,
        whose: String,
    },
    #[error("cannot take the shape {operand:?} to {result:?} along its axes")]
    Shape { operand: Vec<i64>, result: Vec<i64> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Operand,
    Result,
}

/// A list of counts, with the name that the op gives it.
#[derive(Clone, Copy)]
struct Counts<'a> {
    name: &'static str,
    counts: &'a [i64],
}

impl Mpi<'_> {
    /// Whether it has counts.
    #[inline]
    pub const fn is_uneven(&self) -> bool {
        !self.split_counts.is_empty() || !self.concat_counts.is_empty()
    }

    /// Whether it has counts that each rank chooses for itself. That is so where one axis is both cut and
    /// joined. All other counts are the same on every rank.
    #[inline]
    pub const fn has_own_counts(&self) -> bool {
        self.is_uneven()
            && self.op.splits()
            && self.op.joins()
            && self.split_axis == self.concat_axis
    }

    /// Checks that an uneven op takes `operand` to `result` on a rank, or with `None` on some rank.
    #[inline]
    pub fn check_uneven(
        &self,
        operand: &[i64],
        result: &[i64],
        rank: Option<usize>,
        ranks: usize,
    ) -> Result<(), Box<Misfit>> {
        let (operand, result) = (as_blocks(operand), as_blocks(result));
        let is_cut = |axis: usize| {
            (self.op.splits() && axis as i64 == self.split_axis)
                || (self.op.joins() && axis as i64 == self.concat_axis)
        };
        let is_alike = self.has_axes(operand)
            && operand.len() == result.len()
            && (0..operand.len()).all(|axis| is_cut(axis) || operand[axis] == result[axis]);
        if !is_alike {
            return Err(Misfit::Shape { operand: operand.into(), result: result.into() }.into());
        }
        let [split, concat] = self.named_counts();
        if self.op.splits() {
            let axis = self.split_axis as usize;
            split.check_whole(Side::Operand, axis, operand[axis], ranks)?;
            if !self.has_own_counts() {
                split.check_block(Side::Result, axis, result[axis], rank)?;
            }
        }
        if self.op.joins() {
            let axis = self.concat_axis as usize;
            concat.check_whole(Side::Result, axis, result[axis], ranks)?;
            if !self.has_own_counts() {
                concat.check_block(Side::Operand, axis, operand[axis], rank)?;
            }
        }
        Ok(())
    }

    /// What an uneven op makes of `operand` on a rank. A result that is one block may be padded.
    pub fn uneven_result_dims(
        &self,
        operand: &[i64],
        (rank, ranks): (usize, usize),
        is_padded: bool,
    ) -> Result<Vec<i64>, Box<Misfit>> {
        let mut result = as_blocks(operand).to_vec();
        if self.has_axes(&result) {
            if self.op.splits() {
                let own = self.split_counts.get(rank).copied().unwrap_or(0);
                result[self.split_axis as usize] =
                    if is_padded { largest(self.split_counts) } else { own };
            }
            if self.op.joins() {
                let sum = sum(self.concat_counts).try_into().unwrap_or(-1);
                result[self.concat_axis as usize] = sum;
            }
        }
        self.check_uneven(operand, &result, Some(rank), ranks)?;
        Ok(result)
    }

    #[inline]
    fn named_counts(&self) -> [Counts<'_>; 2] {
        let has_both = self.op.splits() && self.op.joins();
        [("split_counts", self.split_counts), ("concat_counts", self.concat_counts)]
            .map(|(name, counts)| Counts { name: if has_both { name } else { "counts" }, counts })
    }
}

impl Counts<'_> {
    #[inline]
    fn check_whole(
        self,
        side: Side,
        axis: usize,
        length: i64,
        ranks: usize,
    ) -> Result<(), Box<Misfit>> {
        let Self { name, counts } = self;
        if counts.len() != ranks {
            return Err(Misfit::Ranks { name, counts: counts.into(), ranks }.into());
        }
        if counts.iter().any(|&count| count < 0) {
            return Err(Misfit::Negative { name, counts: counts.into() }.into());
        }
        let sum = sum(counts);
        if sum != i128::from(length) {
            return Err(Misfit::Sum { name, counts: counts.into(), sum, side, axis, length }.into());
        }
        Ok(())
    }

    #[inline]
    fn check_block(
        self,
        side: Side,
        axis: usize,
        length: i64,
        rank: Option<usize>,
    ) -> Result<(), Box<Misfit>> {
        let Self { name, counts } = self;
        let fits = match rank {
            Some(rank) => length == counts[rank] || length == largest(counts),
            None => counts.contains(&length),
        };
        if fits {
            return Ok(());
        }
        let whose = rank.map_or("any rank's".into(), |rank| format!("rank {rank}'s"));
        Err(Misfit::Block { name, counts: counts.into(), side, axis, length, whose }.into())
    }
}

#[inline]
fn sum(counts: &[i64]) -> i128 {
    counts.iter().copied().map(i128::from).sum()
}

#[inline]
fn largest(counts: &[i64]) -> i64 {
    counts.iter().copied().max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Op;

    const PENCILS: Mpi<'static> = Mpi {
        split_axis: 1,
        split_counts: &[3, 2],
        concat_counts: &[4, 0],
        ..Mpi::new(Op::Alltoall)
    };

    #[test]
    fn a_block_has_its_count_or_is_padded() {
        assert_eq!(PENCILS.uneven_result_dims(&[0, 5, 7], (1, 2), false), Ok(vec![4, 2, 7]));
        assert_eq!(PENCILS.uneven_result_dims(&[4, 5, 7], (1, 2), true), Ok(vec![4, 3, 7]));
    }

    #[test]
    fn a_misfit_shows_both_sides() {
        let fault = |call: Mpi<'_>, operand: &[i64], ranks| {
            call.uneven_result_dims(operand, (1, ranks), false).unwrap_err().to_string()
        };
        assert_eq!(
            fault(PENCILS, &[1, 5], 2),
            "has the concat_counts [4, 0], but axis 0 of its operand has length 1, which is \
             neither rank 1's count nor the largest"
        );
        assert_eq!(
            fault(PENCILS, &[4, 6], 2),
            "has the split_counts [3, 2], which add up to 5, but axis 1 of its operand has length 6"
        );
        assert!(fault(PENCILS, &[4, 5], 3).ends_with("but the communicator has 3 ranks"));
        let negative = Mpi { split_counts: &[6, -1], ..PENCILS };
        assert!(fault(negative, &[4, 5], 2).ends_with("a count cannot be negative"));
    }
}
