//! All the messages of one root: sends and receives them, and at the end finds those that were lost.

use super::envelope::{ENVELOPE, ENVELOPE_TAG, Envelope, Kind, MOST_INLINE, PAYLOAD_TAG};
use super::inbox::Inbox;
use super::matcher::Early;
use super::wanted::{Arrival, Wanted};
use crate::error::{Error, Result};
use crate::mpi::{Comm, Pending, Span};
use crate::pairing::{Crossings, Names, Thread};
use crate::settings::Settings;

pub struct Mailbox {
    pub(super) settings: &'static Settings,
    /// `None` for a rank that is alone.
    comm: Option<Comm>,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The host's thread that its calls are for.
    pub thread: Thread,
    /// Whether it ends before the program does.
    pub is_freed: bool,
    pub(super) crossings: Crossings,
    inbox: Inbox,
    outgoing: Vec<u8>,
    /// The messages that this rank has sent, less those that it has received.
    pub(super) balance: i64,
    /// While the ranks add up their balances.
    tally: Option<Pending<i64>>,
}

/// A message that is ready to go, with its peer in the mailbox's numbering.
pub(super) struct Letter<'a> {
    pub to: usize,
    pub envelope: Envelope,
    pub data: &'a [u8],
    pub device: Option<Span<'a>>,
}

impl Mailbox {
    pub fn new(comm: Option<Comm>, names: Names, settings: &'static Settings) -> Result<Self> {
        let (rank, size) = comm.as_ref().map_or(Ok((0, 1)), Comm::place)?;
        Ok(Self {
            settings,
            comm,
            rank,
            size,
            thread: Thread::default(),
            is_freed: false,
            crossings: Crossings::default(),
            inbox: Inbox::new(names),
            outgoing: vec![0; ENVELOPE + MOST_INLINE],
            balance: 0,
            tally: None,
        })
    }

    /// For a rank that has left: tells peers that wait for it, and fails if a message has come that it
    /// will never receive. Gives true once it expects no word from any peer.
    pub fn answer_peers(&mut self, reason: &str) -> Result<bool> {
        if let Some(comm) = &self.comm {
            self.inbox.answer(comm, reason)?;
        }
        let mut lost = self.inbox.early.iter().filter(|early| early.envelope.is(Kind::Message));
        let Some(first) = lost.next() else { return Ok(self.inbox.is_answered()) };
        Err(Error::Mismatch(format!(
            "{}; {} sent {} with tag {}",
            self.never_received(1 + lost.count() as i64),
            self.inbox.names.of(first.from),
            first.envelope.describe(),
            first.envelope.tag
        )))
    }

    /// One step of adding up the ranks' balances, which shows a lost message that is still on its way.
    /// Gives true once every rank has got here.
    pub fn tally(&mut self) -> Result<bool> {
        let Some(comm) = &self.comm else { return Ok(true) };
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
            Some(lost) => Err(Error::Mismatch(self.never_received(lost))),
        }
    }

    /// Whether any message has come that no receive has taken yet.
    pub(super) fn has_early_messages(&self) -> bool {
        !self.inbox.early.is_empty()
    }

    pub(super) fn greet(&mut self, to: usize, context: u64) -> Result<()> {
        let Some(comm) = &self.comm else { return Ok(()) };
        self.inbox.send_note(comm, to, Envelope::greeting(context))
    }

    /// Sends and receives at once. A receive from any source waits for the `group`, or else for all ranks.
    #[inline]
    pub(super) fn transfer(
        &mut self,
        letter: Option<Letter<'_>>,
        mut wanted: Option<Wanted<'_>>,
        group: Option<&[i64]>,
    ) -> Result<Option<Arrival>> {
        let Self { ref comm, rank, size, ref mut inbox, ref mut outgoing, .. } = *self;
        let receive = |inbox: &mut Inbox, wanted: Option<Wanted<'_>>| {
            wanted
                .map(|wanted| receive(comm.as_ref(), inbox, wanted, (rank, size), group))
                .transpose()
        };
        let Some(Letter { to, envelope, data, device }) = letter else {
            return receive(inbox, wanted);
        };
        let Some(comm) = comm.as_ref().filter(|_| to != rank) else {
            if let Some(wanted) = &mut wanted
                && inbox.early.is_empty()
                && wanted.pattern.matches(rank, &envelope)
            {
                return wanted.fill(inbox.names.of(rank), &envelope, data).map(Some);
            }
            inbox.early.add(Early { from: rank, envelope, data: data.into() });
            return receive(inbox, wanted);
        };
        let (inline, after) = data.split_at(if data.len() <= MOST_INLINE { data.len() } else { 0 });
        outgoing[..ENVELOPE].copy_from_slice(bytemuck::bytes_of(&envelope));
        outgoing[ENVELOPE..][..inline.len()].copy_from_slice(inline);
        let parts = [
            (ENVELOPE_TAG, outgoing[..ENVELOPE + inline.len()].into()),
            (PAYLOAD_TAG, device.unwrap_or(after.into())),
        ];
        comm.send_during(to, &parts, || receive(inbox, wanted))
    }

    fn never_received(&self, count: i64) -> String {
        let event =
            if self.is_freed { "a communicator was freed" } else { "the program has ended" };
        format!("{event}, but {count} of the messages sent were never received")
    }
}

#[inline]
fn receive(
    comm: Option<&Comm>,
    inbox: &mut Inbox,
    mut wanted: Wanted<'_>,
    (rank, size): (usize, usize),
    group: Option<&[i64]>,
) -> Result<Arrival> {
    if let Some(arrival) = inbox.take_early(&mut wanted) {
        return arrival;
    }
    // Those who could send it are a range of the mailbox's ranks, or else some that are listed.
    let (range, listed) = match (wanted.pattern.from, group) {
        (Some(from), _) => (from..from + 1, &[][..]),
        (None, Some(members)) => (0..0, members),
        (None, None) => (0..size, &[][..]),
    };
    let listed = listed.iter().map(|&member| member as usize);
    let senders = range.chain(listed).filter(|&peer| peer != rank);
    match comm {
        Some(comm) if senders.clone().next().is_some() => inbox.await_from(comm, wanted, senders),
        _ => Err(Error::Mismatch(
            "it would wait for ever: only this rank could send the message, and it has not".into(),
        )),
    }
}
