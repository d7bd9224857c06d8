//! The messages that have come to a rank, and what it knows of peers that will send no more.
//!
//! A receive that has waited a while asks its source to say when it finishes. The answer is a farewell,
//! which MPI delivers after all of that rank's messages. So ranks that never wait never exchange any.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use super::envelope::{Envelope, Kind};
use super::wanted::{Wanted, arrival};
use super::{Arrival, ENVELOPE, ENVELOPE_TAG, MOST_INLINE, PAYLOAD_TAG, QUESTION_TAG};
use crate::error::{Error, Result};
use crate::mpi::{Comm, Pending};

const PATIENCE: Duration = Duration::from_millis(200);

pub struct Inbox {
    /// Messages that arrived while this rank waited for another, and those that it sent to itself.
    pub early: VecDeque<(usize, Envelope, Vec<u8>)>,
    buffer: Vec<u8>,
    /// The peers that have been asked to say when they finish, and have not yet.
    asked: HashSet<usize>,
    /// Those that have, each with its reason.
    finished: HashMap<usize, String>,
    /// Questions, farewells and greetings that MPI may still be sending.
    notes: Vec<Pending<u8>>,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            early: VecDeque::new(),
            buffer: vec![0; ENVELOPE + MOST_INLINE],
            asked: HashSet::new(),
            finished: HashMap::new(),
            notes: Vec::new(),
        }
    }

    /// Gives a receive its message, if that has come already.
    #[inline]
    pub fn take_early(&mut self, wanted: &mut Wanted<'_>) -> Option<Result<Arrival>> {
        let matches = |(from, envelope, _): &(_, _, _)| wanted.matches(*from, envelope);
        let (from, envelope, data) = self.early.remove(self.early.iter().position(matches)?)?;
        Some(wanted.fill(from, &envelope, &data))
    }

    /// Takes messages from MPI until the wanted one comes, and keeps the others for later. `senders` are
    /// all the peers that could send it.
    #[inline]
    pub fn await_from(
        &mut self,
        comm: Comm,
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
            let from =
                comm.receive_short((wanted.from, ENVELOPE_TAG), &mut self.buffer, PATIENCE, ask)?;
            let envelope = Envelope::read(&self.buffer);
            let bytes = envelope.bytes as usize;
            if wanted.matches(from, &envelope) && bytes <= MOST_INLINE {
                return wanted.fill(from, &envelope, &self.buffer[ENVELOPE..][..bytes]);
            }
            if wanted.matches(from, &envelope) && wanted.check(from, &envelope).is_ok() {
                comm.receive(Some(from), PAYLOAD_TAG, wanted.device.unwrap_or(wanted.data.into()))?;
                return Ok(arrival(from, &envelope, wanted.device.is_some()));
            }
            // Even a message that is refused is taken whole, so that its sender can go on to its own error.
            let mut data = vec![0; bytes];
            if bytes <= MOST_INLINE {
                data.copy_from_slice(&self.buffer[ENVELOPE..][..bytes]);
            } else {
                comm.receive(Some(from), PAYLOAD_TAG, (&mut data[..]).into())?;
            }
            if wanted.matches(from, &envelope) {
                return wanted.fill(from, &envelope, &data);
            }
            self.keep(from, envelope, data);
        }
    }

    /// Sends an envelope that has no data, without waiting.
    pub fn send_note(&mut self, comm: Comm, to: usize, envelope: Envelope) -> Result<()> {
        self.notes.push(comm.start_sending(to, ENVELOPE_TAG, envelope.to_vec())?);
        Ok(())
    }

    /// For a rank that has finished: answers the peers that ask, and takes in what they send.
    pub fn answer(&mut self, comm: Comm, reason: &str) -> Result<()> {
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
            self.early.push_back((from, envelope, data));
        }
    }

    fn check_not_abandoned(&self, senders: impl Iterator<Item = usize> + Clone) -> Result<()> {
        if !senders.clone().all(|peer| self.finished.contains_key(&peer)) {
            return Ok(());
        }
        Err(match senders.collect::<Vec<_>>()[..] {
            [peer] => Error::Abandoned {
                peer: format!("rank {peer}"),
                reason: self.finished[&peer].clone(),
            },
            _ => Error::Abandoned {
                peer: "the other ranks".into(),
                reason: "all of them have finished".into(),
            },
        })
    }
}
