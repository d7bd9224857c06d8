//! A tensor seen as one block for each rank, cut along any axis.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::memory::{Filling, LINE, Writes, zero_past_cache};
use crate::reduce::Combine;

/// The buffers of an op that splits or joins, whether or not its blocks are equal. Each method takes a part of a
/// block, and leaves out whatever of that is past the block's end.
pub trait BlockWork {
    /// The most bytes that go from any rank to another.
    fn block_bytes(&self) -> usize;
    /// Copies from one of the operand's blocks.
    fn read(&self, block: usize, start: usize, to: &mut [u8], writes: Writes);
    /// Copies into one of the result's.
    fn write(&mut self, block: usize, start: usize, from: &[u8]);
    /// Reduces into a result that is one block.
    fn fold(&mut self, start: usize, from: &[u8], combine: Combine);
    /// Copies the block that stays on this rank.
    fn keep(&mut self, rank: usize, part: Range<usize>);
    /// Once it has had every part, the whole result is zeros.
    fn zero(&mut self, part: Range<usize>);
}

/// The buffers of a collective. Each block of either has one length.
pub struct Work<'a> {
    /// Empty for an op that works in place, unless its operand must be kept.
    pub from: Blocks<&'a [u8]>,
    pub into: Blocks<&'a mut [u8]>,
}

/// A block's bytes are its elements in row-major order. They lie in runs, between other blocks' runs.
pub struct Blocks<Bytes> {
    pub data: Bytes,
    pub count: usize,
    /// The bytes of one block, and of each of its runs.
    pub length: usize,
    run: usize,
    /// How it is written, if it is a result.
    pub filling: Filling,
}

impl<'a> Work<'a> {
    #[inline]
    pub fn in_place(data: &'a mut [u8]) -> Self {
        Self { from: Blocks::whole(&[]), into: Blocks::whole(data) }
    }

    /// For an op that can work in place, and does so if `from` is empty.
    #[inline]
    pub fn maybe_in_place(from: &'a [u8], into: &'a mut [u8]) -> Self {
        Self { from: Blocks::whole(from), into: Blocks::whole(into) }
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> Work<'_> {
        let Blocks { count, length, run, filling, .. } = self.into;
        Work {
            from: Blocks { ..self.from },
            into: Blocks { data: self.into.data, count, length, run, filling },
        }
    }

    /// For a transport that works only in place. The operand is copied to the result.
    #[inline]
    pub fn bring_in_place(&mut self) {
        if !self.is_in_place() {
            self.into.data.copy_from_slice(self.from.data);
        }
        self.forget_operand();
    }

    /// Has it count as in place with no copy, on a rank whose operand is not read.
    #[inline]
    pub fn forget_operand(&mut self) {
        self.from = Blocks::whole(&[]);
    }

    /// Whether there is no operand apart from the result.
    #[inline]
    pub fn is_in_place(&self) -> bool {
        self.from.data.is_empty()
    }

    /// The operand, wherever it lies, until the result is written.
    #[inline]
    pub fn operand(&self) -> &[u8] {
        if self.is_in_place() { self.into.data } else { self.from.data }
    }

    /// Whether each block lies in one piece.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.from.is_contiguous() && self.into.is_contiguous()
    }
}

impl BlockWork for Work<'_> {
    #[inline]
    fn block_bytes(&self) -> usize {
        self.into.length
    }

    #[inline]
    fn read(&self, block: usize, start: usize, to: &mut [u8], writes: Writes) {
        self.from.read(block, start, to, writes);
    }

    #[inline]
    fn write(&mut self, block: usize, start: usize, from: &[u8]) {
        self.into.write(block, start, from);
    }

    #[inline]
    fn fold(&mut self, start: usize, from: &[u8], combine: Combine) {
        combine(&mut self.into.data[start..][..from.len()], from);
    }

    #[inline]
    fn keep(&mut self, rank: usize, part: Range<usize>) {
        if !self.is_in_place() {
            self.into.keep(&self.from, rank, part);
        }
    }

    #[inline]
    fn zero(&mut self, part: Range<usize>) {
        let bytes = part.start * self.into.count..part.end * self.into.count;
        match (self.is_in_place(), self.into.filling) {
            (false, filling) => filling.zero_part(self.into.data, bytes),
            // These were the operand, so they are in the cache, and bypassing it seldom gains.
            (true, Filling::Usual) => self.into.data[bytes].fill(0),
            (true, Filling::Opposite) => zero_past_cache(&mut self.into.data[bytes]),
        }
    }
}

