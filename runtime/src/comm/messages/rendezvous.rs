//! Finds the peers that are in the matching call right now, so that a GPU's messages can go by NCCL or in chunks.
//!
//! NCCL has no tags and no buffers: a send holds its stream up until the receive runs. So each rank first sends
//! each peer a proposal, waits a while for the peers', and then sends each a verdict. Two ranks go ahead only if
//! each has accepted the other's proposal. All else travels as ordinary messages, so no timing can make it wrong.
//!
//! These notes keep their order with the ordinary messages, and none needs anything from the device.

use std::time::{Duration, Instant};

use hlolink_contract::Mpi;

use super::carriers::Carriers;
use super::envelope::{Envelope, Kind, Label};
use super::inbox::Inbox;
use super::mailbox::Mailbox;
use super::matcher::Pattern;
use super::parcel::Letter;
use super::party::{self, Party};
use super::proposals::{Proposal, Verdict};
use super::receiving::Receiving;
use crate::error::Result;
use crate::hash::{hash, mix};
use crate::settings::GpuRoute;

/// How long a call holds its sends back for a peer that is late.
const PATIENCE: Duration = Duration::from_millis(30);
const PATIENCE_IF_NCCL_IS_ASKED_FOR: Duration = Duration::from_secs(2);
/// The same for a call whose peers have not come before. They may be on a CPU, or use `irecv`.
const PATIENCE_AFTER_A_MISS: Duration = Duration::from_micros(100);

/// A peer's proposal that fits.
pub struct Match {
    pub theirs: Proposal,
    /// For each of its sends, the index of the own proposal's receive.
    pub pairing: Vec<usize>,
}

enum Prospect {
    Unknown,
    Hopeless,
    Fits(Match),
}

impl Mailbox {
    /// Numbers the proposals, and gives the match for each that both sides have accepted. No peer is this rank.
    pub(super) fn rendezvous(
        &mut self,
        site: &str,
        proposals: &mut [(usize, Proposal)],
    ) -> Result<Vec<Option<Match>>> {
        self.on_device.proposals += 1;
        let closes = self.on_device.proposals;
        for (peer, own) in proposals.iter_mut() {
            own.head.number = closes;
            self.send_note(*peer, Kind::Proposal, &own.to_bytes())?;
        }
        let mut matches = self.await_proposals(site, proposals)?;
        let verdict = |found: &Option<Match>| Verdict {
            closes,
            accepts: found.as_ref().map_or(0, |found| found.theirs.head.number),
        };
        for (&(peer, _), found) in proposals.iter().zip(&matches) {
            self.send_note(peer, Kind::Verdict, bytemuck::bytes_of(&verdict(found)))?;
        }
        for (&(peer, _), found) in
            proposals.iter().zip(&mut matches).filter(|(_, found)| found.is_some())
        {
            let own = verdict(found);
            let is_accepted = self.listen(&[peer], |inbox, _| inbox.heard[&peer].answer(own))?;
            found.take_if(|_| !is_accepted);
        }
        Ok(matches)
    }

    /// Gives a peer some bytes, and waits for its own. The two must have accepted each other's proposals.
    pub(super) fn swap(&mut self, peer: usize, own: &[u8]) -> Result<Vec<u8>> {
        self.send_note(peer, Kind::SetUp, own)?;
        let pattern = Pattern::new(Kind::SetUp, 0, Some(peer), None);
        self.listen(&[peer], |inbox, _| inbox.early.take(pattern).map(|note| note.data))
    }

