//! A call's buffers, and safe access to their bytes.

use std::marker::PhantomData;
use std::ops::Range;
use std::{fmt, slice};

use hlolink_contract::{DType, TensorType};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::hash::mix;

/// One of XLA's buffers. Mirrors `hlolink_buffer`, so that kernels get these as they are.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Buffer<'a> {
    data: *mut u8,
    dims: *const i64,
    rank: i32,
    dtype: DType,
    life: PhantomData<&'a [i64]>,
}

/// The type of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape<'a> {
    pub dtype: DType,
    pub dims: &'a [i64],
}

type Operand<'a, 'b> = (Shape<'a>, &'b [u8]);
type Output<'a, 'b> = (Shape<'a>, &'b mut [u8]);

/// The tensors of one call. An operand and a result may be the same memory, so bytes are lent out
/// through `&mut self`.
pub struct Frame<'a> {
    pub operands: &'a [Buffer<'a>],
    pub results: &'a [Buffer<'a>],
}

impl<'a> Buffer<'a> {
    /// # Safety
    /// For `'a`, `data` must hold a tensor of this shape that only this call writes. If it is a
    /// result, the call must be free to write it, and no other result may overlap it.
    pub unsafe fn new(data: *mut u8, shape: Shape<'a>) -> Self {
        Self {
            data,
            dims: shape.dims.as_ptr(),
            rank: shape.dims.len() as i32,
            dtype: shape.dtype,
            life: PhantomData,
        }
    }

    pub fn shape(&self) -> Shape<'a> {
        Shape {
            dtype: self.dtype,
            // SAFETY: `new` took these from a slice that lives for `'a`.
            dims: unsafe { slice::from_raw_parts(self.dims, self.rank as usize) },
        }
    }

    pub fn address(&self) -> *mut u8 {
        self.data
    }

    #[inline(always)]
    fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr() + self.shape().bytes()
    }

    #[inline(always)]
    pub fn span(&self) -> *mut [u8] {
        let bytes = self.shape().bytes();
        // XLA may pass null for an empty tensor, which a slice must not hold.
        std::ptr::slice_from_raw_parts_mut(
            if bytes == 0 { std::ptr::dangling_mut() } else { self.data },
            bytes,
        )
    }
}

impl Shape<'_> {
    #[inline(always)]
    pub fn count(&self) -> usize {
        // The general loop is vectorised, and so is slow to start.
        match *self.dims {
            [] => 1,
            [length] => length as usize,
            [rows, columns] => (rows as usize).wrapping_mul(columns as usize),
            _ => self.dims.iter().fold(1, |count, &dim| count.wrapping_mul(dim as usize)),
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }

    /// A hash of earlier types, with this one added.
    pub fn hashed_into(hash: u64, shape: &Self) -> u64 {
        // With its rank, so that a dimension cannot pass for the next tensor's element type.
        let kind = (shape.dims.len() as u64) << 8 | shape.dtype as u64;
        shape.dims.iter().fold(mix(hash, kind), |hash, &dim| mix(hash, dim as u64))
    }
}

impl From<Shape<'_>> for TensorType {
    fn from(shape: Shape<'_>) -> Self {
        Self { dtype: shape.dtype, dims: shape.dims.into() }
    }
}

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TensorType::from(*self).fmt(f)
    }
}

