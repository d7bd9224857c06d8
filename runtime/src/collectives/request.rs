//! What one rank asks of a collective, in the forms that ranks compare.

use std::fmt;

use hlolink_contract::{Action, Call};

use crate::error::Error;
use crate::frame::Shape;
use crate::intern::mix;

pub struct Request<'a> {
    pub call: &'a Call<'a>,
    pub shape: Shape<'a>,
}

impl Request<'_> {
    /// A hash of all that the ranks must agree on.
    #[inline]
    pub fn signature(&self) -> u64 {
        let reduction = match self.call.action {
            Action::Allreduce(reduction) => reduction as u64,
            _ => 0,
        };
        let kind = (self.call.action.op() as u64) << 16 | reduction << 8 | self.shape.dtype as u64;
        mix(mix(0, kind), self.shape.count() as u64)
    }

    /// The error for a peer that asked for something else.
    pub fn disagreement(&self, rank: usize, peer: usize, theirs: &str) -> Error {
        Error::Mismatch(format!(
            "the ranks disagree: rank {rank} calls {self}, but rank {peer} calls {theirs}"
        ))
    }
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.call.action.op().source_name())?;
        if let Action::Allreduce(reduction) = self.call.action {
            write!(f, " {reduction}")?;
        }
        write!(f, " on {} at {}", self.shape, self.call.site)
    }
}
