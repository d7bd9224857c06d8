//! The messages that have come to a rank, and what it knows of peers that will send no more.
//!
//! A receive that has waited a while asks its source to say when it finishes. The answer is a farewell,
//! which MPI delivers after all of that rank's messages. So ranks that never wait never exchange any.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::envelope::{
    ENVELOPE, ENVELOPE_TAG, Envelope, Kind, MOST_INLINE, PAYLOAD_TAG, QUESTION_TAG,
};
use super::matcher::{Early, Matcher};
use super::wanted::{Arrival, Wanted};
use crate::error::{Error, Result};
use crate::mpi::{Comm, Pending};
use crate::pairing::Names;

const PATIENCE: Duration = Duration::from_millis(200);

pub struct Inbox {
    /// Messages that arrived while this rank waited for another, and those that it sent to itself.
    pub early: Matcher,
    pub names: Names,
    buffer: Vec<u8>,
    /// The peers that have been asked to say when they finish, and have not yet.
    asked: HashSet<usize>,
    /// Those that have, each with its reason.
    finished: HashMap<usize, String>,
    /// Questions, farewells and greetings that MPI may still be sending.
    notes: Vec<Pending<u8>>,
}

impl Inbox {
    pub fn new(names: Names) -> Self {
        Self {
            early: Matcher::default(),
            names,
            buffer: vec![0; ENVELOPE + MOST_INLINE],
            asked: HashSet::new(),
            finished: HashMap::new(),
            notes: Vec::new(),
        }
    }

    /// Gives a receive its message, if that has come already.
    #[inline]
    pub fn take_early(&mut self, wanted: &mut Wanted<'_>) -> Option<Result<Arrival>> {
        let Early { from, envelope, data } = self.early.take(wanted.pattern)?;
        Some(wanted.fill(self.names.of(from), &envelope, &data))
    }

    /// Takes messages from MPI until the wanted one comes, and keeps the others for later. `senders` are
    /// all the peers that could send it.
    #[inline]
    pub fn await_from(
        &mut self,
        comm: &Comm,
        mut wanted: Wanted<'_>,
        senders: impl Iterator<Item = usize> + Clone,
    ) -> Result<Arrival> {
        loop {
            if !self.finished.is_empty() {
                self.check_not_abandoned(senders.clone())?;
            }
            let ask = || {
                for peer in senders.clone().filter(|peer| !self.finished.contains_key(peer)) {
                    if self.asked.insert(peer) {
                        self.notes.push(comm.start_sending(peer, QUESTION_TAG, vec![0])?);
                    }
                }
                Ok(())
            };
            let source = (wanted.pattern.from, ENVELOPE_TAG);
            let from = comm.receive_short(source, &mut self.buffer, PATIENCE, ask)?;
            let sender = self.names.of(from);
            let envelope = Envelope::read(&self.buffer);
            let bytes = envelope.bytes as usize;
            let is_wanted = wanted.pattern.matches(from, &envelope);
            if is_wanted && bytes <= MOST_INLINE {
                return wanted.fill(sender, &envelope, &self.buffer[ENVELOPE..][..bytes]);
            }
            if is_wanted && wanted.check(sender, &envelope).is_ok() {
                let is_on_device = wanted.device.is_some();
                comm.receive(Some(from), PAYLOAD_TAG, wanted.device.unwrap_or(wanted.data.into()))?;
                return Ok(Arrival::new(from, &envelope, is_on_device));
            }
            // Even a message that is refused is taken whole, so that its sender can go on to its own error.
            let mut data = vec![0; bytes];
            if bytes <= MOST_INLINE {
                data.copy_from_slice(&self.buffer[ENVELOPE..][..bytes]);
            } else {
                comm.receive(Some(from), PAYLOAD_TAG, (&mut data[..]).into())?;
            }
            if is_wanted {
                return wanted.fill(sender, &envelope, &data);
            }
            self.keep(from, envelope, data);
        }
    }

    /// Sends an envelope that has no data, without waiting.
    pub fn send_note(&mut self, comm: &Comm, to: usize, envelope: Envelope) -> Result<()> {
        self.notes.push(comm.start_sending(to, ENVELOPE_TAG, envelope.to_vec())?);
        Ok(())
    }

    /// For a rank that has finished: answers the peers that ask, and takes in what they send.
    pub fn answer(&mut self, comm: &Comm, reason: &str) -> Result<()> {
        while let Some((peer, _)) = comm.try_receive(None, QUESTION_TAG)? {
            self.send_note(comm, peer, Envelope::farewell(reason))?;
        }
        while let Some((peer, bytes)) = comm.try_receive(None, ENVELOPE_TAG)? {
            self.keep(peer, Envelope::read(&bytes), Vec::new());
        }
        Ok(())
    }

    /// Whether every peer that was asked has said farewell.
    pub fn is_answered(&self) -> bool {
        self.asked.is_empty()
    }

    /// Whether MPI has finished with every note.
    pub fn has_sent_notes(&mut self) -> Result<bool> {
        while self.notes.last_mut().map_or(Ok(false), Pending::is_done)? {
            self.notes.pop();
        }
        Ok(self.notes.is_empty())
    }

    fn keep(&mut self, from: usize, envelope: Envelope, data: Vec<u8>) {
        if envelope.is(Kind::Farewell) {
            self.asked.remove(&from);
            self.finished.insert(from, envelope.text());
        } else {
            self.early.add(Early { from, envelope, data });
        }
    }

    fn check_not_abandoned(&self, senders: impl Iterator<Item = usize> + Clone) -> Result<()> {
        if !senders.clone().all(|peer| self.finished.contains_key(&peer)) {
            return Ok(());
        }
        Err(match senders.collect::<Vec<_>>()[..] {
            [peer] => Error::Abandoned {
                peer: self.names.of(peer).to_string(),
                reason: self.finished[&peer].clone(),
            },
            _ => Error::Abandoned {
                peer: "the other ranks".into(),
                reason: "all of them have finished".into(),
            },
        })
    }
}
