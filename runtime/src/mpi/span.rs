//! Memory that MPI can reach, and that the host need not be able to read.

use std::ffi::c_int;
use std::marker::PhantomData;

/// MPI counts in `int`, and some versions overflow on the bytes, so longer data goes in pieces.
pub const MOST_BYTES: usize = 1 << 30;

/// Bytes that MPI may read.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub(super) data: *const u8,
    pub(super) bytes: usize,
    life: PhantomData<&'a [u8]>,
}

/// Bytes that MPI may write.
pub struct SpanMut<'a> {
    pub(super) data: *mut u8,
    pub(super) bytes: usize,
    life: PhantomData<&'a mut [u8]>,
}

impl Span<'_> {
    /// # Safety
    /// MPI must be able to reach these bytes, and nothing may write them while the span lives.
    pub unsafe fn new(data: *const u8, bytes: usize) -> Self {
        Self { data, bytes, life: PhantomData }
    }

    /// The address and the length of each piece that MPI can count.
    pub(super) fn pieces(self) -> impl Iterator<Item = (*const u8, c_int)> {
        pieces(self.bytes).map(move |(start, bytes)| (self.data.wrapping_add(start), bytes))
    }
}

impl SpanMut<'_> {
    /// # Safety
    /// MPI must be able to reach these bytes, and nothing else may use them while the span lives.
    pub unsafe fn new(data: *mut u8, bytes: usize) -> Self {
        Self { data, bytes, life: PhantomData }
    }

    /// The address and the length of each piece that MPI can count.
    pub(super) fn pieces(self) -> impl Iterator<Item = (*mut u8, c_int)> {
        pieces(self.bytes).map(move |(start, bytes)| (self.data.wrapping_add(start), bytes))
    }
}

impl<'a> From<&'a [u8]> for Span<'a> {
    fn from(data: &'a [u8]) -> Self {
        Self { data: data.as_ptr(), bytes: data.len(), life: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for SpanMut<'a> {
    fn from(data: &'a mut [u8]) -> Self {
        Self { data: data.as_mut_ptr(), bytes: data.len(), life: PhantomData }
    }
}

/// Where each piece starts, and its length.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, c_int)> {
    let piece = move |start| (start, MOST_BYTES.min(bytes - start) as c_int);
    (0..bytes).step_by(MOST_BYTES).map(piece)
}

#[cfg(test)]
mod tests {
    use static_assertions::{assert_impl_all, assert_not_impl_any};

    use super::*;

    /// These are checked when the tests are compiled.
    #[test]
    fn shared_bytes_cannot_be_received_into() {
        assert_impl_all!(SpanMut<'static>: From<&'static mut [u8]>);
        assert_not_impl_any!(SpanMut<'static>: From<&'static [u8]>, From<Span<'static>>, Clone);
    }
}
