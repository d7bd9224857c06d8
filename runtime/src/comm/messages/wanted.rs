//! One receive: which message it takes, and where that goes.

use hlolink_contract::DType;

use super::envelope::{Kind, Mark};
use super::matcher::Pattern;
use crate::buffer::Shape;
use crate::device::{Memory, OpenToMpi, Stream};
use crate::pairing::Thread;

/// What a receive waits for, with its source in the mailbox's numbering.
pub struct Wanted<'a> {
    pub pattern: Pattern,
    pub shape: Shape<'a>,
    pub derivative: Mark,
    pub data: &'a mut [u8],
    pub device: Option<&'a ToDevice<'a>>,
    /// Which of its call's results it is.
    pub result: usize,
    /// Once a message has matched it.
    pub arrival: Option<Arrival>,
}

/// Where a message goes that comes in chunks, or that MPI can put on the device itself.
pub struct ToDevice<'a> {
    pub stream: &'a Stream,
    pub memory: Memory<'a>,
    /// If MPI can reach that memory.
    pub open: Option<OpenToMpi>,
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
            derivative: Mark::new(""),
            data: &mut [],
            device: None,
            result: 0,
            arrival: None,
        }
    }
}
