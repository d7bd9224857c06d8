//! A mailbox as one communicator sees it, with that communicator's numbers for the ranks.

use std::sync::MutexGuard;

use hlolink_contract::Mpi;
use hlolink_grid::PERMUTE_TAG;
use smallvec::SmallVec;

use super::backlog::MOST_UNCOUNTED;
use super::carriers::Carrier;
use super::envelope::{Envelope, Kind, Mark};
use super::mailbox::Mailbox;
use super::matcher::Pattern;
use super::parcel::{FromDevice, Letter};
use super::post::MOST_ENCLOSED;
use super::requests::Course;
use super::wanted::{Arrival, ToDevice, Wanted};
use crate::buffer::Shape;
use crate::device::CHUNK;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::trace;

/// The peer that a message to does nothing, and a message from is zeros. MPI never sees this number, which
/// its two families read differently.
pub const NOBODY: i32 = -1;

/// Room on the stack for one side of any usual call.
type Several<T> = SmallVec<[T; 16]>;

pub struct Channel<'a> {
    pub(super) mailbox: MutexGuard<'a, Mailbox>,
    /// A group's ranks in the mailbox's numbering.
    pub(super) members: Option<&'a [i64]>,
}

pub struct Outgoing<'a> {
    /// A rank of the channel, or [`NOBODY`].
    pub to: i32,
    pub shape: Shape<'a>,
    pub data: &'a [u8],
    /// Stands in for the data, where [`Channel::reaches_mpi_whole`].
    pub device: Option<&'a FromDevice<'a>>,
}

pub struct Incoming<'a> {
    /// A rank of the channel, [`NOBODY`], or `None` for any.
    pub from: Option<i32>,
    pub shape: Shape<'a>,
    pub data: &'a mut [u8],
    /// Takes the message in place of `data`, if it can.
    pub device: Option<&'a ToDevice<'a>>,
}

impl<'a> Channel<'a> {
    #[inline]
    pub(in crate::comm) fn new(
        mailbox: MutexGuard<'a, Mailbox>,
        members: Option<&'a [i64]>,
    ) -> Self {
        Self { mailbox, members }
    }

    /// The caller's rank, and the number of ranks.
    #[inline]
    pub fn place(&self) -> (usize, usize) {
        (self.in_channel(self.mailbox.rank), self.size())
    }

