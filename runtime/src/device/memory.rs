//! Bytes on a device, which the host cannot read.

#![forbid(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

use crate::buffer::Buffer;
use crate::memory::LINE;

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

    /// So many bytes from an offset on.
    pub fn at(self, offset: usize, bytes: usize) -> Self {
        self.part(offset..offset + bytes)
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

/// What a tensor of so many bytes takes in a buffer that holds several.
pub fn room(bytes: usize) -> usize {
    bytes.next_multiple_of(LINE)
}

/// Each tensor's offset in such a buffer, and its own memory.
pub fn one_after_another<'a>(tensors: &[Buffer<'a>]) -> impl Iterator<Item = (usize, Memory<'a>)> {
    tensors.iter().map(Memory::of).scan(0, |end, memory| {
        let offset = std::mem::replace(end, *end + room(memory.bytes));
        Some((offset, memory))
    })
}
