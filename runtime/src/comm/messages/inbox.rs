//! The messages that have come to a rank early, and what it knows of peers that will send no more.
//!
//! A receive that has waited a while asks its source to say when it finishes. The answer is a farewell,
//! which comes after all of that rank's messages. So ranks that never wait never exchange any.

use std::collections::{HashMap, HashSet};

use super::envelope::Kind;
use super::matcher::{Early, Matcher, Pattern};
use super::posted::{Posted, Ticket};
use super::proposals::Heard;
use crate::error::{Error, Result};
use crate::pairing::Names;

pub struct Inbox {
    /// Messages that arrived while this rank waited for another, and those that it sent to itself.
    pub early: Matcher,
    pub posted: Posted,
    pub names: Names,
    /// What each peer on a GPU has proposed.
    pub heard: HashMap<usize, Heard>,
    /// The peers that have been asked to say when they finish, and have not yet.
    asked: HashSet<usize>,
    /// Those that have, each with its reason.
    finished: HashMap<usize, String>,
}

impl Inbox {
    pub fn new(names: Names) -> Self {
        Self {
            early: Matcher::default(),
            posted: Posted::default(),
            names,
            heard: HashMap::new(),
            asked: HashSet::new(),
            finished: HashMap::new(),
        }
    }

    /// Takes in what no receive of the call in progress has asked for.
    pub fn keep(&mut self, early: Early) {
        if early.envelope.is(Kind::Farewell) {
            self.asked.remove(&early.from);
            self.finished.insert(early.from, early.label.text());
        } else if early.envelope.is(Kind::Proposal) || early.envelope.is(Kind::Verdict) {
            self.heard.entry(early.from).or_default().hear(&early);
        } else if let Some(early) = self.posted.offer(early) {
            self.early.add(early);
        }
    }

    /// See [`Posted::post`].
    pub fn post(&mut self, pattern: Pattern, count: usize) -> Ticket {
        self.posted.post(pattern, count, &mut self.early)
    }

    /// Whether a peer has yet to be asked to say when it finishes. The caller must then ask it.
    pub fn should_ask(&mut self, peer: usize) -> bool {
        !self.finished.contains_key(&peer) && self.asked.insert(peer)
    }

    /// Whether every peer that was asked has said farewell.
    pub fn is_answered(&self) -> bool {
        self.asked.is_empty()
    }

    /// Fails if none of the other ranks that could send a message will.
    pub fn check_senders(&self, senders: impl Iterator<Item = usize> + Clone) -> Result<()> {
        if !senders.clone().all(|peer| self.finished.contains_key(&peer)) {
            return Ok(());
        }
        Err(match senders.collect::<Vec<_>>()[..] {
            [] => Error::Mismatch(
                "it would wait for ever: only this rank could send the message, and it has not"
                    .into(),
            ),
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