impl<Bytes: AsRef<[u8]>> Blocks<Bytes> {
    /// One block.
    #[inline]
    pub fn whole(data: Bytes) -> Self {
        let length = data.as_ref().len();
        Self { data, count: 1, length, run: length, filling: Filling::Usual }
    }

    /// So many blocks along an axis, which their number divides. Axis 0 needs no `dims`.
    #[inline(always)]
    pub fn cut(data: Bytes, dims: &[i64], axis: usize, count: usize) -> Self {
        let length = data.as_ref().len() / count;
        let filling = Filling::Usual;
        if axis == 0 {
            return Self { data, count, length, run: length, filling };
        }
        let runs = dims[..axis].iter().fold(1, |runs: usize, &dim| runs.wrapping_mul(dim as usize));
        Self { data, count, length, run: length.checked_div(runs).unwrap_or(0), filling }
    }

    /// Whether the blocks follow one another, as MPI takes them.
    pub fn is_contiguous(&self) -> bool {
        self.run == self.length
    }

    /// Copies a block's bytes from `start` on, as many as `to` holds.
    #[inline(always)]
    pub fn read(&self, block: usize, start: usize, to: &mut [u8], writes: Writes) {
        if self.is_contiguous() {
            return writes.copy(to, &self.data.as_ref()[block * self.length + start..][..to.len()]);
        }
        self.visit(block, start..start + to.len(), |offset, bytes| {
            writes.copy(&mut to[offset..][..bytes.len()], bytes)
        });
    }

    /// Shows each piece of part of a block, with its offset in that part.
    #[inline]
    pub fn visit(&self, block: usize, part: Range<usize>, mut show: impl FnMut(usize, &[u8])) {
        self.runs(block, part).for_each(|(offset, run)| show(offset, &self.data.as_ref()[run]));
    }

    /// Where part of a block lies: each piece's offset in that part, and its place in the data.
    #[inline]
    fn runs(
        &self,
        block: usize,
        part: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> + use<Bytes> {
        let (run, count, mut at) = (self.run, self.count, part.start);
        let (mut row, mut within) =
            if at < run { (0, at) } else { (at / run.max(1), at % run.max(1)) };
        std::iter::from_fn(move || {
            let (start, length) =
                ((row * count + block) * run + within, (run - within).min(part.end - at));
            let piece = (length > 0).then_some((at - part.start, start..start + length));
            (at, row, within) = (at + length, row + 1, 0);
            piece
        })
    }
}

impl Blocks<&mut [u8]> {
    /// Copies bytes into a block, from `start` on.
    #[inline(always)]
    pub fn write(&mut self, block: usize, start: usize, from: &[u8]) {
        if self.is_contiguous() {
            return self.filling.copy_part(self.data, block * self.length + start, from);
        }
        for (offset, run) in self.runs(block, start..start + from.len()) {
            self.filling.copy_part(self.data, run.start, &from[offset..][..run.len()]);
        }
    }

    /// The same, with another way to put bytes over others.
    #[inline]
    pub fn fold(
        &mut self,
        block: usize,
        start: usize,
        from: &[u8],
        fold: impl Fn(&mut [u8], &[u8]),
    ) {
        for (offset, run) in self.runs(block, start..start + from.len()) {
            fold(&mut self.data[run.clone()], &from[offset..][..run.len()]);
        }
    }

    /// Copies part of a rank's own block, which stays on that rank.
    #[inline]
    pub fn keep(&mut self, from: &Blocks<&[u8]>, rank: usize, part: Range<usize>) {
        // A side that is not cut has only block 0.
        let (source, target) = (rank.min(from.count - 1), rank.min(self.count - 1));
        if from.is_contiguous() {
            return self.write(target, part.start, &from.data[source * from.length..][part]);
        }
        for (offset, run) in from.runs(source, part.clone()) {
            self.write(target, part.start + offset, &from.data[run]);
        }
    }
}

/// A length in parts of at most `most`. Nothing is one empty part, so that ranks still meet.
#[inline]
pub fn parts(length: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    // `step_by` would divide, which a short call would notice.
    let next = move |last: &Range<usize>| {
        if last.end < length { Some(last.end..length.min(last.end + most)) } else { None }
    };
    std::iter::successors(Some(0..length.min(most)), next)
}

/// As many parts, but of about one length, in whole cache lines. Two ranks trade their slots in each round, and
/// after a short last round the next long one would find all its lines in the other core's cache.
#[inline]
pub fn even_parts(length: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    if length <= most {
        return parts(length, most);
    }
    parts(length, length.div_ceil(length.div_ceil(most)).next_multiple_of(LINE).min(most))
}
