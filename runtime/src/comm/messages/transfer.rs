//! Drives one call's sends and receives together, so that none waits for another.

use std::time::Duration;

use super::carriers::{Carriers, Streams};
use super::envelope::Label;
use super::inbox::Inbox;
use super::manner::Manner;
use super::parcel::Letter;
use super::party::{PATIENCE, Party};
use super::receiving::Receiving;
use super::requests::Requests;
use super::sending::Sending;
use super::wanted::Wanted;
use crate::error::Result;
use crate::mpi::Sends;
use crate::transport::shared::Waiter;

/// How long a call that has failed waits for peers to take what it is sending.
const GRACE: Duration = Duration::from_secs(1);

pub struct Transfer<'t, 'a> {
    pub party: Party<'t>,
    pub label: &'t Label,
    /// Those for one peer follow one another.
    pub letters: &'t [Letter<'t>],
    pub manner: Manner,
    pub wanted: &'t mut [Wanted<'a>],
    /// They move on whenever the call has to wait, since a peer may be waiting for one of them.
    pub requests: &'t mut Requests,
}

impl Transfer<'_, '_> {
    /// A rank that is alone has no carriers.
    #[inline]
    pub fn run(self, inbox: &mut Inbox, carriers: Option<&mut Carriers>) -> Result<()> {
        let Self { party, label, letters, manner, wanted, requests } = self;
        let mut sending = Sending::new(label, manner);
        let mut receiving = Receiving::new(inbox, wanted);
        receiving.start();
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
                    drive(party, waiter, streams, sends, &mut sending, &mut receiving, requests)
                });
                // A peer may wait for the rest of a stream, which nothing else must pass for, or write into a result.
                let can_return = sending.is_done() && !receiving.is_being_written;
                outcome.map_err(|error| if can_return { error } else { error.fatal() })
            }
            None => {
                check_senders(party, &mut receiving);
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
    requests: &mut Requests,
) -> Result<()> {
    let comm = &waiter.comm;
    let mut pace = waiter.pace();
    let mut has_asked = false;
    receiving.inbox.early.backlog.tell_senders(comm, &mut streams.post)?;
    loop {
        let has_sent = sending.advance(comm, streams, sends, pace.is_long())?;
        // Help needs a core of its own.
        receiving.accepts_help = sending.is_done() && !waiter.is_crowded;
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
            // That leaves the pace as it is, or a busy peer could hide one that has finished.
            if !requests.is_empty() {
                requests.advance(comm, streams, receiving, |peer| sending.is_done_with(peer))?;
            }
            check_senders(party, receiving);
        }
        if pace.waited() > PATIENCE && !std::mem::replace(&mut has_asked, true) {
            for source in Vec::from_iter(receiving.sources()) {
                party.ask_senders(comm, streams, receiving.inbox, source)?;
            }
        }
        pace.pause(is_mpi_done)?;
    }
}

/// Fails the call if one of its messages will never come.
fn check_senders(party: Party<'_>, receiving: &mut Receiving<'_, '_>) {
    let check = |source| party.check_senders(receiving.inbox, source);
    let outcome = receiving.sources().try_for_each(check);
    if let Err(fault) = outcome {
        receiving.fault = Some(fault);
    }
}
