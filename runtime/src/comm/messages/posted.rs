//! Receives that have been started, and that no call is driving. They come before any later receive.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use smallvec::SmallVec;

use super::envelope::Envelope;
use super::matcher::{Early, Matcher, Pattern};
use crate::device::SideStream;

/// Stands for one such receive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Posted {
    /// From the oldest on. No early message matches any of them.
    open: VecDeque<Receive>,
    complete: HashMap<Ticket, Vec<Early>>,
    tickets: u64,
}

struct Receive {
    ticket: Ticket,
    pattern: Pattern,
    count: usize,
    arrived: Vec<Early>,
    /// If it is for a device.
    side: Option<Arc<SideStream>>,
}

impl Posted {
    /// Starts to receive so many messages. All of them have the source and the tag of the first.
    pub fn post(&mut self, pattern: Pattern, count: usize, early: &mut Matcher) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        let mut receive = Receive { ticket, pattern, count, arrived: Vec::new(), side: None };
        while !receive.is_complete()
            && let Some(message) = early.take(receive.pattern)
        {
            receive.add(message);
        }
        if receive.is_complete() {
            self.complete.insert(ticket, receive.arrived);
        } else {
            self.open.push_back(receive);
        }
        ticket
    }

    /// Has the messages that a receive still waits for go to a device by this stream, if they come in chunks.
    pub fn set_side_stream(&mut self, ticket: Ticket, side: Arc<SideStream>) {
        if let Some(receive) = self.open.iter_mut().find(|receive| receive.ticket == ticket) {
            receive.side = Some(side);
        }
    }

    /// That of the receive which takes a message.
    pub fn side_stream_for(&self, from: usize, envelope: &Envelope) -> Option<Arc<SideStream>> {
        self.open[self.first_match(from, envelope)?].side.clone()
    }

    /// Whether none waits for a message.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    #[inline]
    pub fn wants(&self, from: usize, envelope: &Envelope) -> bool {
        !self.is_idle() && self.first_match(from, envelope).is_some()
    }

    /// Gives the message back if none of them takes it.
    pub fn offer(&mut self, message: Early) -> Option<Early> {
        let Some(index) = self.first_match(message.from, &message.envelope) else {
            return Some(message);
        };
        self.open[index].add(message);
        if self.open[index].is_complete()
            && let Some(receive) = self.open.remove(index)
        {
            self.complete.insert(receive.ticket, receive.arrived);
        }
        None
    }

    pub fn is_complete(&self, ticket: Ticket) -> bool {
        self.complete.contains_key(&ticket)
    }

    /// A receive's messages, once all have come.
    pub fn peek(&self, ticket: Ticket) -> Option<&[Early]> {
        self.complete.get(&ticket).map(Vec::as_slice)
    }

    /// The same, and forgets the receive.
    pub fn take(&mut self, ticket: Ticket) -> Option<Vec<Early>> {
        self.complete.remove(&ticket)
    }

    /// Which messages a receive still waits for, if any.
    pub fn pattern(&self, ticket: Ticket) -> Option<Pattern> {
        self.open.iter().find(|receive| receive.ticket == ticket).map(|receive| receive.pattern)
    }

    /// Each source that they wait for, once.
    pub fn sources(&self) -> SmallVec<[Option<usize>; 8]> {
        let mut sources: SmallVec<_> = self.open.iter().map(|open| open.pattern.from).collect();
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    fn first_match(&self, from: usize, envelope: &Envelope) -> Option<usize> {
        self.open.iter().position(|receive| receive.pattern.matches(from, envelope))
    }
}

impl Receive {
    fn add(&mut self, message: Early) {
        self.pattern = message.exact_pattern();
        self.arrived.push(message);
    }

    fn is_complete(&self) -> bool {
        self.arrived.len() == self.count
    }
}