impl<'a> Frame<'a> {
    pub fn new(operands: &'a [Buffer<'a>], results: &'a [Buffer<'a>]) -> Self {
        Self { operands, results }
    }

    /// An operand's type and bytes.
    #[inline(always)]
    pub fn operand(&self, index: usize) -> Result<Operand<'a, '_>> {
        let operand = at(self.operands, "operand", index)?;
        // SAFETY: only a view of a result could write these bytes, and `&self` keeps any from being live.
        Ok((operand.shape(), unsafe { &*operand.span() }))
    }

    /// An operand and a result at once, which must not share memory.
    #[inline(always)]
    pub fn apart(
        &mut self,
        operand: usize,
        result: usize,
    ) -> Result<(Operand<'a, '_>, Output<'a, '_>)> {
        let (from, to) =
            (at(self.operands, "operand", operand)?, at(self.results, "result", result)?);
        check_apart(&[from], &[to])?;
        // SAFETY: the spans do not overlap, and `&mut self` keeps any other view from being live.
        Ok(unsafe { ((from.shape(), &*from.span()), (to.shape(), &mut *to.span())) })
    }

    /// Its first operands and its first results at once, none of which may share memory with another side's.
    #[inline(always)]
    pub fn all_apart(
        &mut self,
        operands: usize,
        results: usize,
    ) -> Result<(impl Iterator<Item = Operand<'a, '_>>, impl Iterator<Item = Output<'a, '_>>)> {
        let from = self.operands.get(..operands).ok_or_else(|| lacking("operand", operands - 1))?;
        let to = self.results.get(..results).ok_or_else(|| lacking("result", results - 1))?;
        check_apart(from, to)?;
        // SAFETY: no result overlaps an operand or another result, and `&mut self` keeps any other view
        // from being live.
        unsafe {
            Ok((
                from.iter().map(|operand| (operand.shape(), &*operand.span())),
                to.iter().map(|result| (result.shape(), &mut *result.span())),
            ))
        }
    }

    /// A result's type and bytes.
    #[inline(always)]
    pub fn result(&mut self, index: usize) -> Result<Output<'a, '_>> {
        let result = at(self.results, "result", index)?;
        // SAFETY: the call may write a result, and `&mut self` keeps any other view from being live.
        Ok((result.shape(), unsafe { &mut *result.span() }))
    }

    /// A result that starts with an operand's value. That costs nothing where XLA has aliased them.
    #[inline(always)]
    pub fn in_place(&mut self, result: usize, operand: usize) -> Result<Output<'a, '_>> {
        let (to, from) = alike((self.results, result), (self.operands, operand))?;
        if to.data != from.data {
            // SAFETY: the spans are equally long, and `&mut self` keeps any view from being live.
            unsafe { to.span().cast::<u8>().copy_from(from.span().cast(), to.span().len()) }
        }
        self.result(result)
    }

    /// A result, and the bytes of the operand with its index and type. Those are empty if the result
    /// already holds them.
    #[inline(always)]
    pub fn result_and_source(&mut self, index: usize) -> Result<(Output<'a, '_>, &[u8])> {
        let (to, from) = alike((self.results, index), (self.operands, index))?;
        if to.data == from.data {
            return Ok((self.result(index)?, &[]));
        }
        let ((_, source), result) = self.apart(index, index)?;
        Ok((result, source))
    }
}

/// A result and an operand, which must have one type.
#[inline(always)]
pub fn alike<'a>(
    (results, result): (&[Buffer<'a>], usize),
    (operands, operand): (&[Buffer<'a>], usize),
) -> Result<(Buffer<'a>, Buffer<'a>)> {
    let (to, from) = (at(results, "result", result)?, at(operands, "operand", operand)?);
    // A few dimensions are compared sooner than `memcmp` is called.
    if to.dtype != from.dtype || !to.shape().dims.iter().eq(from.shape().dims) {
        return Err(unlike((result, to.shape()), (operand, from.shape())));
    }
    Ok((to, from))
}

/// An operand or a result, as `role` says.
#[inline(always)]
pub fn at<'a>(buffers: &[Buffer<'a>], role: &str, index: usize) -> Result<Buffer<'a>> {
    match buffers.get(index) {
        Some(&buffer) => Ok(buffer),
        None => Err(lacking(role, index)),
    }
}

/// Fails if a result shares memory with an operand. Results never overlap one another.
#[inline(always)]
fn check_apart(operands: &[Buffer<'_>], results: &[Buffer<'_>]) -> Result<()> {
    let is_aliased = match (operands, results) {
        ([operand], [result]) => overlap(&operand.addresses(), &result.addresses()),
        ([], _) | (_, []) => false,
        _ => any_overlap(operands, results),
    };
    if is_aliased {
        return Err(Error::Malformed("the call's result must not alias its operand".into()));
    }
    Ok(())
}

fn any_overlap(operands: &[Buffer<'_>], results: &[Buffer<'_>]) -> bool {
    let mut written: SmallVec<[Range<usize>; 16]> =
        results.iter().map(Buffer::addresses).filter(|result| !result.is_empty()).collect();
    written.sort_unstable_by_key(|result| result.start);
    operands.iter().map(Buffer::addresses).any(|read| {
        let next = written.partition_point(|result| result.end <= read.start);
        written.get(next).is_some_and(|result| overlap(&read, result))
    })
}

#[inline(always)]
fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cold]
fn unlike((result, to): (usize, Shape<'_>), (operand, from): (usize, Shape<'_>)) -> Error {
    Error::Malformed(format!("result {result} is {to}, but operand {operand} is {from}"))
}

#[cold]
fn lacking(role: &str, index: usize) -> Error {
    Error::Malformed(format!("the call lacks {role} {index}"))
}
