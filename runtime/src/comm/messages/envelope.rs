//! What precedes every message, so that the receiver can match it and check it.

use bytemuck::{Pod, Zeroable};
use hlolink_contract::{DType, Mpi};

use crate::buffer::Shape;
use crate::error::{Error, Result};
use crate::pairing::{ONE_SIDED_DERIVATIVE, RankName, Thread, derivative_role};
use crate::text;

pub const ENVELOPE: usize = size_of::<Envelope>();
/// With its envelope, this still goes out at once under both families.
pub const MOST_INLINE: usize = 3 << 10;

// MPI's tags, for an envelope, for the data after it, and for asking a peer to say when it leaves.
pub const ENVELOPE_TAG: i32 = 0;
pub const PAYLOAD_TAG: i32 = 1;
pub const QUESTION_TAG: i32 = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    /// Tells the communicators that share a mailbox apart.
    pub context: u64,
    pub tag: i64,
    pub bytes: u64,
    dtype: i16,
    pub kind: u16,
    thread: u32,
    /// The end of the call's mark of differentiation.
    derivative: [u8; 8],
    /// The end of the sender's source position, or a farewell's reason.
    text: [u8; 64],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The program's own.
    Message,
    /// Its sender is setting up the group that the context stands for.
    Greeting,
    /// Its sender has left the communicator, so nothing follows it.
    Farewell,
}

impl Envelope {
    #[inline]
    pub fn new(context: u64, call: &Mpi<'_>, shape: Shape<'_>, site: &str, thread: Thread) -> Self {
        Self {
            context,
            tag: call.send_tag,
            bytes: shape.bytes() as u64,
            dtype: shape.dtype as i16,
            kind: Kind::Message as u16,
            thread: thread.0,
            derivative: end_of(call.derivative),
            text: end_of(site),
        }
    }

    pub fn greeting(context: u64) -> Self {
        Self { context, kind: Kind::Greeting as u16, ..Self::zeroed() }
    }

    pub fn farewell(reason: &str) -> Self {
        Self { kind: Kind::Farewell as u16, text: end_of(reason), ..Self::zeroed() }
    }

    /// The envelope that some bytes begin with.
    #[inline]
    pub fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&bytes[..size_of::<Self>()])
    }

    pub fn to_vec(self) -> Vec<u8> {
        bytemuck::bytes_of(&self).into()
    }

    #[inline]
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind as u16
    }

    pub fn thread(&self) -> Thread {
        Thread(self.thread)
    }

    pub fn text(&self) -> String {
        text::read(&self.text)
    }

    /// Fails unless a receive of this type, and with this mark of differentiation, may take the message.
    #[inline]
    pub fn check(&self, from: RankName<'_>, shape: Shape<'_>, derivative: &str) -> Result<()> {
        if self.derivative != end_of(derivative) {
            let wanted = derivative_role(derivative);
            let sent = derivative_role(&text::read(&self.derivative));
            return Err(Error::Mismatch(format!(
                "it expects {wanted}, but {from} sent {sent} at {}; {ONE_SIDED_DERIVATIVE}",
                self.text()
            )));
        }
        if (self.dtype, self.bytes) != (shape.dtype as i16, shape.bytes() as u64) {
            let sent = self.describe();
            return Err(Error::Mismatch(format!("it expects {shape}, but {from} sent {sent}")));
        }
        Ok(())
    }

    /// `3 elements of f32 at halo.mlir:9:3`.
    pub fn describe(&self) -> String {
        let dtype = DType::from_repr(self.dtype.into()).unwrap_or(DType::UI8);
        format!("{} elements of {dtype} at {}", self.bytes / dtype.size() as u64, self.text())
    }
}

/// As much of a text's end as fits, and zeros after it.
#[inline]
fn end_of<const LENGTH: usize>(text: &str) -> [u8; LENGTH] {
    let kept = &text.as_bytes()[text.len().saturating_sub(LENGTH)..];
    let mut field = [0; LENGTH];
    field[..kept.len()].copy_from_slice(kept);
    field
}
