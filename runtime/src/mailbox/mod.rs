//! Point-to-point messages.
//!
//! Matching is done here and not by MPI's tags. That lets groups share the world's communicator, gives
//! tags their whole range under every MPI, and lets a receiver name a sender that disagrees with it.
//! A short message travels with its envelope, and a long one straight after it.

mod envelope;
mod inbox;
mod wanted;

use hlolink_contract::Mpi;

use self::envelope::{Envelope, Kind};
use self::inbox::Inbox;
use self::wanted::Wanted;
use crate::error::{Error, Result};
use crate::frame::Shape;
use crate::intern::mix;
use crate::mpi::{Comm, Pending, Span};
use crate::pairing::{Crossings, Thread};

const ENVELOPE: usize = size_of::<Envelope>();
/// With its envelope, this still goes out at once under both families.
const MOST_INLINE: usize = 3 << 10;
const ENVELOPE_TAG: i32 = 0;
const PAYLOAD_TAG: i32 = 1;
const QUESTION_TAG: i32 = 2;

pub struct Mailbox {
    comm: Option<Comm>,
    rank: usize,
    size: usize,
    /// The host's thread that its calls are for.
    pub thread: Thread,
    crossings: Crossings,
    inbox: Inbox,
    outgoing: Vec<u8>,
    /// The messages that this rank has sent, less those that it has received.
    balance: i64,
    /// While the ranks add up their balances.
    tally: Option<Pending<i64>>,
}

/// A mailbox, as one communicator sees it.
pub struct Channel<'a> {
    mailbox: &'a mut Mailbox,
    /// A group's ranks in the mailbox's numbering.
    members: Option<&'a [i64]>,
}

/// The ranks of a channel, in the mailbox's numbering.
#[derive(Clone, Copy)]
struct Peers<'a> {
    members: Option<&'a [i64]>,
    /// The caller.
    rank: usize,
    size: usize,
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
    /// The sender's.
    pub thread: Thread,
}

impl Mailbox {
    pub fn new(comm: Option<Comm>) -> Result<Self> {
        let (rank, size) = comm.map_or(Ok((0, 1)), Comm::place)?;
        Ok(Self {
            comm,
            rank,
            size,
            thread: Thread::default(),
            crossings: Crossings::default(),
            inbox: Inbox::new(),
            outgoing: vec![0; ENVELOPE + MOST_INLINE],
            balance: 0,
            tally: None,
        })
    }

    /// For a rank that has finished: tells peers that wait for it, and fails if a message has come that it
    /// will never receive. Gives true once it expects no word from any peer.
    pub fn answer_peers(&mut self, reason: &str) -> Result<bool> {
        self.comm.map_or(Ok(()), |comm| self.inbox.answer(comm, reason))?;
        let mut lost =
            self.inbox.early.iter().filter(|(_, envelope, _)| envelope.is(Kind::Message));
        let Some((from, first, _)) = lost.next() else { return Ok(self.inbox.is_answered()) };
        Err(Error::Mismatch(format!(
            "{}; rank {from} sent {} with tag {}",
            never_received(1 + lost.count() as i64),
            first.describe(),
            first.tag
        )))
    }

    /// One step of adding up the ranks' balances, which shows a lost message that is still on its way.
    /// Gives true once every rank has got here.
    pub fn tally(&mut self) -> Result<bool> {
        let Some(comm) = self.comm else { return Ok(true) };
        let tally = match &mut self.tally {
            Some(tally) => tally,
            // No op makes a collective on this duplicate, so this can match none of a peer's.
            unstarted => unstarted.insert(comm.start_sum(self.balance)?),
        };
        match tally.sum()? {
            Some(0) if self.inbox.has_sent_notes()? => {
                self.tally = None;
                Ok(true)
            }
            Some(0) | None => Ok(false),
            Some(lost) => Err(Error::Mismatch(never_received(lost))),
        }
    }

    pub fn channel<'a>(&'a mut self, members: Option<&'a [i64]>) -> Channel<'a> {
        Channel { mailbox: self, members }
    }
}

fn never_received(count: i64) -> String {
    format!("the program has ended, but {count} of the messages sent were never received")
}

