//! Bytes on a device, which the host cannot read.

#![forbid(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

use crate::buffer::Buffer;

/// It stays valid for all the work that is put on the call's stream during `'a`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Memory<'a> {
    pub(super) address: u64,
    pub bytes: usize,
    life: PhantomData<&'a ()>,
}

impl<'a> Memory<'a> {
    /// The buffer must be one of a call on a device.
    pub fn of(buffer: &Buffer<'a>) -> Self {
        Self::new(buffer.address().expose_provenance() as u64, buffer.shape().bytes())
    }

    pub(super) fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes, life: PhantomData }
    }

    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes);
        Self::new(self.address + range.start as u64, range.len())
    }

    /// One of `count` equal parts.
    pub fn block(self, index: usize, count: usize) -> Self {
        let length = self.bytes / count;
        self.part(index * length..(index + 1) * length)
    }

    pub fn pointer(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }
}
