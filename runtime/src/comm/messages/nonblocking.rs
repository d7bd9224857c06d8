//! `isend`, `irecv`, `iallreduce` and `wait` on a channel.

use hlolink_contract::{DType, Mpi};

use super::carriers::Carriers;
use super::channel::{Channel, NOBODY};
use super::envelope::{Envelope, Kind, Label, Mark};
use super::mailbox::Mailbox;
use super::matcher::{Early, Pattern};
use super::parcel::Letter;
use super::reducing::{self, Reducing, Step};
use super::requests::{Awaited, Handle, Request};
use super::sending::send_without_waiting;
use super::wanted::Arrival;
use crate::buffer::Shape;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::trace;

/// The handle that stands for no request.
const NULL: Handle = 0;
/// Sets the messages of reductions apart from the program's own.
const REDUCTIONS: u64 = 2;

type Tensors<'t> = [(Shape<'t>, &'t [u8])];
type Results<'s, 'd> = [(Shape<'s>, &'d mut [u8])];

impl Channel<'_> {
    /// Sends a message for each tensor. What cannot go at once is copied.
    pub fn start_sending(
        &mut self,
        call: &Mpi<'_>,
        site: &str,
        to: i32,
        tensors: &Tensors<'_>,
    ) -> Result<Handle> {
        let mut request = self.request(call, site, Awaited::Nothing);
        if to != NOBODY {
            let to = self.in_mailbox("destination", to)?;
            request.cotangent = self.course_of_cotangent(call, true, to, call.send_tag);
            let Mailbox { settings, carriers, inbox, rank, balance, .. } = &mut *self.mailbox;
            let (context, tag, derivative) =
                (request.context, call.send_tag, Mark::new(call.derivative));
            let mut letters = Vec::new();
            for &(shape, data) in tensors {
                trace::sent(settings, to, context, tag, shape);
                let envelope = Envelope::new(context, tag, shape, derivative, request.thread);
                letters.push(Letter { to, envelope, data, device: None });
            }
            *balance += letters.len() as i64;
            let label = request.site;
            if let Some(carriers) = carriers.as_mut().filter(|_| to != *rank) {
                let (comm, streams) = (&carriers.waiter.comm, &mut carriers.streams);
                request.sends = send_without_waiting(comm, streams, to, &letters, &label)?;
            } else {
                for Letter { envelope, data, .. } in letters {
                    inbox.keep(Early { from: to, envelope, label, data: data.into() });
                }
            }
        }
        Ok(self.mailbox.requests.add(request))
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

    /// Fills the results from a request. If it had a sender, this gives that as its own channel numbers it.
    pub fn wait(
        &mut self,
        handle: Handle,
        results: &mut Results<'_, '_>,
    ) -> Result<Option<Arrival>> {
        if handle == NULL {
            results.iter_mut().for_each(|(_, data)| data.fill(0));
            return Ok(None);
        }
        let mailbox = &mut *self.mailbox;
        let (place, carriers) = ((mailbox.rank, mailbox.size), mailbox.carriers.as_mut());
        let request = mailbox.requests.wait(handle, place, &mut mailbox.inbox, carriers)?;
        match &request.awaited {
            Awaited::Nothing => check_count(&request, 0, results).map(|()| None),
            Awaited::Zeros(count) => {
                results.iter_mut().for_each(|(_, data)| data.fill(0));
                check_count(&request, *count, results).map(|()| None)
            }
            Awaited::Messages(ticket, derivative) => {
                let messages = mailbox.inbox.posted.take(*ticket).unwrap_or_default();
                hand_out_messages(mailbox, &request, &messages, *derivative, results)
            }
            Awaited::Reduction(reducing) => {
                hand_out_reduction(mailbox, &request, reducing, results).map(|()| None)
            }
        }
    }

    fn request(&self, call: &Mpi<'_>, site: &str, awaited: Awaited) -> Request {
        Request {
            op: call.op,
            site: Label::new(site),
            thread: self.mailbox.thread,
            context: self.context(),
            group: self.members.map(Vec::from),
            sends: Vec::new(),
            awaited,
            cotangent: None,
        }
    }
}

fn hand_out_messages(
    mailbox: &mut Mailbox,
    request: &Request,
    messages: &[Early],
    derivative: Mark,
    results: &mut Results<'_, '_>,
) -> Result<Option<Arrival>> {
    check_count(request, messages.len(), results)?;
    let mut arrival = None;
    for (Early { from, envelope, label, data }, (shape, result)) in messages.iter().zip(results) {
        let (from, tag, thread) = (*from, envelope.tag, envelope.thread());
        if !envelope.suits(*shape, derivative) {
            return Err(envelope.refusal(mailbox.inbox.names.of(from), label, *shape, derivative));
        }
        result.copy_from_slice(data);
        mailbox.balance -= 1;
        trace::received(mailbox.settings, from, request.context, tag, *shape);
        let sequence = mix(mix(request.context, from as u64), tag as u64);
        mailbox.crossings.meet(sequence, request.thread, thread)?;
        let members = request.group.as_deref().unwrap_or_default();
        let from = members.iter().position(|&member| member as usize == from).unwrap_or(from);
        arrival = Some(Arrival { from, tag, is_on_device: false, thread });
    }
    Ok(arrival)
}

fn hand_out_reduction(
    mailbox: &mut Mailbox,
    request: &Request,
    reducing: &Reducing,
    results: &mut Results<'_, '_>,
) -> Result<()> {
    check_count(request, reducing.types.len(), results)?;
    let mut rest = &reducing.data[..];
    for (reduced, (shape, result)) in reducing.types.iter().zip(results) {
        if (reduced.dtype, &reduced.dims[..]) != (shape.dtype, shape.dims) {
            let site = request.site.text();
            return Err(Error::Mismatch(format!(
                "it expects {shape}, but mpi.iallreduce at {site} reduces {reduced}"
            )));
        }
        result.copy_from_slice(rest.split_off(..result.len()).unwrap_or_default());
    }
    let Envelope { context, tag, bytes, .. } = reducing.envelope;
    let bytes = Shape { dtype: DType::UI8, dims: &[bytes as i64] };
    for &(from, thread) in &reducing.senders {
        mailbox.balance -= 1;
        trace::received(mailbox.settings, from, context, tag, bytes);
        let sequence = mix(request.context ^ REDUCTIONS, from as u64);
        mailbox.crossings.meet(sequence, request.thread, thread)?;
    }
    Ok(())
}

fn check_count(request: &Request, count: usize, results: &Results<'_, '_>) -> Result<()> {
    if results.len() == count {
        return Ok(());
    }
    Err(Error::Mismatch(format!(
        "it expects {} tensors, but {} at {} gives {count}",
        results.len(),
        request.op.source_name(),
        request.site.text()
    )))
}
