//! All that the runtime makes of one of the host's communicators: the world, or one that is registered.

use hlolink_contract::Scope;

use crate::collectives::Communicator;
use crate::error::Result;
use crate::groups::{proper_group, rank_name};
use crate::mailbox::{Channel, Mailbox};
use crate::mpi::{self, Comm, Job};
use crate::pairing::Thread;

/// Collectives and messages each have a private duplicate, so that no message of the host's, or of the
/// other part's, can match.
pub struct Root {
    whole: Communicator,
    /// The world's groups that this rank is in, each set up at its first collective.
    groups: Vec<(Vec<i64>, Communicator)>,
    mailbox: Mailbox,
    /// Whether it has done its part of the finish that is under way.
    is_settled: bool,
}

impl Root {
    /// Every rank of `host` must call this. A rank that is alone needs none.
    pub fn new(host: Option<Comm>, scope: Scope<'_>) -> Result<Self> {
        host.map_or(Ok(()), mpi::meet)?;
        let duplicate = || host.map(Comm::duplicate).transpose();
        let whole = Communicator::new(duplicate()?, |rank| rank_name(scope, rank))?;
        let mut for_messages = duplicate()?;
        for_messages.iter_mut().for_each(|comm| comm.is_crowded = whole.is_crowded());
        let mailbox = Mailbox::new(for_messages)?;
        Ok(Self { whole, groups: Vec::new(), mailbox, is_settled: false })
    }

    /// The communicator of all its ranks.
    pub fn whole(&self) -> &Communicator {
        &self.whole
    }

    /// The communicator for a collective, set up first if need be.
    #[inline]
    pub fn communicator(&mut self, job: &Job, scope: Scope<'_>) -> Result<&mut Communicator> {
        let Some(group) = proper_group(job, scope)? else { return Ok(&mut self.whole) };
        let index = match self.groups.iter().position(|(known, _)| known == group) {
            Some(index) => index,
            None => {
                // MPI would wait for good for a member that has finished.
                self.mailbox.channel(Some(group)).meet()?;
                let communicator = self.whole.subset(group, |rank| rank_name(scope, rank))?;
                self.groups.push((group.into(), communicator));
                self.groups.len() - 1
            }
        };
        Ok(&mut self.groups[index].1)
    }

    /// The channel for messages. A group uses the world's mailbox, so it needs no set-up of its own.
    #[inline]
    pub fn channel<'a>(&'a mut self, job: &Job, scope: Scope<'a>) -> Result<Channel<'a>> {
        Ok(self.mailbox.channel(proper_group(job, scope)?))
    }

    /// Has its later calls count as a thread's.
    pub fn set_thread(&mut self, thread: Thread) {
        self.communicators().for_each(|communicator| communicator.thread = thread);
        self.mailbox.thread = thread;
    }

    /// Notes that this rank will make no further call. Peers on its node see that at once.
    pub fn leave(&mut self, reason: &str) {
        self.communicators().for_each(|communicator| communicator.leave(reason));
    }

    fn communicators(&mut self) -> impl Iterator<Item = &mut Communicator> {
        let groups = self.groups.iter_mut().map(|(_, communicator)| communicator);
        std::iter::once(&mut self.whole).chain(groups)
    }
}

/// One step of finishing. Gives true once every rank of each root has finished, with the same calls made
/// and no message lost. Peers may be waiting on any root, so it never waits on one.
pub fn settle(roots: &mut [&mut Root], reason: &str) -> Result<bool> {
    let mut calls_agree = true;
    for communicator in roots.iter_mut().flat_map(|root| root.communicators()) {
        calls_agree &= communicator.settle()?;
    }
    for root in roots.iter_mut().filter(|root| !root.is_settled) {
        let is_quiet = root.mailbox.answer_peers(reason)?;
        // A rank that joins the tally thereby tells the others that it has found no fault.
        root.is_settled = is_quiet && calls_agree && root.mailbox.tally()?;
    }
    let is_done = roots.iter().all(|root| root.is_settled);
    if is_done {
        roots.iter_mut().for_each(|root| root.is_settled = false);
    }
    Ok(is_done)
}
