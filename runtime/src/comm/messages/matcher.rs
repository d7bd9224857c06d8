//! Keeps the messages that came before their receives, and finds the oldest one that a receive takes.

use std::collections::{BTreeMap, BTreeSet};

use super::backlog::Backlog;
use super::envelope::{Envelope, Kind, Label};
use crate::device::Held;

/// Which messages a receive takes. `None` stands for any.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    kind: u8,
    context: u64,
    pub from: Option<usize>,
    tag: Option<i64>,
}

pub struct Early {
    pub from: usize,
    pub envelope: Envelope,
    pub label: Label,
    pub data: Vec<u8>,
    /// Stands in for the data of a message that went to the device in chunks, for a posted receive.
    pub held: Option<Held>,
}

#[derive(Default)]
pub struct Matcher {
    /// By the order in which they came.
    messages: BTreeMap<u64, Early>,
    /// Each message's number under every pattern that takes it, so that no receive has to search.
    index: BTreeSet<(Pattern, u64)>,
    arrivals: u64,
    pub backlog: Backlog,
}

impl Pattern {
    #[inline]
    pub fn new(kind: Kind, context: u64, from: Option<usize>, tag: Option<i64>) -> Self {
        Self { kind: kind as u8, context, from, tag }
    }

    #[inline]
    pub fn matches(&self, from: usize, envelope: &Envelope) -> bool {
        (self.kind, self.context) == (envelope.kind, envelope.context)
            && self.from.is_none_or(|wanted| wanted == from)
            && self.tag.is_none_or(|wanted| wanted == envelope.tag)
    }
}

impl Matcher {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// From the oldest on.
    pub fn iter(&self) -> impl Iterator<Item = &Early> {
        self.messages.values()
    }

    pub fn add(&mut self, message: Early) {
        self.arrivals += 1;
        self.backlog.change(message.from, message.envelope.counted_bytes() as i64);
        self.index.extend(message.patterns().map(|pattern| (pattern, self.arrivals)));
        self.messages.insert(self.arrivals, message);
    }

    pub fn has(&self, wanted: Pattern) -> bool {
        self.index.range((wanted, 0)..=(wanted, u64::MAX)).next().is_some()
    }

    #[inline]
    pub fn take(&mut self, wanted: Pattern) -> Option<Early> {
        if self.is_empty() {
            return None;
        }
        let &(_, number) = self.index.range((wanted, 0)..=(wanted, u64::MAX)).next()?;
        let message = self.messages.remove(&number)?;
        self.backlog.change(message.from, -(message.envelope.counted_bytes() as i64));
        for pattern in message.patterns() {
            self.index.remove(&(pattern, number));
        }
        Some(message)
    }
}

impl Early {
    pub fn new(from: usize, envelope: &Envelope, label: &Label, data: Vec<u8>) -> Self {
        Self { from, envelope: *envelope, label: *label, data, held: None }
    }

    /// The pattern with its source and its tag.
    pub fn exact_pattern(&self) -> Pattern {
        self.patterns()[0]
    }

    /// All that take it.
    fn patterns(&self) -> [Pattern; 4] {
        let Envelope { kind, context, tag, .. } = self.envelope;
        let (from, tag) = (Some(self.from), Some(tag));
        [(from, tag), (from, None), (None, tag), (None, None)].map(|(from, tag)| Pattern {
            kind,
            context,
            from,
            tag,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its data is its number.
    fn message(number: u32, context: u64, from: usize, tag: i64) -> Early {
        let mut envelope = Envelope::note(Kind::Greeting, context);
        envelope.tag = tag;
        Early::new(from, &envelope, &Label::new(""), number.to_ne_bytes().into())
    }

    #[test]
    fn a_receive_takes_what_a_search_from_the_oldest_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut matcher = Matcher::default();
        let mut searched = Vec::new();
        for number in 0..5000 {
            let (context, from, tag) = (random.u64(..2), random.usize(..3), random.i64(0..3));
            if random.bool() {
                matcher.add(message(number, context, from, tag));
                searched.push(message(number, context, from, tag));
                continue;
            }
            let kind = if random.u8(..10) == 0 { Kind::Message } else { Kind::Greeting };
            let from = Some(from).filter(|_| random.bool());
            let tag = Some(tag).filter(|_| random.bool());
            let wanted = Pattern::new(kind, context, from, tag);
            let oldest =
                searched.iter().position(|early| wanted.matches(early.from, &early.envelope));
            let expected = oldest.map(|index| searched.remove(index).data);
            assert_eq!(matcher.take(wanted).map(|early| early.data), expected);
            assert_eq!(matcher.index.len(), 4 * searched.len());
        }
    }
}