    fn await_proposals(
        &mut self,
        site: &str,
        proposals: &[(usize, Proposal)],
    ) -> Result<Vec<Option<Match>>> {
        let peers: Vec<_> = proposals.iter().map(|&(peer, _)| peer).collect();
        let call = peers.iter().fold(hash(site.as_bytes()), |call, &peer| mix(call, peer as u64));
        let misses = self.on_device.misses.remove(&call).unwrap_or(0);
        let patience = match proposals {
            // It holds nobody up.
            [(_, only)] if only.sends.is_empty() => Duration::MAX,
            // It tries in earnest again, ever more rarely.
            _ if misses > 0 && 4u64.pow(misses.ilog(4)) != misses => PATIENCE_AFTER_A_MISS,
            _ if self.settings.gpu_route == GpuRoute::Nccl => PATIENCE_IF_NCCL_IS_ASKED_FOR,
            _ => PATIENCE,
        };
        let prospects = self.listen(&peers, |inbox, waited| {
            let look = |(peer, own): &(usize, Proposal)| prospect(inbox, *peer, own);
            let prospects: Vec<_> = proposals.iter().map(look).collect();
            (waited > patience || !prospects.iter().any(Prospect::is_unknown)).then_some(prospects)
        })?;
        if prospects.iter().any(Prospect::is_unknown) {
            self.on_device.misses.insert(call, misses + 1);
        }
        let into_match = |prospect| match prospect {
            Prospect::Fits(found) => Some(found),
            Prospect::Unknown | Prospect::Hopeless => None,
        };
        Ok(prospects.into_iter().map(into_match).collect())
    }

    fn send_note(&mut self, to: usize, kind: Kind, data: &[u8]) -> Result<()> {
        let mut envelope = Envelope::note(kind, 0);
        envelope.bytes = data.len() as u64;
        let sends = self.post(&[Letter { to, envelope, data, device: None }], &Label::new(""))?;
        self.carriers.as_mut().map_or(Ok(()), |carriers| carriers.streams.post.leave(sends))
    }

    /// Takes in what these peers send until `outcome` gives something. That also gets the time so far.
    fn listen<T>(
        &mut self,
        peers: &[usize],
        mut outcome: impl FnMut(&mut Inbox, Duration) -> Option<T>,
    ) -> Result<T> {
        let Carriers { waiter, streams } = self.carriers.as_mut().expect("the rank has peers");
        let (comm, party) = (&waiter.comm, Party { rank: self.rank, size: self.size, group: None });
        let mut receiving = Receiving::new(&mut self.inbox, &mut []);
        let (start, mut pace) = (Instant::now(), waiter.pace());
        loop {
            let mut has_moved = false;
            for &peer in peers {
                has_moved |= receiving.take_from(comm, streams, Some(peer))?;
            }
            let waited = start.elapsed();
            if receiving.is_done()
                && let Some(value) = outcome(receiving.inbox, waited)
            {
                return Ok(value);
            }
            if has_moved {
                continue;
            }
            if pace.is_long() {
                self.requests.advance(comm, streams, &mut receiving, |_| true)?;
            }
            for &peer in peers.iter().filter(|_| waited > party::PATIENCE) {
                party.ask_senders(comm, streams, receiving.inbox, Some(peer))?;
            }
            pace.pause(true)?;
        }
    }
}

impl Prospect {
    fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }
}

/// Whether an ordinary message that has come is one that a receive of the proposal takes.
pub fn is_forestalled(inbox: &Inbox, peer: usize, own: &Proposal) -> bool {
    own.receives.iter().any(|wanted| {
        let tag = Some(wanted.tag).filter(|&tag| tag != Mpi::ANY_TAG);
        inbox.early.has(Pattern::new(Kind::Message, wanted.context, Some(peer), tag))
    })
}

/// The match of two proposals, if they fit, and no older message or receive comes between them.
pub fn matched(inbox: &Inbox, peer: usize, own: &Proposal, theirs: &Proposal) -> Option<Match> {
    let is_wanted_earlier = theirs.sends.iter().any(|sent| inbox.posted.wants(peer, sent));
    if is_wanted_earlier || is_forestalled(inbox, peer, own) {
        return None;
    }
    Some(Match { pairing: own.pairing_with(theirs)?, theirs: theirs.clone() })
}

fn prospect(inbox: &Inbox, peer: usize, own: &Proposal) -> Prospect {
    let has_finished = || inbox.check_senders(std::iter::once(peer)).is_err();
    match inbox.heard.get(&peer).and_then(|heard| heard.open_to(own.head.number)) {
        Some(theirs) => {
            matched(inbox, peer, own, theirs).map_or(Prospect::Hopeless, Prospect::Fits)
        }
        None if is_forestalled(inbox, peer, own) || has_finished() => Prospect::Hopeless,
        None => Prospect::Unknown,
    }
}
