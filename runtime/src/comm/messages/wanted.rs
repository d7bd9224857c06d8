//! One receive: which message it takes, and where that goes.

use hlolink_contract::DType;

use super::envelope::{Envelope, Kind};
use super::matcher::Pattern;
use crate::buffer::Shape;
use crate::error::Result;
use crate::mpi::SpanMut;
use crate::pairing::{RankName, Thread};

/// What a receive waits for, with its source in the mailbox's numbering.
pub struct Wanted<'a> {
    pub pattern: Pattern,
    pub shape: Shape<'a>,
    pub derivative: &'a str,
    pub data: &'a mut [u8],
    pub device: Option<SpanMut<'a>>,
}

/// How a message was received.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// A rank of the mailbox, or of the channel once that gives it out.
    pub from: usize,
    pub tag: i64,
    pub is_on_device: bool,
    /// The sender's.
    pub thread: Thread,
}

impl Wanted<'_> {
    pub fn greeting(from: usize, context: u64) -> Self {
        Self {
            pattern: Pattern::new(Kind::Greeting, context, Some(from), None),
            shape: Shape { dtype: DType::UI8, dims: &[0] },
            derivative: "",
            data: &mut [],
            device: None,
        }
    }

    /// Fails if a message that matches is not what this receive expects.
    #[inline]
    pub fn check(&self, from: RankName<'_>, envelope: &Envelope) -> Result<()> {
        if envelope.is(Kind::Message) {
            envelope.check(from, self.shape, self.derivative)
        } else {
            Ok(())
        }
    }

    #[inline]
    pub fn fill(
        &mut self,
        from: RankName<'_>,
        envelope: &Envelope,
        data: &[u8],
    ) -> Result<Arrival> {
        self.check(from, envelope)?;
        self.data.copy_from_slice(data);
        Ok(Arrival::new(from.rank, envelope, false))
    }
}

impl Arrival {
    pub(super) fn new(from: usize, envelope: &Envelope, is_on_device: bool) -> Self {
        Self { from, tag: envelope.tag, is_on_device, thread: envelope.thread() }
    }
}
