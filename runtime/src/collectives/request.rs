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
    /// The bytes in which a rank tells the others what it asked for.
    pub const DESCRIPTION: usize = 512;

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

    /// Writes as much of the request's text as fits, and zeros after it.
    pub fn describe(&self, into: &mut [u8]) {
        let text = self.to_string().into_bytes().into_iter().chain(std::iter::repeat(0));
        into.iter_mut().zip(text).for_each(|(into, byte)| *into = byte);
    }

    /// The error for a peer that described another request.
    pub fn disagreement(&self, rank: usize, peer: usize, described: &[u8]) -> Error {
        let theirs = String::from_utf8_lossy(described);
        let theirs = theirs.trim_end_matches('\0');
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
