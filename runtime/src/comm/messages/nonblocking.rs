//! Starts `isend`, `irecv` and `iallreduce` on a channel.

use hlolink_contract::{DType, Mpi};

use super::carriers::Carriers;
use super::channel::{Channel, NOBODY};
use super::envelope::{Envelope, Kind, Label, Mark};
use super::mailbox::Mailbox;
use super::matcher::Pattern;
use super::parcel::Letter;
use super::reducing::{self, Reducing, Step};
use super::requests::{Awaited, Handle, Request};
use crate::buffer::Shape;
use crate::error::Result;
use crate::hash::mix;
use crate::trace;

/// Sets the messages of reductions apart from the program's own.
pub(super) const REDUCTIONS: u64 = 2;

type Tensors<'t> = [(Shape<'t>, &'t [u8])];

impl Channel<'_> {
    /// Sends a message for each tensor. What cannot go at once is copied.
    pub fn start_sending(
        &mut self,
        call: &Mpi<'_>,
        site: &str,
        to: i32,
        tensors: &Tensors<'_>,
    ) -> Result<Handle> {
        self.mailbox.send_downloads()?;
        let mut request = self.request(call, site, Awaited::Nothing);
        if to != NOBODY {
            let shapes = tensors.iter().map(|&(shape, _)| shape);
            let (to, envelopes) = self.address(call, &mut request, to, shapes)?;
            let letter = |(envelope, &(_, data))| Letter { to, envelope, data, device: None };
            let letters: Vec<_> = envelopes.into_iter().zip(tensors).map(letter).collect();
            request.sends = self.mailbox.post(&letters, &request.site)?;
        }
        Ok(self.mailbox.requests.add(request))
    }

    /// Accounts for the messages of an `isend`. Gives their peer in the mailbox's numbering, and their envelopes.
    pub(super) fn address<'s>(
        &mut self,
        call: &Mpi<'_>,
        request: &mut Request,
        to: i32,
        shapes: impl Iterator<Item = Shape<'s>>,
    ) -> Result<(usize, Vec<Envelope>)> {
        let (to, tag) = (self.in_mailbox("destination", to)?, call.send_tag);
        request.cotangent = self.course_of_cotangent(call, true, to, tag);
        let envelope = |shape| {
            trace::sent(self.mailbox.settings, to, request.context, tag, shape);
            self.mailbox.balance += 1;
            Envelope::new(request.context, tag, shape, Mark::new(call.derivative), request.thread)
        };
        Ok((to, shapes.map(envelope).collect()))
    }

    /// `from` is a rank of the channel, [`NOBODY`], or `None` for any.
    pub fn start_receiving(
        &mut self,
        call: &Mpi<'_>,
        site: &str,
        from: Option<i32>,
    ) -> Result<Handle> {
        let mut cotangent = None;
        let awaited = if from == Some(NOBODY) {
            Awaited::Zeros(call.tensors)
        } else {
            let from = from.map(|from| self.in_mailbox("source", from)).transpose()?;
            let tag = Some(call.recv_tag).filter(|&tag| tag != Mpi::ANY_TAG);
            cotangent =
                from.and_then(|from| self.course_of_cotangent(call, false, from, call.recv_tag));
            let pattern = Pattern::new(Kind::Message, self.context(), from, tag);
            let Mailbox { carriers, inbox, .. } = &mut *self.mailbox;
            let ticket = inbox.post(pattern, call.tensors);
            if let Some(Carriers { waiter, streams }) = carriers {
                inbox.early.backlog.tell_senders(&waiter.comm, &mut streams.post)?;
            }
            Awaited::Messages(ticket, Mark::new(call.derivative))
        };
        let request = Request { cotangent, ..self.request(call, site, awaited) };
        Ok(self.mailbox.requests.add(request))
    }

    pub fn start_reducing(
        &mut self,
        call: &Mpi<'_>,
        site: &str,
        tensors: &Tensors<'_>,
    ) -> Result<Handle> {
        let ((rank, size), channel) = (self.place(), self.context());
        let context = mix(channel ^ REDUCTIONS, self.mailbox.requests.count_reduction(channel));
        let steps = reducing::steps(rank, size, |rank| self.member(rank));
        let reducing = Reducing::new(call, site, (context, self.mailbox.thread), tensors, steps)?;
        let bytes = Shape { dtype: DType::UI8, dims: &[reducing.data.len() as i64] };
        for &step in &reducing.steps {
            if let Step::Send(to) = step {
                trace::sent(self.mailbox.settings, to, context, reducing.envelope.tag, bytes);
                self.mailbox.balance += 1;
            }
        }
        let mut request = self.request(call, site, Awaited::Reduction(reducing.into()));
        let Mailbox { carriers, inbox, requests, .. } = &mut *self.mailbox;
        if let Some(carriers) = carriers {
            request.advance(&carriers.waiter.comm, &mut carriers.streams, inbox, |_| true)?;
        }
        Ok(requests.add(request))
    }

    pub(super) fn request(&self, call: &Mpi<'_>, site: &str, awaited: Awaited) -> Request {
        Request {
            op: call.op,
            site: Label::new(site),
            thread: self.mailbox.thread,
            context: self.context(),
            group: self.members.map(Vec::from),
            sends: Vec::new(),
            awaited,
            cotangent: None,
            is_on_device: false,
            held: None,
        }
    }
}
