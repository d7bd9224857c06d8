//! Who can send to a receive, and whether any of them still will.

use std::time::Duration;

use super::carriers::Streams;
use super::inbox::Inbox;
use super::post::QUESTION_TAG;
use crate::error::Result;
use crate::mpi::Comm;

/// After this long, a receive asks its source to say when it finishes.
pub const PATIENCE: Duration = Duration::from_millis(200);

/// The ranks are in the mailbox's numbering, and a source of `None` stands for any.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub rank: usize,
    pub size: usize,
    /// The ranks that a receive from any source waits for, unless that is all of them.
    pub group: Option<&'a [i64]>,
}

impl Party<'_> {
    /// Fails if no message will ever come from this source.
    pub fn check_senders(self, inbox: &Inbox, source: Option<usize>) -> Result<()> {
        inbox.check_senders(self.senders(source))
    }

    /// Asks them to say when they finish.
    #[cold]
    pub fn ask_senders(
        self,
        comm: &Comm,
        streams: &mut Streams,
        inbox: &mut Inbox,
        source: Option<usize>,
    ) -> Result<()> {
        for peer in self.senders(source).filter(|&peer| inbox.should_ask(peer)) {
            streams.post.send_and_leave(comm, peer, QUESTION_TAG, vec![0])?;
        }
        Ok(())
    }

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
}
