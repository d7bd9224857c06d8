//! Point-to-point messages.
//!
//! Matching is done here and not by MPI's tags. That lets groups share the world's communicator, gives
//! tags their whole range under every MPI, and lets a receiver name a sender that disagrees with it.
//! A short message travels with its envelope, and a long one straight after it.

mod envelope;
mod wanted;

use std::collections::VecDeque;

use hlolink_contract::{DType, Mpi, Reduction};

use self::envelope::Envelope;
use self::wanted::Wanted;
use crate::error::{Error, Result};
use crate::frame::Shape;
use crate::intern::mix;
use crate::mpi::{Comm, Span};

const ENVELOPE: usize = size_of::<Envelope>();
/// With its envelope, this still goes out at once under both families.
const MOST_INLINE: usize = 3 << 10;
const ENVELOPE_TAG: i32 = 0;
const PAYLOAD_TAG: i32 = 1;

pub struct Mailbox {
    comm: Option<Comm>,
    rank: usize,
    size: usize,
    /// Messages that arrived while this rank waited for another, and those that it sent to itself.
    early: VecDeque<(usize, Envelope, Vec<u8>)>,
    /// The messages that this rank has sent, less those that it has received.
    balance: i64,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

/// A mailbox, as one communicator sees it.
pub struct Channel<'a> {
    mailbox: &'a mut Mailbox,
    /// A group's ranks in the mailbox's numbering.
    members: Option<&'a [i64]>,
}

/// The peer is as the program gave it: a rank of the communicator, or -1 for nobody.
pub struct Outgoing<'a> {
    pub to: i32,
    pub shape: Shape<'a>,
    pub data: &'a [u8],
    /// Stands in for the data, where [`Channel::reaches_mpi_whole`].
    pub device: Option<Span<'a>>,
}

pub struct Incoming<'a> {
    /// `None` for any source.
    pub from: Option<i32>,
    pub shape: Shape<'a>,
    pub data: &'a mut [u8],
    /// Takes the message in place of `data`, if it comes straight from MPI.
    pub device: Option<Span<'a>>,
}

/// How a message was received.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// A rank of the channel, once [`Channel::transfer`] has returned.
    pub from: usize,
    pub tag: i64,
    pub is_on_device: bool,
}

impl Mailbox {
    pub fn new(comm: Option<Comm>) -> Result<Self> {
        let (rank, size) = comm.map_or(Ok((0, 1)), Comm::place)?;
        let buffer = || vec![0; ENVELOPE + MOST_INLINE];
        Ok(Self {
            comm,
            rank,
            size,
            early: VecDeque::new(),
            balance: 0,
            outgoing: buffer(),
            incoming: buffer(),
        })
    }

    /// Returns once every rank has called it. It fails if any message was never received.
    pub fn settle(&self) -> Result<()> {
        let mut lost = [self.balance];
        // No op makes a collective on this duplicate, so this can match none of a peer's.
        self.comm.map_or(Ok(()), |comm| {
            comm.allreduce(bytemuck::cast_slice_mut(&mut lost), DType::I64, Reduction::Sum)
        })?;
        match lost {
            [0] => Ok(()),
            [lost] => Err(Error::Mismatch(format!(
                "the program has ended, but {lost} of the messages sent were never received"
            ))),
        }
    }

    pub fn channel<'a>(&'a mut self, members: Option<&'a [i64]>) -> Channel<'a> {
        Channel { mailbox: self, members }
    }
}

