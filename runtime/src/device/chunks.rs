//! Copies long data to and from the host a chunk at a time, so that one chunk can travel while the next is copied.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::memory::Memory;
use super::pinned::Lease;
use super::stream::Stream;
use crate::error::Result;

/// The most bytes in a chunk.
pub const CHUNK: usize = 2 << 20;

/// Memory on its way to the host. Each chunk has a slot of its own, so its copy needs no further attention.
pub struct Chunks(Vec<(Lease, usize)>);

impl Chunks {
    pub fn download(stream: &Stream, memory: Memory<'_>) -> Result<Self> {
        let mut chunks = Vec::new();
        for part in parts(memory) {
            let mut lease = Lease::ready(stream, part.len())?;
            lease.slot().download(stream, [(0, memory.part(part.clone()))])?;
            chunks.push((lease, part.len()));
        }
        Ok(Self(chunks))
    }

    /// Gives each chunk as soon as it has reached the host.
    pub fn iter(&self) -> impl Iterator<Item = Result<&[u8]>> {
        self.0.iter().map(|(lease, length)| lease.read(*length))
    }
}

/// Has `fill` write one part of the memory's value after another, and starts to copy each. This never waits for
/// the device.
pub fn upload_in_chunks(
    stream: &Stream,
    memory: Memory<'_>,
    mut fill: impl FnMut(Range<usize>, &mut [u8]) -> Result<()>,
) -> Result<()> {
    for part in parts(memory) {
        let mut lease = Lease::ready(stream, part.len())?;
        fill(part.clone(), lease.slot().bytes(part.len())?)?;
        lease.slot().upload(stream, [(0, memory.part(part))])?;
    }
    Ok(())
}

fn parts(memory: Memory<'_>) -> impl Iterator<Item = Range<usize>> {
    (0..memory.bytes).step_by(CHUNK).map(move |start| start..memory.bytes.min(start + CHUNK))
}
