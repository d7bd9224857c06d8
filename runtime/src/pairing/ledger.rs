//! Compares collectives after the fact, where comparing each one first would double its time.
//!
//! Each rank lists its calls, and now and then sends the list to the next rank of a ring. If every rank
//! agrees with the one before it, all agree. A ledger only does the book-keeping, and knows no MPI.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Crossings, Description, ONE_SIDED_DERIVATIVE, Stamp, Thread};
use crate::error::{Error, Result};

/// A kind of call. Pages name it by its index, so its words travel only once.
#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    stamp: Stamp,
    description: Description,
}

/// What a rank has called since its last page.
#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    new_entries: Vec<Entry>,
    calls: Vec<u32>,
    /// On the last page, why there will be no further call.
    ending: Option<String>,
}

pub struct Ledger {
    own: Side,
    /// That of the rank before this one in the ring.
    previous: Side,
    /// The index of each own entry, by its stamp and a hash of its source position.
    indices: HashMap<(Stamp, u64), u32>,
    /// The stamps of the own entries, without their threads.
    kinds: HashSet<Stamp>,
    unsent: Page,
    /// How many calls were found to agree.
    agreed: u64,
    crossings: Crossings,
}

#[derive(Default)]
struct Side {
    /// The rank, as messages name it.
    name: String,
    entries: Vec<Entry>,
    uncompared: VecDeque<u32>,
    ending: Option<String>,
}

impl Ledger {
    pub fn new(own_name: String, previous_name: String) -> Self {
        Self {
            own: Side { name: own_name, ..Side::default() },
            previous: Side { name: previous_name, ..Side::default() },
            indices: HashMap::new(),
            kinds: HashSet::new(),
            unsent: Page::default(),
            agreed: 0,
            crossings: Crossings::default(),
        }
    }

    /// Lists a call that this rank is about to make, and tells whether it is the first of its kind. Ranks
    /// whose calls agree all say the same.
    pub fn record(
        &mut self,
        stamp: Stamp,
        site: u64,
        describe: impl FnOnce() -> Description,
    ) -> bool {
        let mut is_first = false;
        let index = *self.indices.entry((stamp, site)).or_insert_with(|| {
            is_first = self.kinds.insert(Stamp::new(stamp.0, Thread::default()));
            let entry = Entry { stamp, description: describe() };
            self.unsent.new_entries.push(entry.clone());
            self.own.entries.push(entry);
            self.own.entries.len() as u32 - 1
        });
        self.unsent.calls.push(index);
        self.own.uncompared.push_back(index);
        is_first
    }

    /// Notes that this rank will make no further call.
    pub fn end(&mut self, reason: &str) {
        if self.own.ending.is_none() {
            self.own.ending = Some(reason.into());
            self.unsent.ending = Some(reason.into());
        }
    }

    pub fn unsent_calls(&self) -> usize {
        self.unsent.calls.len()
    }

    /// The page for the next rank, if there is anything to tell it.
    pub fn take_page(&mut self) -> Option<Page> {
        let is_blank = self.unsent.calls.is_empty() && self.unsent.ending.is_none();
        (!is_blank).then(|| std::mem::take(&mut self.unsent))
    }

    /// Takes in a page of the previous rank.
    pub fn add_page(&mut self, page: Page) {
        self.previous.entries.extend(page.new_entries);
        self.previous.uncompared.extend(page.calls);
        self.previous.ending = page.ending;
    }

    /// Whether both ranks have ended. If [`Self::compare`] then passes, they made the same calls.
    pub fn is_complete(&self) -> bool {
        self.own.ending.is_some() && self.previous.ending.is_some()
    }

    /// Compares as far as both lists go, and fails at the first call that differs.
    pub fn compare(&mut self) -> Result<()> {
        while let (Some(own), Some(theirs)) = (self.own.next(), self.previous.next()) {
            let outcome = if own.stamp.is_same_call(theirs.stamp) {
                self.crossings.meet(0, own.stamp.thread(), theirs.stamp.thread())
            } else {
                let (rank, peer) = (&self.own.name, &self.previous.name);
                Err(own.description.disagreement(rank, peer, &theirs.description))
            };
            outcome.map_err(|error| self.at_this_call(&error.to_string()))?;
            self.own.uncompared.pop_front();
            self.previous.uncompared.pop_front();
            self.agreed += 1;
        }
        self.check_not_abandoned(&self.own, &self.previous)?;
        self.check_not_abandoned(&self.previous, &self.own)
    }

    fn check_not_abandoned(&self, caller: &Side, other: &Side) -> Result<()> {
        let (Some(Entry { description, .. }), Some(reason)) = (caller.next(), &other.ending) else {
            return Ok(());
        };
        let abandoned = Error::Abandoned { peer: other.name.clone(), reason: reason.clone() };
        let mut message = format!("{} calls {}, but {abandoned}", caller.name, description.text);
        if !description.derivative.is_empty() {
            message += &format!("; perhaps {ONE_SIDED_DERIVATIVE}");
        }
        Err(self.at_this_call(&message))
    }

    fn at_this_call(&self, message: &str) -> Error {
        Error::Mismatch(format!("at their collective number {}, {message}", self.agreed + 1))
    }
}

impl Side {
    fn next(&self) -> Option<&Entry> {
        self.entries.get(*self.uncompared.front()? as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledgers() -> [Ledger; 2] {
        [["rank 0", "rank 1"], ["rank 1", "rank 0"]].map(|[a, b]| Ledger::new(a.into(), b.into()))
    }

    /// Each letter is a kind of call.
    fn call(ledger: &mut Ledger, letters: &str) {
        for letter in letters.chars() {
            let stamp = Stamp::new(u64::from(letter) << 32, Thread::default());
            ledger.record(stamp, 0, || Description { text: letter.into(), ..Default::default() });
        }
    }

    fn deliver(from: &mut Ledger, to: &mut Ledger) -> Result<(), String> {
        from.take_page().into_iter().for_each(|page| to.add_page(page));
        to.compare().map_err(|error| error.to_string())
    }

    #[test]
    fn the_first_call_that_differs_is_named_however_the_pages_fall() {
        let [mut first, mut second] = ledgers();
        call(&mut first, "aba");
        call(&mut second, "a");
        assert_eq!(deliver(&mut second, &mut first), Ok(()));
        call(&mut second, "bbac");
        call(&mut first, "b");
        let message =
            "at their collective number 3, the ranks disagree: rank 0 calls a, but rank 1 calls b";
        assert_eq!(deliver(&mut second, &mut first), Err(message.into()));
    }

    #[test]
    fn a_rank_that_ends_early_is_named_by_both() {
        let [mut first, mut second] = ledgers();
        call(&mut first, "ab");
        call(&mut second, "a");
        second.end("it has finished");
        let message = "at their collective number 2, rank 0 calls b, but rank 1 will never make this call: it has finished";
        assert_eq!(deliver(&mut second, &mut first), Err(message.into()));
        assert_eq!(deliver(&mut first, &mut second), Err(message.into()));
    }

    #[test]
    fn ranks_that_agree_complete() {
        let [mut first, mut second] = ledgers();
        for ledger in [&mut first, &mut second] {
            call(ledger, "abab");
            ledger.end("it has finished");
        }
        assert!(!first.is_complete());
        assert_eq!(deliver(&mut second, &mut first), Ok(()));
        assert!(first.is_complete() && second.take_page().is_none());
    }
}
