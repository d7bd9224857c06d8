//! A blocking call's messages on a device. Those of each peer take the best route that the two can agree on.

use std::collections::BTreeMap;

use hlolink_contract::Mpi;

use super::channel::{Channel, NOBODY};
use super::envelope::{Envelope, Mark};
use super::pairs::turn;
use super::proposals::{Head, Proposal};
use super::rendezvous::{Match, is_forestalled, matched};
use super::rounds::Piece;
use super::staged::Addressed;
use super::wanted::Arrival;
use crate::comm::device_routes::allows_nccl;
use crate::device::{CHUNK, Memory, Stream};
use crate::error::Result;
use crate::settings::GpuRoute;
use crate::trace;
use crate::transport::DeviceRoute;
use crate::transport::nccl::{self, Message};

pub struct DeviceTransfer<'a> {
    pub call: &'a Mpi<'a>,
    pub site: &'a str,
    pub stream: &'a Stream,
    pub sends: Vec<Addressed<'a>>,
    pub receives: Vec<Addressed<'a>>,
    /// Gives [`Head::collectives`] for a rank of the mailbox.
    pub collectives_with: &'a dyn Fn(usize) -> u64,
}

/// The indices of a call's messages to and from one rank of the mailbox.
#[derive(Default)]
struct Leg {
    peer: usize,
    sends: Vec<usize>,
    receives: Vec<usize>,
}

/// A leg whose peer is in the matching call. Its receives are in the order of the peer's sends.
struct Agreed {
    leg: Leg,
    /// Those of the peer's sends.
    envelopes: Vec<Envelope>,
    may_use_nccl: bool,
}

