//! A mailbox as one communicator sees it, with that communicator's numbers for the ranks.

use hlolink_contract::Mpi;
use hlolink_grid::PERMUTE_TAG;

use super::envelope::{Envelope, Kind, MOST_INLINE};
use super::mailbox::{Letter, Mailbox};
use super::matcher::Pattern;
use super::wanted::{Arrival, Wanted};
use crate::buffer::Shape;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::mpi::{Span, SpanMut};
use crate::trace;

pub struct Channel<'a> {
    pub(super) mailbox: &'a mut Mailbox,
    /// A group's ranks in the mailbox's numbering.
    members: Option<&'a [i64]>,
}

/// A call's peers as the program gave them: each a rank of the channel, or [`Peers::NOBODY`].
#[derive(Clone, Copy)]
pub struct Peers {
    /// `None` for an op that does not send.
    pub to: Option<i32>,
    /// `None` for any source, and for an op that does not receive.
    pub from: Option<i32>,
}

pub struct Outgoing<'a> {
    pub shape: Shape<'a>,
    pub data: &'a [u8],
    /// Stands in for the data, where [`Channel::reaches_mpi_whole`].
    pub device: Option<Span<'a>>,
}

pub struct Incoming<'a> {
    pub shape: Shape<'a>,
    pub data: &'a mut [u8],
    /// Takes the message in place of `data`, if it comes straight from MPI.
    pub device: Option<SpanMut<'a>>,
}

impl Peers {
    /// MPI never sees this number, which its two families read differently.
    pub const NOBODY: i32 = -1;
}

impl<'a> Channel<'a> {
    #[inline]
    pub(in crate::comm) fn new(mailbox: &'a mut Mailbox, members: Option<&'a [i64]>) -> Self {
        Self { mailbox, members }
    }

    /// The caller's rank, and the number of ranks.
    #[inline]
    pub fn place(&self) -> (usize, usize) {
        (self.in_channel(self.mailbox.rank), self.size())
    }

    /// Sends and receives at once, so that neither waits for the other.
    pub fn transfer(
        self,
        call: &Mpi<'_>,
        site: &str,
        peers: Peers,
        send: Option<Outgoing<'_>>,
        receive: Option<Incoming<'_>>,
    ) -> Result<Option<Arrival>> {
        // A wildcard of the program's must not take the messages of XLA's permutations.
        let is_permutation = call.send_tag == PERMUTE_TAG && call.recv_tag == PERMUTE_TAG;
        let context = self.context() ^ u64::from(is_permutation);
        let mut letter = None;
        if let (Some(to), Some(Outgoing { shape, data, device })) = (peers.to, send)
            && to != Peers::NOBODY
        {
            let envelope = Envelope::new(context, call, shape, site, self.mailbox.thread);
            let to = self.in_mailbox("destination", to)?;
            trace::sent(self.mailbox.settings, to, context, call.send_tag, shape);
            letter = Some(Letter { to, envelope, data, device });
        }
        let wanted = match receive {
            None => None,
            Some(receive) if peers.from == Some(Peers::NOBODY) => {
                receive.data.fill(0);
                None
            }
            Some(Incoming { shape, data, device }) => {
                let from = peers.from.map(|from| self.in_mailbox("source", from)).transpose()?;
                let tag = if call.recv_tag == Mpi::ANY_TAG { None } else { Some(call.recv_tag) };
                let pattern = Pattern::new(Kind::Message, context, from, tag);
                Some(Wanted { pattern, shape, derivative: call.derivative, data, device })
            }
        };
        self.mailbox.balance += i64::from(letter.is_some()) - i64::from(wanted.is_some());
        let shape = wanted.as_ref().map(|wanted| wanted.shape);
        let Some(arrival) = self.mailbox.transfer(letter, wanted, self.members)? else {
            return Ok(None);
        };
        if let Some(shape) = shape {
            trace::received(self.mailbox.settings, arrival.from, context, arrival.tag, shape);
        }
        let lane = mix(mix(context, arrival.from as u64), arrival.tag as u64);
        self.mailbox.crossings.meet(lane, self.mailbox.thread, arrival.thread)?;
        Ok(Some(Arrival { from: self.in_channel(arrival.from), ..arrival }))
    }

    /// Greets the next rank of the group, and waits for the greeting of the one before. If a member has
    /// finished, the one after it fails here.
    pub(in crate::comm) fn meet(self) -> Result<()> {
        let Some(members @ [_, _, ..]) = self.members else { return Ok(()) };
        let context = self.context();
        let place = self.in_channel(self.mailbox.rank);
        let neighbour = |steps| members[(place + steps) % members.len()] as usize;
        self.mailbox.greet(neighbour(1), context)?;
        let wanted = Wanted::greeting(neighbour(members.len() - 1), context);
        self.mailbox.transfer(None, Some(wanted), self.members).map(drop)
    }

    /// Whether MPI itself carries a message of so many bytes to or from this peer, with no copy of ours.
    pub(super) fn reaches_mpi_whole(&self, peer: Option<i32>, bytes: usize) -> bool {
        bytes > MOST_INLINE && self.size() > 1 && !self.is_self(peer)
    }

    /// Whether a `sendrecv` is sure to receive what it sends itself.
    pub(super) fn is_echo(&self, call: &Mpi<'_>, Peers { to, from }: Peers) -> bool {
        self.is_self(to)
            && (from.is_none() || from == to)
            && [Mpi::ANY_TAG, call.send_tag].contains(&call.recv_tag)
            && !self.mailbox.has_early_messages()
    }

    /// Tells this channel's messages from those of others that share the mailbox.
    #[inline]
    fn context(&self) -> u64 {
        self.members
            .map_or(0, |members| members.iter().fold(1, |hash, &rank| mix(hash, rank as u64)))
    }

    /// The channel's number for a rank of the mailbox.
    fn in_channel(&self, rank: usize) -> usize {
        let members = self.members.unwrap_or_default();
        members.iter().position(|&member| member as usize == rank).unwrap_or(rank)
    }

    /// The mailbox's number for a rank of the channel.
    #[inline]
    fn in_mailbox(&self, role: &str, peer: i32) -> Result<usize> {
        match usize::try_from(peer) {
            Ok(peer) if peer < self.size() => {
                Ok(self.members.map_or(peer, |members| members[peer] as usize))
            }
            _ => Err(Error::Mismatch(format!(
                "its {role} is {peer}, but the communicator has {} ranks (-1 is nobody)",
                self.size()
            ))),
        }
    }

    fn is_self(&self, peer: Option<i32>) -> bool {
        peer == Some(self.in_channel(self.mailbox.rank) as i32)
    }

    fn size(&self) -> usize {
        self.members.map_or(self.mailbox.size, <[i64]>::len)
    }
}