    /// Makes all of a call's sends and receives at once, one for each of its tags, so that none waits for
    /// another. Shows `arrived` the index of each receive that had a sender.
    #[inline]
    pub fn transfer<'m>(
        &mut self,
        call: &Mpi<'_>,
        site: &str,
        sends: impl Iterator<Item = Outgoing<'m>>,
        receives: impl Iterator<Item = Incoming<'m>>,
        mut arrived: impl FnMut(usize, Arrival),
    ) -> Result<Carrier> {
        let context = self.context_of(call);
        let (derivative, thread) = (Mark::new(call.derivative), self.mailbox.thread);
        let mut letters = Several::new();
        for (Outgoing { to, shape, data, device }, &tag) in sends.zip(call.tags_sent()) {
            if to != NOBODY {
                let to = self.in_mailbox("destination", to)?;
                let envelope = Envelope::new(context, tag, shape, derivative, thread);
                let is_long = envelope.bytes > MOST_UNCOUNTED as u64;
                let envelope = envelope.counted(is_long && to != self.mailbox.rank);
                trace::sent(self.mailbox.settings, to, context, tag, shape);
                letters.push(Letter { to, envelope, data, device });
            }
        }
        let mut wanted = Several::new();
        for (result, (receive, &tag)) in receives.zip(call.tags_received()).enumerate() {
            let Incoming { from, shape, data, device } = receive;
            if from == Some(NOBODY) {
                data.fill(0);
                continue;
            }
            let from = from.map(|from| self.in_mailbox("source", from)).transpose()?;
            let tag = if tag == Mpi::ANY_TAG { None } else { Some(tag) };
            let pattern = Pattern::new(Kind::Message, context, from, tag);
            wanted.push(Wanted { pattern, shape, derivative, data, device, result, arrival: None });
        }
        if self.mailbox.has_requests() {
            self.check_turns(call, &letters, &wanted)?;
            self.mailbox.send_downloads()?;
        }
        self.mailbox.balance += letters.len() as i64 - wanted.len() as i64;
        let carrier = self.mailbox.transfer(site, &mut letters, &mut wanted, self.members)?;
        for wanted in &wanted {
            let Some(arrival) = wanted.arrival else { continue };
            arrived(wanted.result, self.account_for(context, wanted.shape, arrival)?);
        }
        Ok(carrier)
    }

    /// Traces a message that has been received, and checks its thread. Gives its sender the channel's number.
    #[inline]
    pub(super) fn account_for(
        &mut self,
        context: u64,
        shape: Shape<'_>,
        arrival: Arrival,
    ) -> Result<Arrival> {
        let mailbox = &mut *self.mailbox;
        trace::received(mailbox.settings, arrival.from, context, arrival.tag, shape);
        let sequence = mix(mix(context, arrival.from as u64), arrival.tag as u64);
        mailbox.crossings.meet(sequence, mailbox.thread, arrival.thread)?;
        Ok(Arrival { from: self.in_channel(arrival.from), ..arrival })
    }

    /// Greets the next rank of the group, and waits for the greeting of the one before. If a member has
    /// finished, the one after it fails here.
    pub(in crate::comm) fn meet(mut self) -> Result<()> {
        let Some(members @ [_, _, ..]) = self.members else { return Ok(()) };
        let context = self.context();
        let place = self.in_channel(self.mailbox.rank);
        let neighbour = |steps| members[(place + steps) % members.len()] as usize;
        self.mailbox.send_downloads()?;
        self.mailbox.greet(neighbour(1), context)?;
        let wanted = Wanted::greeting(neighbour(members.len() - 1), context);
        self.mailbox.transfer("", &mut [], &mut [wanted], self.members).map(drop)
    }

    /// Whether MPI itself can carry a message of so many bytes to or from this peer, with no copy of ours.
    pub(super) fn reaches_mpi_whole(&self, peer: Option<i32>, bytes: usize) -> bool {
        bytes > MOST_ENCLOSED && self.size() > 1 && !self.is_self(peer)
    }

    /// Whether such a message is staged in chunks.
    pub(super) fn has_chunks(&self, peer: Option<i32>, bytes: usize) -> bool {
        bytes > CHUNK && self.reaches_mpi_whole(peer, bytes)
    }

    /// The course of one of a call's messages, if the call moves cotangents.
    pub(super) fn course_of_cotangent(
        &self,
        call: &Mpi<'_>,
        is_sent: bool,
        peer: usize,
        tag: i64,
    ) -> Option<Course> {
        if !call.derivative.contains('c') {
            return None;
        }
        let (context, derivative) = (self.context(), Mark::new(call.derivative));
        Some(Course { is_sent, context, peer, tag, derivative })
    }

    fn check_turns(
        &self,
        call: &Mpi<'_>,
        letters: &[Letter<'_>],
        wanted: &[Wanted<'_>],
    ) -> Result<()> {
        let sent = |letter: &Letter<'_>| {
            self.course_of_cotangent(call, true, letter.to, letter.envelope.tag)
        };
        let received = |wanted: &Wanted<'_>| {
            self.course_of_cotangent(
                call,
                false,
                wanted.pattern.from?,
                call.tags_received()[wanted.result],
            )
        };
        let mut courses = letters.iter().filter_map(sent).chain(wanted.iter().filter_map(received));
        courses.try_for_each(|course| self.mailbox.requests.check_turn(course, None))
    }

    /// Tells this channel's messages from those of others that share the mailbox.
    #[inline]
    pub(super) fn context(&self) -> u64 {
        self.members
            .map_or(0, |members| members.iter().fold(1, |hash, &rank| mix(hash, rank as u64)))
    }

    /// A wildcard of the program's must not take the messages of XLA's permutations, so those have their own.
    #[inline]
    pub(super) fn context_of(&self, call: &Mpi<'_>) -> u64 {
        self.context() ^ u64::from(is_permutation(call))
    }

    /// The channel's number for a rank of the mailbox.
    fn in_channel(&self, rank: usize) -> usize {
        let members = self.members.unwrap_or_default();
        members.iter().position(|&member| member as usize == rank).unwrap_or(rank)
    }

    /// The mailbox's number for a rank of the channel.
    #[inline]
    pub(super) fn in_mailbox(&self, role: &str, peer: i32) -> Result<usize> {
        match usize::try_from(peer) {
            Ok(peer) if peer < self.size() => Ok(self.member(peer)),
            _ => Err(Error::Mismatch(format!(
                "its {role} is {peer}, but the communicator has {} ranks (-1 is nobody)",
                self.size()
            ))),
        }
    }

    /// The same for a rank that the channel has.
    #[inline]
    pub(super) fn member(&self, rank: usize) -> usize {
        self.members.map_or(rank, |members| members[rank] as usize)
    }

    fn is_self(&self, peer: Option<i32>) -> bool {
        peer == Some(self.in_channel(self.mailbox.rank) as i32)
    }

    pub(super) fn size(&self) -> usize {
        self.members.map_or(self.mailbox.size, <[i64]>::len)
    }
}

#[inline]
fn is_permutation(call: &Mpi<'_>) -> bool {
    let all_are_its = |tags: &[i64]| !tags.is_empty() && tags.iter().all(|&tag| tag == PERMUTE_TAG);
    all_are_its(call.tags_sent()) && all_are_its(call.tags_received())
}