impl Channel<'_> {
    /// Sends and receives at once, so that neither waits for the other.
    pub fn transfer(
        self,
        call: &Mpi<'_>,
        site: &str,
        send: Option<Outgoing<'_>>,
        receive: Option<Incoming<'_>>,
    ) -> Result<Option<Arrival>> {
        let members = self.members.unwrap_or_default();
        let in_channel =
            |from| members.iter().position(|&member| member as usize == from).unwrap_or(from);
        Ok(self
            .exchange(call, site, send, receive)?
            .map(|arrival| Arrival { from: in_channel(arrival.from), ..arrival }))
    }

    #[inline]
    fn exchange(
        self,
        call: &Mpi<'_>,
        site: &str,
        send: Option<Outgoing<'_>>,
        receive: Option<Incoming<'_>>,
    ) -> Result<Option<Arrival>> {
        let context = self
            .members
            .map_or(0, |members| members.iter().fold(1, |hash, &rank| mix(hash, rank as u64)));
        let device = send.as_ref().and_then(|send| send.device);
        let to = send.as_ref().map(|send| self.peer("destination", send.to)).transpose()?.flatten();
        let send = to.zip(send).map(|(to, send)| {
            (to, Envelope::new(context, call.send_tag, send.shape, site), send.data)
        });
        let mut wanted = None;
        if let Some(Incoming { from, shape, data, device }) = receive {
            match from.map(|from| self.peer("source", from)).transpose()? {
                Some(None) => data.fill(0),
                from => {
                    wanted = Some(Wanted {
                        from: from.flatten(),
                        context,
                        tag: call.recv_tag,
                        shape,
                        data,
                        device,
                    })
                }
            }
        }
        self.mailbox.balance += i64::from(send.is_some()) - i64::from(wanted.is_some());
        let is_alone = self.size() == 1;
        let Mailbox { comm, rank, ref mut early, ref mut outgoing, ref mut incoming, .. } =
            *self.mailbox;

        let mut parts: [&[u8]; 2] = [&[], &[]];
        match (send, &mut wanted) {
            (Some((to, envelope, data)), Some(own))
                if to == rank && early.is_empty() && own.matches(rank, &envelope) =>
            {
                return own.fill(rank, &envelope, data).map(Some);
            }
            (Some((to, envelope, data)), _) if to == rank => {
                early.push_back((rank, envelope, data.into()))
            }
            (Some((_, envelope, data)), _) => {
                let (inline, after) =
                    data.split_at(if data.len() <= MOST_INLINE { data.len() } else { 0 });
                outgoing[..ENVELOPE].copy_from_slice(bytemuck::bytes_of(&envelope));
                outgoing[ENVELOPE..][..inline.len()].copy_from_slice(inline);
                parts = [&outgoing[..ENVELOPE + inline.len()], after];
            }
            (None, _) => {}
        }

        let receive = |mut wanted: Wanted<'_>| {
            let position =
                early.iter().position(|(from, envelope, _)| wanted.matches(*from, envelope));
            if let Some((from, envelope, data)) =
                position.and_then(|position| early.remove(position))
            {
                return wanted.fill(from, &envelope, &data);
            }
            match comm.filter(|_| !is_alone && wanted.from != Some(rank)) {
                Some(comm) => wanted.await_from(comm, incoming, early),
                None => Err(Error::Mismatch(
                    "it would wait for ever: only this rank could send the message, and it has not"
                        .into(),
                )),
            }
        };
        let receive = || wanted.map(receive).transpose();
        let parts =
            [(ENVELOPE_TAG, parts[0].into()), (PAYLOAD_TAG, device.unwrap_or(parts[1].into()))];
        match comm.zip(to.filter(|&to| to != rank)) {
            Some((comm, to)) => comm.send_during(to, &parts, receive),
            None => receive(),
        }
    }

    /// Whether MPI itself carries a message of so many bytes to or from this peer, with no copy of ours.
    pub fn reaches_mpi_whole(&self, peer: Option<i32>, bytes: usize) -> bool {
        bytes > MOST_INLINE && self.size() > 1 && !self.is_self(peer)
    }

    /// Whether a `sendrecv` is sure to receive what it sends itself.
    pub fn is_echo(&self, call: &Mpi<'_>, to: Option<i32>, from: Option<i32>) -> bool {
        self.is_self(to)
            && (from.is_none() || from == to)
            && [Mpi::ANY_TAG, call.send_tag].contains(&call.recv_tag)
            && self.mailbox.early.is_empty()
    }

    fn is_self(&self, peer: Option<i32>) -> bool {
        peer.is_some_and(|peer| {
            self.peer("peer", peer).is_ok_and(|peer| peer == Some(self.mailbox.rank))
        })
    }

    fn size(&self) -> usize {
        self.members.map_or(self.mailbox.size, <[i64]>::len)
    }

    /// A peer in the mailbox's numbering. MPI never sees -1, which its two families read differently.
    fn peer(&self, role: &str, peer: i32) -> Result<Option<usize>> {
        match usize::try_from(peer) {
            Ok(peer) if peer < self.size() => {
                Ok(Some(self.members.map_or(peer, |members| members[peer] as usize)))
            }
            _ if peer == -1 => Ok(None),
            _ => Err(Error::Mismatch(format!(
                "its {role} is {peer}, but the communicator has {} ranks (-1 is nobody)",
                self.size()
            ))),
        }
    }
}
