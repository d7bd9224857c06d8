//! An `iallreduce`: recursive doubling over messages, in steps that never wait.
//!
//! The ranks past the largest power of two first hand their data to a partner, and get the result from it.

use std::collections::VecDeque;

use hlolink_contract::{DType, Mpi, TensorType};

use super::envelope::{Envelope, Kind, Label, Mark};
use super::inbox::Inbox;
use super::matcher::{Early, Pattern};
use super::parcel::Letter;
use super::posted::Ticket;
use crate::buffer::Shape;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::pairing::Thread;
use crate::reduce::{self, Combine};

pub struct Reducing {
    /// The tensors' bytes, one after another.
    pub data: Vec<u8>,
    pub types: Vec<TensorType>,
    combines: Vec<Combine>,
    /// That of each of its messages. The tag is a hash of what the ranks must agree on.
    pub envelope: Envelope,
    /// `sum on tensor<2xf32> at main.mlir:9:3`.
    description: String,
    derivative: Mark,
    pub steps: VecDeque<Step>,
    /// The receive of the first step, once that is posted.
    pub ticket: Option<Ticket>,
    /// The rank and the thread of each message that has come.
    pub senders: Vec<(usize, Thread)>,
}

/// Each has a rank in the mailbox's numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Send(usize),
    Fold(usize),
    Replace(usize),
}

impl Reducing {
    /// No other call may have this `context`, but for those that this one pairs with.
    pub fn new(
        call: &Mpi<'_>,
        site: &str,
        (context, thread): (u64, Thread),
        tensors: &[(Shape<'_>, &[u8])],
        steps: VecDeque<Step>,
    ) -> Result<Self> {
        let shapes = || tensors.iter().map(|(shape, _)| shape);
        let combines = shapes().map(|shape| reduce::select(shape.dtype, call.reduction));
        let combines = combines.collect::<Result<_>>()?;
        let mut data = Vec::with_capacity(shapes().map(Shape::bytes).sum());
        tensors.iter().for_each(|(_, bytes)| data.extend_from_slice(bytes));

        let signature = shapes().fold(mix(1, call.reduction as u64), Shape::hashed_into);
        let bytes = Shape { dtype: DType::UI8, dims: &[data.len() as i64] };
        let derivative = Mark::new(call.derivative);
        let envelope = Envelope::new(context, (signature >> 1) as i64, bytes, derivative, thread);
        let description = match tensors {
            [(only, _)] => format!("{} on {only} at {site}", call.reduction),
            all => format!("{} on {} tensors at {site}", call.reduction, all.len()),
        };
        let types = shapes().copied().map(TensorType::from);
        Ok(Self {
            data,
            types: types.collect(),
            combines,
            envelope,
            description,
            derivative,
            steps,
            ticket: None,
            senders: Vec::new(),
        })
    }

    /// Takes every step that it can. `send` gives false if the peer cannot take a message now. Gives false if
    /// nothing has changed.
    pub fn advance(
        &mut self,
        inbox: &mut Inbox,
        mut send: impl FnMut(&Letter<'_>, &Label) -> Result<bool>,
    ) -> Result<bool> {
        let steps_before = self.steps.len();
        while let Some(&step) = self.steps.front() {
            let is_taken = match step {
                Step::Send(to) => {
                    let letter =
                        Letter { to, envelope: self.envelope, data: &self.data, device: None };
                    send(&letter, &Label::new(&self.description))?
                }
                Step::Fold(from) => self.receive(inbox, from, Self::fold)?,
                Step::Replace(from) => self.receive(inbox, from, |own, data| own.data = data)?,
            };
            if !is_taken {
                break;
            }
            self.steps.pop_front();
        }
        Ok(self.steps.len() < steps_before)
    }

    fn receive(
        &mut self,
        inbox: &mut Inbox,
        from: usize,
        take: impl FnOnce(&mut Self, Vec<u8>),
    ) -> Result<bool> {
        let pattern = Pattern::new(Kind::Message, self.envelope.context, Some(from), None);
        let ticket = *self.ticket.get_or_insert_with(|| inbox.post(pattern, 1));
        let Some(message) = inbox.posted.take(ticket).and_then(|mut all| all.pop()) else {
            return Ok(false);
        };
        self.ticket = None;
        self.check(inbox, &message)?;
        self.senders.push((from, message.envelope.thread()));
        take(self, message.data);
        Ok(true)
    }

    fn check(&self, inbox: &Inbox, Early { from, envelope, label, .. }: &Early) -> Result<()> {
        let peer = inbox.names.of(*from);
        if (envelope.tag, envelope.bytes) != (self.envelope.tag, self.envelope.bytes) {
            return Err(Error::Mismatch(format!(
                "the ranks disagree: this rank calls mpi.iallreduce {}, but {peer} calls \
                 mpi.iallreduce {}",
                self.description,
                label.text()
            )));
        }
        let bytes = Shape { dtype: DType::UI8, dims: &[self.data.len() as i64] };
        if !envelope.suits(bytes, self.derivative) {
            return Err(envelope.refusal(peer, label, bytes, self.derivative));
        }
        Ok(())
    }

    fn fold(&mut self, theirs: Vec<u8>) {
        let mut start = 0;
        for (r#type, combine) in self.types.iter().zip(&self.combines) {
            let range = start..start + r#type.bytes();
            start = range.end;
            combine(&mut self.data[range.clone()], &theirs[range]);
        }
    }
}

/// A rank's steps. `member` gives the mailbox's number for a rank.
pub fn steps(rank: usize, size: usize, member: impl Fn(usize) -> usize) -> VecDeque<Step> {
    let doubling = 1 << size.ilog2();
    if rank >= doubling {
        let partner = member(rank - doubling);
        return [Step::Send(partner), Step::Replace(partner)].into();
    }
    let extra = Some(rank + doubling).filter(|&extra| extra < size).map(&member);
    let mut steps = VecDeque::from_iter(extra.map(Step::Fold));
    for bit in 0..size.ilog2() {
        let partner = member(rank ^ (1 << bit));
        steps.extend([Step::Send(partner), Step::Fold(partner)]);
    }
    steps.extend(extra.map(Step::Send));
    steps
}