impl Channel<'_> {
    /// As [`Self::transfer`]. It gives the slowest route that it took, unless nothing left the device.
    pub fn transfer_on_device(
        &mut self,
        mut transfer: DeviceTransfer<'_>,
        mut arrived: impl FnMut(usize, Arrival),
    ) -> Result<Option<DeviceRoute>> {
        for (_, result) in transfer.receives.iter().filter(|(from, _)| *from == Some(NOBODY)) {
            transfer.stream.zero(Memory::of(result))?;
        }
        self.mailbox.send_downloads()?;
        let agreed = self.agree(&transfer)?;
        let route = self.transfer_agreed(&transfer, &agreed)?;
        for agreed in &agreed {
            self.cross_off(&mut transfer, agreed, &mut arrived)?;
        }
        let DeviceTransfer { call, site, stream, sends, receives, .. } = transfer;
        if sends.iter().chain(&receives).all(|(peer, _)| *peer == Some(NOBODY)) {
            return Ok(route);
        }
        self.transfer_unmatched((call, site), stream, [&sends, &receives], arrived).map(Some)
    }

    /// Holds a rendezvous with each peer for which that could pay.
    fn agree(&mut self, transfer: &DeviceTransfer<'_>) -> Result<Vec<Agreed>> {
        let (settings, rank) = (self.mailbox.settings, self.mailbox.rank);
        let (mut agreed, mut legs, mut proposals) = (Vec::new(), Vec::new(), Vec::new());
        for leg in self.legs(transfer)? {
            let mut own = self.proposal(transfer, &leg);
            if leg.peer == rank {
                let found = matched(&self.mailbox.inbox, rank, &own, &own);
                agreed.extend(found.map(|found| Agreed::new(leg, &own, found)));
                continue;
            }
            let offers_nccl = allows_nccl(settings, transfer.stream.device)?
                && self.mailbox.may_pair_with(leg.peer);
            own.head.offers_nccl = offers_nccl.into();
            let is_long = |envelope: &Envelope| envelope.bytes > CHUNK as u64;
            let has_chunks = settings.gpu_route != GpuRoute::Direct
                && own.sends.iter().chain(&own.receives).any(is_long);
            if (offers_nccl || has_chunks) && !is_forestalled(&self.mailbox.inbox, leg.peer, &own) {
                proposals.push((leg.peer, own));
                legs.push(leg);
            }
        }
        if !proposals.is_empty() {
            let matches = self.mailbox.rendezvous(transfer.site, &mut proposals)?;
            for ((leg, (_, own)), found) in legs.into_iter().zip(&proposals).zip(matches) {
                agreed.extend(found.map(|found| Agreed::new(leg, own, found)));
            }
        }
        agreed.sort_by_key(|agreed| turn(rank, agreed.leg.peer));
        Ok(agreed)
    }

    /// There are none if only the mailbox can tell which messages pair up.
    fn legs(&self, transfer: &DeviceTransfer<'_>) -> Result<Vec<Leg>> {
        let DeviceTransfer { call, sends, receives, .. } = transfer;
        let takes_turns = self.mailbox.has_requests() && call.derivative.contains('c');
        if takes_turns || (self.size() > 1 && receives.iter().any(|(from, _)| from.is_none())) {
            return Ok(Vec::new());
        }
        // For a rank that is alone, any source is itself.
        let with_peers = |messages: &[Addressed<'_>]| -> Vec<_> {
            let peers = messages.iter().map(|(peer, _)| peer.unwrap_or(0));
            peers.enumerate().filter(|&(_, peer)| peer != NOBODY).collect()
        };
        let mut legs = BTreeMap::<usize, Leg>::new();
        for (index, to) in with_peers(sends) {
            legs.entry(self.in_mailbox("destination", to)?).or_default().sends.push(index);
        }
        for (index, from) in with_peers(receives) {
            legs.entry(self.in_mailbox("source", from)?).or_default().receives.push(index);
        }
        Ok(legs.into_iter().map(|(peer, leg)| Leg { peer, ..leg }).collect())
    }

    fn proposal(&self, transfer: &DeviceTransfer<'_>, leg: &Leg) -> Proposal {
        let call = transfer.call;
        let (context, mark) = (self.context_of(call), Mark::new(call.derivative));
        let envelopes = |indices: &[usize], tags: &[i64], messages: &[Addressed<'_>]| {
            let envelope = |&index: &usize| {
                let (_, buffer) = messages[index];
                Envelope::new(context, tags[index], buffer.shape(), mark, self.mailbox.thread)
            };
            indices.iter().map(envelope).collect()
        };
        Proposal {
            head: Head { collectives: (transfer.collectives_with)(leg.peer), ..Head::default() },
            sends: envelopes(&leg.sends, call.tags_sent(), &transfer.sends),
            receives: envelopes(&leg.receives, call.tags_received(), &transfer.receives),
        }
    }

    fn transfer_agreed(
        &mut self,
        transfer: &DeviceTransfer<'_>,
        agreed: &[Agreed],
    ) -> Result<Option<DeviceRoute>> {
        let &DeviceTransfer { call, site, stream, .. } = transfer;
        let mailbox = &mut *self.mailbox;
        for Agreed { leg, .. } in agreed.iter().filter(|agreed| agreed.may_use_nccl) {
            mailbox.pair_with(leg.peer, stream)?;
        }
        let mut by_nccl = Vec::new();
        let (mut sent_chunks, mut received_chunks) = (Vec::<Piece<'_>>::new(), Vec::new());
        for Agreed { leg, may_use_nccl, .. } in agreed {
            let sent = leg.sends.iter().map(|&index| Memory::of(&transfer.sends[index].1));
            let received =
                leg.receives.iter().map(|&index| Memory::of(&transfer.receives[index].1));
            let pair = mailbox.on_device.pairs.get(&leg.peer).and_then(Option::as_ref);
            if leg.peer == mailbox.rank {
                received.zip(sent).try_for_each(|(to, from)| stream.copy(to, from))?;
            } else if let Some(comm) = pair.filter(|_| *may_use_nccl) {
                let peer = usize::from(leg.peer > mailbox.rank);
                by_nccl.extend(sent.map(|memory| Message { comm, peer, memory, is_sent: true }));
                by_nccl.extend(received.map(|memory| Message {
                    comm,
                    peer,
                    memory,
                    is_sent: false,
                }));
            } else {
                sent_chunks.extend(sent.map(|memory| (leg.peer, memory)));
                received_chunks.extend(received.map(|memory| (leg.peer, memory)));
            }
        }
        let mut route = None;
        if !by_nccl.is_empty() {
            nccl::exchange(stream, format!("{} at {site}", call.op.source_name()), &by_nccl)?;
            route = Some(DeviceRoute::Nccl);
        }
        if !sent_chunks.is_empty() || !received_chunks.is_empty() {
            mailbox.transfer_in_rounds(site, stream, [&sent_chunks, &received_chunks])?;
            route = Some(DeviceRoute::Staged);
        }
        Ok(route)
    }

    /// Accounts for messages that have gone, and leaves them with no peer.
    fn cross_off(
        &mut self,
        transfer: &mut DeviceTransfer<'_>,
        Agreed { leg, envelopes, .. }: &Agreed,
        mut arrived: impl FnMut(usize, Arrival),
    ) -> Result<()> {
        let context = self.context_of(transfer.call);
        for &index in &leg.sends {
            let ((to, buffer), tag) =
                (&mut transfer.sends[index], transfer.call.tags_sent()[index]);
            trace::sent(self.mailbox.settings, leg.peer, context, tag, buffer.shape());
            *to = Some(NOBODY);
        }
        for (&index, envelope) in leg.receives.iter().zip(envelopes) {
            let (from, buffer) = &mut transfer.receives[index];
            let (tag, thread) = (envelope.tag, envelope.thread());
            let arrival = Arrival { from: leg.peer, tag, is_on_device: true, thread };
            arrived(index, self.account_for(context, buffer.shape(), arrival)?);
            *from = Some(NOBODY);
        }
        Ok(())
    }
}

impl Agreed {
    fn new(leg: Leg, own: &Proposal, Match { theirs, pairing }: Match) -> Self {
        let receives = pairing.iter().map(|&index| leg.receives[index]).collect();
        let may_use_nccl = [own, &theirs].iter().all(|proposal| proposal.head.offers_nccl == 1);
        Self { leg: Leg { receives, ..leg }, envelopes: theirs.sends, may_use_nccl }
    }
}
