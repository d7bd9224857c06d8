//! Memory that MPI can reach, and that the host need not be able to read.

use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub(super) data: *mut u8,
    pub(super) bytes: usize,
    life: PhantomData<&'a [u8]>,
}

impl Span<'_> {
    /// # Safety
    /// MPI must be able to reach these bytes, and nothing else may write them while the span lives.
    pub unsafe fn new(data: *mut u8, bytes: usize) -> Self {
        Self { data, bytes, life: PhantomData }
    }

    /// The address and the length of each piece that MPI can count.
    pub(super) fn pieces(self) -> impl Iterator<Item = (*mut u8, std::ffi::c_int)> {
        let piece = move |start| {
            (self.data.wrapping_add(start), (self.bytes - start).min(super::MOST_BYTES) as _)
        };
        (0..self.bytes).step_by(super::MOST_BYTES).map(piece)
    }
}

/// Only for sending.
impl<'a> From<&'a [u8]> for Span<'a> {
    fn from(data: &'a [u8]) -> Self {
        Self { data: data.as_ptr().cast_mut(), bytes: data.len(), life: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for Span<'a> {
    fn from(data: &'a mut [u8]) -> Self {
        Self { data: data.as_mut_ptr(), bytes: data.len(), life: PhantomData }
    }
}
