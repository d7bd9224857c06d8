//! A tensor seen as blocks of different lengths, without its padding.

#![forbid(unsafe_code)]

use std::ops::Range;

use hlolink_contract::{Mpi, Op, as_blocks};

use super::blocks::BlockWork;
use crate::buffer::Shape;
use crate::memory::{Filling, Writes};
use crate::reduce::Combine;

/// The buffers of a collective that has counts.
pub struct UnevenWork<'a> {
    pub from: &'a [u8],
    pub into: &'a mut [u8],
    /// A side that is not cut has one block.
    pub sent: &'a [Block],
    pub received: &'a [Block],
    /// The bytes of the longest block on any rank.
    pub longest: usize,
    /// Whether it is a scatter whose blocks each lie in one piece. All ranks know those alike.
    pub is_scattered_in_one_piece: bool,
    pub filling: Filling,
}

/// Where the blocks of a call lie on one rank.
pub struct UnevenLayout {
    sent: Vec<Block>,
    received: Vec<Block>,
    /// That of the result, if it has any.
    padding: Option<Block>,
    longest: usize,
    is_scattered_in_one_piece: bool,
}

/// A box within a tensor. Its bytes are its elements in row-major order, which lie in runs. Runs at equal
/// distances form a sheet.
#[derive(Clone, Copy)]
pub struct Block {
    pub start: usize,
    pub length: usize,
    run: usize,
    run_stride: usize,
    runs_per_sheet: usize,
    sheet_stride: usize,
}

/// Some of the indices along one axis.
#[derive(Clone, Copy)]
struct Slice {
    axis: usize,
    start: usize,
    length: usize,
}

/// An axis, with each rank's length along it.
type Cut<'a> = (usize, &'a [i64]);

impl UnevenLayout {
    /// The call must have passed [`Mpi::check_uneven`] on this rank.
    pub fn new(call: &Mpi<'_>, rank: usize, operand: Shape<'_>, result: Shape<'_>) -> Self {
        let split = call.op.splits().then_some((call.split_axis as usize, call.split_counts));
        let concat = call.op.joins().then_some((call.concat_axis as usize, call.concat_counts));
        let own = |cut: Option<Cut<'_>>| {
            let (axis, counts) = cut.filter(|_| !call.has_own_counts())?;
            Some(Slice { axis, start: 0, length: counts[rank] as usize })
        };
        let padding = own(split).map(|Slice { axis, length: start, .. }| {
            let length = as_blocks(result.dims)[axis] as usize - start;
            Block::new(result, Some(Slice { axis, start, length }), None)
        });
        Self {
            sent: blocks(operand, split, own(concat)),
            received: blocks(result, concat, own(split)),
            padding: padding.filter(|padding| padding.length > 0),
            longest: longest(call, operand),
            is_scattered_in_one_piece: call.op == Op::Scatter
                && operand.dims[..call.split_axis as usize].iter().all(|&dim| dim == 1),
        }
    }

    /// This zeroes the result's padding. If each rank has counts of its own, `longest` covers only this
    /// rank's blocks.
    #[inline]
    pub fn work<'a>(&'a self, from: &'a [u8], into: &'a mut [u8]) -> UnevenWork<'a> {
        let filling = Filling::Usual;
        if let Some(padding) = self.padding {
            padding.runs(0..padding.length).for_each(|(_, run)| filling.zero_part(into, run));
        }
        let Self { ref sent, ref received, longest, is_scattered_in_one_piece, .. } = *self;
        UnevenWork { from, into, sent, received, longest, is_scattered_in_one_piece, filling }
    }
}

impl UnevenWork<'_> {
    pub fn reborrow(&mut self) -> UnevenWork<'_> {
        UnevenWork { into: self.into, ..*self }
    }
}

impl BlockWork for UnevenWork<'_> {
    #[inline]
    fn block_bytes(&self) -> usize {
        self.longest
    }

    #[inline]
    fn read(&self, block: usize, start: usize, to: &mut [u8], writes: Writes) {
        for (offset, run) in self.sent[block].runs(start..start + to.len()) {
            writes.copy(&mut to[offset..][..run.len()], &self.from[run]);
        }
    }

    #[inline]
    fn write(&mut self, block: usize, start: usize, from: &[u8]) {
        for (offset, run) in self.received[block].runs(start..start + from.len()) {
            self.filling.copy_part(self.into, run.start, &from[offset..][..run.len()]);
        }
    }

    #[inline]
    fn fold(&mut self, start: usize, from: &[u8], combine: Combine) {
        for (offset, run) in self.received[0].runs(start..start + from.len()) {
            combine(&mut self.into[run.clone()], &from[offset..][..run.len()]);
        }
    }

    #[inline]
    fn keep(&mut self, rank: usize, part: Range<usize>) {
        let (from, sent) = (self.from, self.sent[rank.min(self.sent.len() - 1)]);
        for (offset, run) in sent.runs(part.clone()) {
            self.write(rank.min(self.received.len() - 1), part.start + offset, &from[run]);
        }
    }

    fn zero(&mut self, part: Range<usize>) {
        for block in self.received {
            block.runs(part.clone()).for_each(|(_, run)| self.filling.zero_part(self.into, run));
        }
    }
}

