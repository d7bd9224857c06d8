//! One receive: which message it takes, and where that goes.

use hlolink_contract::{DType, Mpi};

use super::Arrival;
use super::envelope::{Envelope, Kind};
use crate::error::Result;
use crate::frame::Shape;
use crate::mpi::Span;

/// What a receive waits for, with its source in the mailbox's numbering.
pub struct Wanted<'a> {
    pub kind: Kind,
    pub from: Option<usize>,
    pub context: u64,
    pub tag: i64,
    pub shape: Shape<'a>,
    pub derivative: &'a str,
    pub data: &'a mut [u8],
    pub device: Option<Span<'a>>,
}

impl Wanted<'_> {
    pub fn greeting(from: usize, context: u64) -> Self {
        Self {
            kind: Kind::Greeting,
            from: Some(from),
            context,
            tag: Mpi::ANY_TAG,
            shape: Shape { dtype: DType::UI8, dims: &[0] },
            derivative: "",
            data: &mut [],
            device: None,
        }
    }

    #[inline]
    pub fn matches(&self, from: usize, envelope: &Envelope) -> bool {
        self.from.is_none_or(|wanted| wanted == from)
            && envelope.is(self.kind)
            && envelope.context == self.context
            && (self.tag == Mpi::ANY_TAG || self.tag == envelope.tag)
    }

    /// Fails if a message that matches is not what this receive expects.
    #[inline]
    pub fn check(&self, from: usize, envelope: &Envelope) -> Result<()> {
        match self.kind {
            Kind::Message => envelope.check(from, self.shape, self.derivative),
            Kind::Greeting | Kind::Farewell => Ok(()),
        }
    }

    #[inline]
    pub fn fill(&mut self, from: usize, envelope: &Envelope, data: &[u8]) -> Result<Arrival> {
        self.check(from, envelope)?;
        self.data.copy_from_slice(data);
        Ok(arrival(from, envelope, false))
    }
}

pub fn arrival(from: usize, envelope: &Envelope, is_on_device: bool) -> Arrival {
    Arrival { from, tag: envelope.tag, is_on_device, thread: envelope.thread() }
}
