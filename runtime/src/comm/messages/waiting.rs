//! `wait` on a channel: finishes a request, and checks that it gives what the call expects.

use std::collections::BTreeMap;

use hlolink_contract::{DType, TensorType};

use super::channel::Channel;
use super::envelope::{Envelope, Mark};
use super::mailbox::Mailbox;
use super::matcher::Early;
use super::nonblocking::REDUCTIONS;
use super::reducing::Reducing;
use super::requests::{Awaited, Handle, Request};
use super::wanted::Arrival;
use crate::buffer::Shape;
use crate::device::Held;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::trace;

/// The handle that stands for no request.
const NULL: Handle = 0;

/// What a request has given.
#[derive(Default)]
pub(super) struct Finished {
    /// Its sender, if it had one, as the request's own channel numbers it.
    pub arrival: Option<Arrival>,
    /// The tensors' bytes. One buffer may hold several. With none, the tensors are zeros or are `held`.
    buffers: Vec<Vec<u8>>,
    pub held: Option<Held>,
    /// The tensors that went to the device in chunks, by their indices. The two fields above leave them out.
    pub held_alone: BTreeMap<usize, Held>,
}

impl Channel<'_> {
    /// Fills the results from a request, and gives [`Finished::arrival`].
    pub fn wait(
        &mut self,
        handle: Handle,
        results: &mut [(Shape<'_>, &mut [u8])],
    ) -> Result<Option<Arrival>> {
        let shapes: Vec<_> = results.iter().map(|&(shape, _)| shape).collect();
        let finished = self.finish(handle, &shapes)?;
        let elsewhere = || Err(Error::Mismatch("its request was started on a GPU".into()));
        match finished.tensors(&shapes) {
            _ if !finished.held_alone.is_empty() => return elsewhere(),
            Some(tensors) => {
                results
                    .iter_mut()
                    .zip(tensors)
                    .for_each(|((_, to), from)| to.copy_from_slice(from));
            }
            None if finished.held.is_some() => return elsewhere(),
            None => results.iter_mut().for_each(|(_, to)| to.fill(0)),
        }
        Ok(finished.arrival)
    }

    pub(super) fn finish(&mut self, handle: Handle, shapes: &[Shape<'_>]) -> Result<Finished> {
        let mut finished = Finished::default();
        if handle == NULL {
            return Ok(finished);
        }
        let mailbox = &mut *self.mailbox;
        mailbox.send_downloads()?;
        let (place, carriers) = ((mailbox.rank, mailbox.size), mailbox.carriers.as_mut());
        let mut request = mailbox.requests.wait(handle, place, &mut mailbox.inbox, carriers)?;
        finished.held = request.held.take();
        match std::mem::replace(&mut request.awaited, Awaited::Nothing) {
            Awaited::Nothing => check_count(&request, 0, shapes)?,
            Awaited::Zeros(count) => check_count(&request, count, shapes)?,
            Awaited::Messages(ticket, derivative) => {
                let messages = mailbox.inbox.posted.take(ticket).unwrap_or_default();
                finished.arrival =
                    accept_messages(mailbox, &request, &messages, derivative, shapes)?;
                for (index, message) in messages.into_iter().enumerate() {
                    match message.held {
                        Some(held) => _ = finished.held_alone.insert(index, held),
                        None => finished.buffers.push(message.data),
                    }
                }
            }
            Awaited::Reduction(reducing) => {
                check_types(&request, &reducing.types, shapes)?;
                account_for_reduction(mailbox, &request, &reducing)?;
                finished.buffers = vec![reducing.data];
            }
            Awaited::ReductionOnDevice(types) => check_types(&request, &types, shapes)?,
        }
        Ok(finished)
    }
}

impl Finished {
    /// Each tensor's bytes, if they are on the host.
    pub fn tensors(&self, shapes: &[Shape<'_>]) -> Option<Vec<&[u8]>> {
        match &self.buffers[..] {
            [] => None,
            [all] => {
                let mut rest = &all[..];
                shapes.iter().map(|shape| rest.split_off(..shape.bytes())).collect()
            }
            each => Some(each.iter().map(Vec::as_slice).collect()),
        }
    }
}

fn accept_messages(
    mailbox: &mut Mailbox,
    request: &Request,
    messages: &[Early],
    derivative: Mark,
    shapes: &[Shape<'_>],
) -> Result<Option<Arrival>> {
    check_count(request, messages.len(), shapes)?;
    let mut arrival = None;
    for (Early { from, envelope, label, .. }, shape) in messages.iter().zip(shapes) {
        let (from, tag, thread) = (*from, envelope.tag, envelope.thread());
        if !envelope.suits(*shape, derivative) {
            return Err(envelope.refusal(mailbox.inbox.names.of(from), label, *shape, derivative));
        }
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

fn account_for_reduction(
    mailbox: &mut Mailbox,
    request: &Request,
    reducing: &Reducing,
) -> Result<()> {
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

fn check_types(request: &Request, types: &[TensorType], shapes: &[Shape<'_>]) -> Result<()> {
    check_count(request, types.len(), shapes)?;
    for (reduced, shape) in types.iter().zip(shapes) {
        if (reduced.dtype, &reduced.dims[..]) != (shape.dtype, shape.dims) {
            let site = request.site.text();
            return Err(Error::Mismatch(format!(
                "it expects {shape}, but mpi.iallreduce at {site} reduces {reduced}"
            )));
        }
    }
    Ok(())
}

fn check_count(request: &Request, count: usize, shapes: &[Shape<'_>]) -> Result<()> {
    if shapes.len() == count {
        return Ok(());
    }
    Err(Error::Mismatch(format!(
        "it expects {} tensors, but {} at {} gives {count}",
        shapes.len(),
        request.op.source_name(),
        request.site.text()
    )))
}