impl Block {
    /// The elements that are in both slices, which are of different axes.
    fn new(shape: Shape<'_>, one: Option<Slice>, other: Option<Slice>) -> Self {
        let dims = as_blocks(shape.dims);
        let count = |axes: Range<usize>| {
            dims[axes].iter().fold(1, |count: usize, &dim| count.wrapping_mul(dim as usize))
        };
        let stride = |axis: usize| count(axis + 1..dims.len()).wrapping_mul(shape.dtype.size());
        let is_proper = |slice: &Slice| slice.length != dims[slice.axis] as usize;
        let (outer, inner) = match (one.filter(is_proper), other.filter(is_proper)) {
            _ if dims.contains(&0) => return Self::whole(0),
            (None, None) => return Self::whole(shape.bytes()),
            (Some(only), None) | (None, Some(only)) => (None, only),
            (Some(one), Some(other)) if one.axis < other.axis => (Some(one), other),
            (Some(one), Some(other)) => (Some(other), one),
        };
        let run = inner.length * stride(inner.axis);
        let run_stride = dims[inner.axis] as usize * stride(inner.axis);
        let start = inner.start * stride(inner.axis);
        let Some(outer) = outer else {
            let runs = count(0..inner.axis);
            let length = runs * run;
            return Self { start, length, run, run_stride, runs_per_sheet: runs, sheet_stride: 0 };
        };
        let runs_per_sheet = outer.length * count(outer.axis + 1..inner.axis);
        Self {
            start: start + outer.start * stride(outer.axis),
            length: count(0..outer.axis) * runs_per_sheet * run,
            run,
            run_stride,
            runs_per_sheet,
            sheet_stride: dims[outer.axis] as usize * stride(outer.axis),
        }
    }

    fn whole(length: usize) -> Self {
        Self { start: 0, length, run: length, run_stride: 0, runs_per_sheet: 1, sheet_stride: 0 }
    }

    /// Whether it lies in one piece.
    pub fn is_contiguous(&self) -> bool {
        self.length == 0 || self.run == self.length
    }

    /// As much of a part as the block has.
    #[inline]
    pub fn clip(&self, part: Range<usize>) -> Range<usize> {
        part.start.min(self.length)..part.end.min(self.length)
    }

    /// Where that lies: each piece's offset in the part, and its place in the tensor.
    #[inline]
    fn runs(self, part: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let part = self.clip(part);
        let (mut at, mut sheet, mut row, mut within) = (part.start, 0, 0, part.start);
        if within >= self.run && !part.is_empty() {
            let rows = at / self.run;
            (sheet, row) = (rows / self.runs_per_sheet, rows % self.runs_per_sheet);
            within = at % self.run;
        }
        std::iter::from_fn(move || {
            if at == part.end {
                return None;
            }
            let start = self.start + sheet * self.sheet_stride + row * self.run_stride + within;
            let length = (self.run - within).min(part.end - at);
            let piece = (at - part.start, start..start + length);
            (at, row, within) = (at + length, row + 1, 0);
            if row == self.runs_per_sheet {
                (sheet, row) = (sheet + 1, 0);
            }
            Some(piece)
        })
    }
}

/// A tensor's block for each rank, or if it is not cut its one block. `kept` leaves out its padding.
fn blocks(shape: Shape<'_>, cut: Option<Cut<'_>>, kept: Option<Slice>) -> Vec<Block> {
    let Some((axis, counts)) = cut else { return vec![Block::new(shape, kept, None)] };
    let mut blocks = Vec::new();
    let mut start = 0;
    for &count in counts {
        let length = count as usize;
        blocks.push(Block::new(shape, Some(Slice { axis, start, length }), kept));
        start += length;
    }
    blocks
}

fn longest(call: &Mpi<'_>, operand: Shape<'_>) -> usize {
    let largest = |counts: &[i64]| counts.iter().copied().max().unwrap_or(0);
    let length = |(axis, &dim): (usize, &i64)| match axis as i64 {
        axis if call.op.splits() && axis == call.split_axis => largest(call.split_counts),
        axis if call.op.joins() && axis == call.concat_axis => largest(call.concat_counts),
        _ => dim,
    };
    let lengths = as_blocks(operand.dims).iter().enumerate().map(length);
    lengths.fold(operand.dtype.size(), |bytes, length| bytes.saturating_mul(length as usize))
}

#[cfg(test)]
mod tests {
    use hlolink_contract::DType;

    use super::*;

    #[test]
    fn any_part_of_a_box_is_found_where_a_search_finds_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let dims: Vec<i64> = (0..random.usize(2..5)).map(|_| random.i64(0..5)).collect();
            let mut axes: Vec<usize> = (0..dims.len()).collect();
            random.shuffle(&mut axes);
            let slices = [axes[0], axes[1]].map(|axis| {
                let start = random.usize(..=dims[axis] as usize);
                Slice { axis, start, length: random.usize(..=dims[axis] as usize - start) }
            });
            let shape = Shape { dtype: DType::UI8, dims: &dims };
            let is_inside = |&byte: &usize| {
                slices.iter().all(|slice| {
                    let stride = dims[slice.axis + 1..].iter().product::<i64>() as usize;
                    let index = byte / stride % dims[slice.axis] as usize;
                    (slice.start..slice.start + slice.length).contains(&index)
                })
            };
            let searched: Vec<usize> = (0..shape.bytes()).filter(is_inside).collect();

            let block = Block::new(shape, Some(slices[0]), Some(slices[1]));
            let start = random.usize(..searched.len() + 2);
            let part = start..start + random.usize(..20);
            let found: Vec<usize> = block.runs(part.clone()).flat_map(|(_, run)| run).collect();
            assert_eq!(block.length, searched.len());
            assert_eq!(found, searched[block.clip(part)], "{dims:?}");
        }
    }
}
