//! All the messages of one root: sends and receives them, and at the end finds those that were lost.

use super::backlog::Holds;
use super::carriers::{Carrier, Carriers, Streams};
use super::device_state::DeviceState;
use super::envelope::{Envelope, Kind, Label};
use super::inbox::Inbox;
use super::manner::Manner;
use super::matcher::Early;
use super::parcel::Letter;
use super::party::Party;
use super::post::QUESTION_TAG;
use super::receiving::Receiving;
use super::requests::Requests;
use super::sending::send_without_waiting;
use super::transfer::Transfer;
use super::wanted::Wanted;
use crate::comm::trials::Trials;
use crate::error::{Error, Result};
use crate::mpi::{self, Comm, Pending};
use crate::pairing::{Crossings, Names, Thread};
use crate::settings::Settings;
use crate::transport::shared::MOST_IN_PARCEL;

pub struct Mailbox {
    pub(super) settings: &'static Settings,
    /// `None` for a rank that is alone.
    pub(super) carriers: Option<Carriers>,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The host's thread that its calls are for.
    pub thread: Thread,
    /// Whether it ends before the program does.
    is_freed: bool,
    pub(super) crossings: Crossings,
    pub(super) inbox: Inbox,
    pub(super) requests: Requests,
    pub(super) on_device: DeviceState,
    holds: Holds,
    trials: Trials,
    /// The messages that this rank has sent, less those that it has received.
    pub(super) balance: i64,
    /// While the ranks add up their balances.
    tally: Option<Pending<i64>>,
}

impl Mailbox {
    pub fn new(
        carriers: Option<Carriers>,
        names: Names,
        settings: &'static Settings,
    ) -> Result<Self> {
        let (rank, size) =
            carriers.as_ref().map_or(Ok((0, 1)), |carriers| carriers.comm().place())?;
        Ok(Self {
            settings,
            carriers,
            rank,
            size,
            thread: Thread::default(),
            is_freed: false,
            crossings: Crossings::default(),
            inbox: Inbox::new(names),
            requests: Requests::default(),
            on_device: DeviceState::default(),
            holds: Holds::default(),
            trials: Trials::default(),
            balance: 0,
            tally: None,
        })
    }

    /// Notes that it ends before the program does, and gives back what only calls need.
    pub fn free(&mut self) {
        self.is_freed = true;
        self.on_device = DeviceState::default();
    }

    /// For a rank that has left: tells peers that wait for it, and fails if it has an open request, or if a
    /// message has come that it will never receive. Gives true once it expects no word from any peer.
    pub fn answer_peers(&mut self, reason: &str) -> Result<bool> {
        self.requests.check_none_is_open(self.ending())?;
        if let Some(carriers) = &mut self.carriers {
            while let Some((peer, _)) = carriers.comm().try_receive(None, QUESTION_TAG)? {
                carriers.send_note(peer, Envelope::note(Kind::Farewell, 0), Label::new(reason))?;
            }
            self.holds.look(carriers.comm())?;
            take_until_quiet(carriers, &mut self.inbox, |comm, streams, receiving| {
                receiving.take_from(comm, streams, None)
            })?;
        }
        let mut lost = self.inbox.early.iter().filter(|early| early.envelope.is(Kind::Message));
        let Some(first) = lost.next() else { return Ok(self.inbox.is_answered()) };
        Err(Error::Mismatch(format!(
            "{}; {} sent {} with tag {}",
            self.never_received(1 + lost.count() as i64),
            self.inbox.names.of(first.from),
            first.envelope.describe(&first.label),
            first.envelope.tag
        )))
    }

