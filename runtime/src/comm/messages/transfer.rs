//! Drives one call's sends and receives together, so that none waits for another.

use std::time::Duration;

use super::carriers::{Carriers, Streams};
use super::envelope::Label;
use super::inbox::Inbox;
use super::parcel::Letter;
use super::post::QUESTION_TAG;
use super::receiving::Receiving;
use super::sending::Sending;
use super::wanted::Wanted;
use crate::error::{Error, Result};
use crate::mpi::{Comm, Sends};
use crate::transport::shared::Waiter;

/// After this long, a receive asks its source to say when it finishes.
const PATIENCE: Duration = Duration::from_millis(200);
/// How long a call that has failed waits for peers to take what it is sending.
const GRACE: Duration = Duration::from_secs(1);

/// Who a call's messages can come from, in the mailbox's numbering.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub rank: usize,
    pub size: usize,
    /// The ranks that a receive from any source waits for, unless that is all of them.
    pub group: Option<&'a [i64]>,
}

pub struct Transfer<'t, 'a> {
    pub party: Party<'t>,
    pub label: &'t Label,
    /// Those for one peer follow one another.
    pub letters: &'t [Letter<'t>],
    pub wanted: &'t mut [Wanted<'a>],
}

impl Transfer<'_, '_> {
    /// A rank that is alone has no carriers.
    #[inline]
    pub fn run(self, inbox: &mut Inbox, carriers: Option<&mut Carriers>) -> Result<()> {
        let Self { party, label, letters, wanted } = self;
        let mut receiving = Receiving::new(inbox, wanted);
        receiving.start();
        let mut sending = Sending::new(label);
        for queue in letters.chunk_by(|one, next| one.to == next.to) {
            if queue[0].to != party.rank {
                sending.add(queue[0].to, queue);
                continue;
            }
            for letter in queue {
                receiving.deliver(party.rank, &letter.envelope, label, letter.data);
            }
        }
        match carriers {
            Some(Carriers { waiter, streams }) => {
                let outcome = waiter.comm.with_sends(|sends| {
                    drive(party, waiter, streams, sends, &mut sending, &mut receiving)
                });
                // A peer may wait for the rest of a stream, which nothing else must pass for.
                outcome.map_err(|error| if sending.is_done() { error } else { error.fatal() })
            }
            None => {
                party.check_senders(&mut receiving);
                receiving.fault.map_or(Ok(()), Err)
            }
        }
    }
}

#[inline]
fn drive<'a>(
    party: Party<'_>,
    waiter: &Waiter,
    streams: &mut Streams,
    sends: &mut Sends<'a>,
    sending: &mut Sending<'a>,
    receiving: &mut Receiving<'_, '_>,
) -> Result<()> {
    let comm = &waiter.comm;
    let mut pace = waiter.pace();
    let mut has_asked = false;
    loop {
        let has_sent = sending.advance(comm, streams, sends, pace.is_long())?;
        let has_received = receiving.advance(comm, streams)?;
        // Both are asked, since that is what moves MPI on.
        let is_mpi_done = sends.are_done()? & streams.post.lets_go(pace.waited())?;
        let is_over = sending.is_done() && receiving.is_done() && is_mpi_done;
        if is_over || (receiving.fault.is_some() && pace.waited() > GRACE) {
            return receiving.fault.take().map_or(Ok(()), Err);
        }
        if has_sent || has_received {
            pace = waiter.pace();
            continue;
        }
        if pace.is_long() {
            party.check_senders(receiving);
        }
        if pace.waited() > PATIENCE && !std::mem::replace(&mut has_asked, true) {
            party.ask_senders(comm, streams, receiving)?;
        }
        pace.pause(is_mpi_done)?;
    }
}

impl Party<'_> {
    /// The other ranks that could send to a receive from this source.
    fn senders(self, source: Option<usize>) -> impl Iterator<Item = usize> + Clone {
        let (range, listed) = match (source, self.group) {
            (Some(from), _) => (from..from + 1, &[][..]),
            (None, Some(members)) => (0..0, members),
            (None, None) => (0..self.size, &[][..]),
        };
        let listed = listed.iter().map(|&member| member as usize);
        range.chain(listed).filter(move |&peer| peer != self.rank)
    }

    /// Fails the call if one of its messages will never come.
    fn check_senders(self, receiving: &mut Receiving<'_, '_>) {
        let check = |source| receiving.inbox.check_senders(self.senders(source));
        let outcome: Result<(), Error> = receiving.sources().try_for_each(check);
        if let Err(fault) = outcome {
            receiving.fault = Some(fault);
        }
    }

    #[cold]
    fn ask_senders(
        self,
        comm: &Comm,
        streams: &mut Streams,
        receiving: &mut Receiving<'_, '_>,
    ) -> Result<()> {
        let senders: Vec<_> = receiving.sources().flat_map(|source| self.senders(source)).collect();
        for peer in senders.into_iter().filter(|&peer| receiving.inbox.should_ask(peer)) {
            streams.post.send_and_leave(comm, peer, QUESTION_TAG, vec![0])?;
        }
        Ok(())
    }
}
