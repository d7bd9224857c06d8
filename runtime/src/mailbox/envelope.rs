//! What precedes every message, so that the receiver can match it and check it.

use bytemuck::{Pod, Zeroable};
use hlolink_contract::DType;

use crate::collectives::text;
use crate::frame::Shape;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    /// Tells the communicators that share a mailbox apart.
    pub context: u64,
    pub tag: i64,
    pub bytes: u64,
    dtype: i64,
    /// The end of the sender's source position.
    site: [u8; 64],
}

impl Envelope {
    pub fn new(context: u64, tag: i64, shape: Shape<'_>, site: &str) -> Self {
        let mut envelope = Self {
            context,
            tag,
            bytes: shape.bytes() as u64,
            dtype: shape.dtype as i64,
            site: [0; _],
        };
        let kept = &site.as_bytes()[site.len().saturating_sub(envelope.site.len())..];
        envelope.site[..kept.len()].copy_from_slice(kept);
        envelope
    }

    pub fn fits(&self, shape: Shape<'_>) -> bool {
        (self.dtype, self.bytes) == (shape.dtype as i64, shape.bytes() as u64)
    }

    /// `3 elements of f32 at halo.mlir:9:3`.
    pub fn describe(&self) -> String {
        let dtype = DType::from_repr(self.dtype as i32).unwrap_or(DType::UI8);
        format!(
            "{} elements of {dtype} at {}",
            self.bytes / dtype.size() as u64,
            text::read(&self.site)
        )
    }
}