    /// One step of adding up the ranks' balances, which shows a lost message that is still on its way.
    /// Gives true once every rank has got here.
    pub fn tally(&mut self) -> Result<bool> {
        let Some(carriers) = &mut self.carriers else { return Ok(true) };
        let tally = match &mut self.tally {
            Some(tally) => tally,
            // No op makes a collective on this duplicate, so this can match none of a peer's.
            unstarted => unstarted.insert(carriers.comm().start_sum(self.balance)?),
        };
        match tally.sum()? {
            Some(0) if carriers.streams.post.is_idle()? => {
                self.tally = None;
                Ok(true)
            }
            Some(0) | None => Ok(false),
            Some(lost) => Err(Error::Mismatch(self.never_received(lost))),
        }
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Moves the requests on until they have to wait.
    pub(super) fn advance_requests(&mut self) -> Result<()> {
        if self.requests.is_empty() {
            return Ok(());
        }
        self.send_finished_downloads()?;
        if let Some(carriers) = &mut self.carriers {
            take_until_quiet(carriers, &mut self.inbox, |comm, streams, receiving| {
                self.requests.advance(comm, streams, receiving, |_| true)
            })?;
        }
        self.upload_arrivals()
    }

    /// Sends letters to one rank without waiting, and gives what MPI has yet to finish.
    pub(super) fn post(
        &mut self,
        letters: &[Letter<'_>],
        label: &Label,
    ) -> Result<Vec<Pending<u8>>> {
        if let (Some(Carriers { waiter, streams }), Some(first)) =
            (&mut self.carriers, letters.first())
            && first.to != self.rank
        {
            return send_without_waiting(&waiter.comm, streams, first.to, letters, label);
        }
        for &Letter { to, envelope, data, .. } in letters {
            self.inbox.keep(Early::new(to, &envelope, label, data.into()));
        }
        Ok(Vec::new())
    }

    pub(super) fn greet(&mut self, to: usize, context: u64) -> Result<()> {
        let Some(carriers) = &mut self.carriers else { return Ok(()) };
        carriers.send_note(to, Envelope::note(Kind::Greeting, context), Label::new(""))
    }

    /// Sends and receives at once. A receive from any source waits for the `group`, or else for all ranks.
    #[inline]
    pub(super) fn transfer(
        &mut self,
        site: &str,
        letters: &mut [Letter<'_>],
        wanted: &mut [Wanted<'_>],
        group: Option<&[i64]>,
    ) -> Result<Carrier> {
        // The sort is stable, so a peer's letters keep their order.
        letters.sort_by_key(|letter| letter.to);
        let party = Party { rank: self.rank, size: self.size, group };
        let are_short = letters.iter().all(|letter| letter.data.len() < MOST_IN_PARCEL);
        let manner = if are_short {
            Manner::default()
        } else {
            Manner::of(site, letters, wanted, &mut self.trials)
        };
        let (label, requests) = (&Label::new(site), &mut self.requests);
        let transfer = Transfer { party, label, letters, manner, wanted, requests };
        transfer.run(&mut self.inbox, self.carriers.as_mut())?;
        if self.holds.is_due(letters.iter().map(|letter| letter.envelope.counted_bytes()).sum()) {
            self.wait_while_held(letters)?;
        }
        Ok(self
            .carriers
            .as_mut()
            .map_or(Carrier::Memory, |carriers| carriers.streams.take_slowest()))
    }

    /// Waits until no receiver of these letters has too many of this rank's.
    #[cold]
    fn wait_while_held(&mut self, letters: &[Letter<'_>]) -> Result<()> {
        let Some(comm) = self.carriers.as_ref().map(|carriers| carriers.comm().clone()) else {
            return Ok(());
        };
        mpi::patiently(|_| {
            self.holds.look(&comm)?;
            self.advance_requests()?;
            let is_held = |letter: &Letter<'_>| {
                letter.envelope.counted_bytes() > 0 && self.holds.is_held_by(letter.to)
            };
            Ok(!letters.iter().any(is_held))
        })
    }

    fn never_received(&self, count: i64) -> String {
        format!("{}, but {count} of the messages sent were never received", self.ending())
    }

    fn ending(&self) -> &'static str {
        if self.is_freed { "a communicator was freed" } else { "the program has ended" }
    }
}

/// Has `take` move what has come to the inbox. It stops short of a peer that never stops sending.
fn take_until_quiet(
    Carriers { waiter, streams }: &mut Carriers,
    inbox: &mut Inbox,
    mut take: impl FnMut(&Comm, &mut Streams, &mut Receiving<'_, '_>) -> Result<bool>,
) -> Result<()> {
    const MOST_PARCELS: usize = 4096;
    let mut receiving = Receiving::new(inbox, &mut []);
    let mut pace = waiter.pace();
    let (mut parcels, mut misses) = (0, 0);
    // MPI's first miss says nothing.
    while (parcels < MOST_PARCELS && misses < 2) || !receiving.is_done() {
        if take(&waiter.comm, streams, &mut receiving)? {
            (parcels, misses) = (parcels + 1, 0);
        } else {
            misses += 1;
            if !receiving.is_done() {
                pace.pause(true)?;
            }
        }
    }
    Ok(())
}