impl<'a> Channel<'a> {
    /// Sends and receives at once, so that neither waits for the other.
    pub fn transfer(
        mut self,
        call: &Mpi<'_>,
        site: &str,
        send: Option<Outgoing<'_>>,
        receive: Option<Incoming<'_>>,
    ) -> Result<Option<Arrival>> {
        let context = self.context();
        let send = match send {
            Some(send) => self.peer("destination", send.to)?.map(|to| (to, send)),
            None => None,
        };
        let wanted = match receive {
            Some(receive) => self.wanted(call, context, receive)?,
            None => None,
        };
        self.mailbox.balance += i64::from(send.is_some()) - i64::from(wanted.is_some());
        let arrival = match send {
            Some((to, send)) => {
                let envelope = Envelope::new(context, call, send.shape, site, self.mailbox.thread);
                self.send_and_receive(to, envelope, send, wanted)?
            }
            None => {
                let peers = self.peers();
                let Mailbox { comm, ref mut inbox, .. } = *self.mailbox;
                wanted.map(|wanted| peers.receive(comm, inbox, wanted)).transpose()?
            }
        };
        let Some(arrival) = arrival else { return Ok(None) };
        let lane = mix(mix(context, arrival.from as u64), arrival.tag as u64);
        self.mailbox.crossings.meet(lane, self.mailbox.thread, arrival.thread)?;
        Ok(Some(Arrival { from: self.in_channel(arrival.from), ..arrival }))
    }

    /// Greets the next rank of the group, and waits for the greeting of the one before. If a member has
    /// finished, the one after it fails here.
    pub fn meet(self) -> Result<()> {
        let (Some(comm), Some(members @ [_, _, ..])) = (self.mailbox.comm, self.members) else {
            return Ok(());
        };
        let (context, peers) = (self.context(), self.peers());
        let place = self.in_channel(self.mailbox.rank);
        let neighbour = |steps| members[(place + steps) % members.len()] as usize;
        self.mailbox.inbox.send_note(comm, neighbour(1), Envelope::greeting(context))?;
        let wanted = Wanted::greeting(neighbour(members.len() - 1), context);
        peers.receive(Some(comm), &mut self.mailbox.inbox, wanted).map(drop)
    }

    /// Gives `None` for a receive from nobody, which is done with that.
    #[inline]
    fn wanted<'b>(
        &self,
        call: &Mpi<'b>,
        context: u64,
        Incoming { from, shape, data, device }: Incoming<'b>,
    ) -> Result<Option<Wanted<'b>>> {
        let from = match from.map(|from| self.peer("source", from)).transpose()? {
            Some(None) => {
                data.fill(0);
                return Ok(None);
            }
            from => from.flatten(),
        };
        let Mpi { recv_tag: tag, derivative, .. } = *call;
        Ok(Some(Wanted {
            kind: Kind::Message,
            from,
            context,
            tag,
            shape,
            derivative,
            data,
            device,
        }))
    }

    #[inline]
    fn send_and_receive(
        &mut self,
        to: usize,
        envelope: Envelope,
        Outgoing { data, device, .. }: Outgoing<'_>,
        mut wanted: Option<Wanted<'_>>,
    ) -> Result<Option<Arrival>> {
        let peers = self.peers();
        let Mailbox { comm, rank, ref mut inbox, ref mut outgoing, .. } = *self.mailbox;
        let Some(remote) = comm.filter(|_| to != rank) else {
            if let Some(wanted) = &mut wanted
                && inbox.early.is_empty()
                && wanted.matches(rank, &envelope)
            {
                return wanted.fill(rank, &envelope, data).map(Some);
            }
            inbox.early.push_back((rank, envelope, data.into()));
            return wanted.map(|wanted| peers.receive(comm, inbox, wanted)).transpose();
        };
        let (inline, after) = data.split_at(if data.len() <= MOST_INLINE { data.len() } else { 0 });
        outgoing[..ENVELOPE].copy_from_slice(bytemuck::bytes_of(&envelope));
        outgoing[ENVELOPE..][..inline.len()].copy_from_slice(inline);
        let parts = [
            (ENVELOPE_TAG, outgoing[..ENVELOPE + inline.len()].into()),
            (PAYLOAD_TAG, device.unwrap_or(after.into())),
        ];
        let receive = || wanted.map(|wanted| peers.receive(comm, inbox, wanted)).transpose();
        remote.send_during(to, &parts, receive)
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

    fn peers(&self) -> Peers<'a> {
        Peers { members: self.members, rank: self.mailbox.rank, size: self.size() }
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
            && self.mailbox.inbox.early.is_empty()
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

impl Peers<'_> {
    #[inline]
    fn receive(
        self,
        comm: Option<Comm>,
        inbox: &mut Inbox,
        mut wanted: Wanted<'_>,
    ) -> Result<Arrival> {
        if let Some(arrival) = inbox.take_early(&mut wanted) {
            return arrival;
        }
        let (numbers, members) = match wanted.from {
            Some(from) => (from..from + 1, None),
            None => (0..self.size, self.members),
        };
        let senders = numbers
            .map(|number| members.map_or(number, |members| members[number] as usize))
            .filter(|&peer| peer != self.rank);
        match comm.filter(|_| senders.clone().next().is_some()) {
            Some(comm) => inbox.await_from(comm, wanted, senders),
            None => Err(Error::Mismatch(
                "it would wait for ever: only this rank could send the message, and it has not"
                    .into(),
            )),
        }
    }
}
