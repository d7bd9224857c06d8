//! One receive: which message it takes, and how it waits for that.

use std::collections::VecDeque;

use hlolink_contract::Mpi;

use super::envelope::Envelope;
use super::{Arrival, ENVELOPE, ENVELOPE_TAG, MOST_INLINE, PAYLOAD_TAG};
use crate::error::{Error, Result};
use crate::frame::Shape;
use crate::mpi::{Comm, Span};

/// What a receive waits for, with its source in the mailbox's numbering.
pub struct Wanted<'a> {
    pub from: Option<usize>,
    pub context: u64,
    pub tag: i64,
    pub shape: Shape<'a>,
    pub data: &'a mut [u8],
    pub device: Option<Span<'a>>,
}

impl Wanted<'_> {
    pub fn matches(&self, from: usize, envelope: &Envelope) -> bool {
        self.from.is_none_or(|wanted| wanted == from)
            && envelope.context == self.context
            && (self.tag == Mpi::ANY_TAG || self.tag == envelope.tag)
    }

    pub fn fill(&mut self, from: usize, envelope: &Envelope, data: &[u8]) -> Result<Arrival> {
        if !envelope.fits(self.shape) {
            let (shape, sent) = (self.shape, envelope.describe());
            return Err(Error::Mismatch(format!(
                "it expects {shape}, but rank {from} sent {sent}"
            )));
        }
        self.data.copy_from_slice(data);
        Ok(Arrival { from, tag: envelope.tag, is_on_device: false })
    }

    /// Takes messages from MPI until the wanted one comes, and keeps the others for later.
    pub fn await_from(
        mut self,
        comm: Comm,
        buffer: &mut [u8],
        early: &mut VecDeque<(usize, Envelope, Vec<u8>)>,
    ) -> Result<Arrival> {
        loop {
            let from = comm.receive(self.from, ENVELOPE_TAG, (&mut *buffer).into())?;
            let envelope: Envelope = bytemuck::pod_read_unaligned(&buffer[..ENVELOPE]);
            let (bytes, is_wanted) = (envelope.bytes as usize, self.matches(from, &envelope));
            let data = match (bytes <= MOST_INLINE).then(|| &buffer[ENVELOPE..][..bytes]) {
                Some(inline) if is_wanted => return self.fill(from, &envelope, inline),
                Some(inline) => inline.into(),
                None if is_wanted && envelope.fits(self.shape) => {
                    comm.receive(Some(from), PAYLOAD_TAG, self.device.unwrap_or(self.data.into()))?;
                    return Ok(Arrival {
                        from,
                        tag: envelope.tag,
                        is_on_device: self.device.is_some(),
                    });
                }
                None => {
                    let mut data = vec![0; bytes];
                    comm.receive(Some(from), PAYLOAD_TAG, (&mut data[..]).into()).map(|_| data)?
                }
            };
            if is_wanted {
                return self.fill(from, &envelope, &data);
            }
            early.push_back((from, envelope, data));
        }
    }
}
