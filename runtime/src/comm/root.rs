//! All that the runtime makes of one of the host's communicators: the world, or one that is registered.

#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use hlolink_contract::Scope;

use super::communicator::Communicator;
use super::context::Context;
use super::groups::proper_group;
use super::messages::{Carriers, Channel, Mailbox, Progress};
use crate::error::Result;
use crate::lock::lock;
use crate::mpi::{self, Comm};
use crate::pairing::{Names, Thread};
use crate::trace;
use crate::transport::shared;

/// How many of a rank's groups get shared memory. The collectives of later ones go through MPI.
const MOST_SHARING_GROUPS: usize = 16;

/// Collectives and messages each have a private duplicate, so that no message of the host's, or of the
/// other part's, can match.
pub struct Root {
    context: Context,
    whole: Communicator,
    /// The world's groups that this rank is in, each set up at its first collective.
    groups: Vec<(Vec<i64>, Communicator)>,
    /// It has a lock of its own, so that its requests move on during a collective.
    mailbox: Arc<Mutex<Mailbox>>,
    /// From its first request on.
    progress: Option<Progress>,
    /// Why this rank makes no further call on it, once that is so.
    reason_for_leaving: Option<String>,
    /// Whether all of its ranks have left it, and found nothing amiss.
    pub(super) is_settled: bool,
}

impl Root {
    /// Every rank of `host` must call this. A rank that is alone needs none.
    pub(super) fn new(context: Context, host: Option<Comm>, names: Names) -> Result<Self> {
        // The file then has this rank's number, even if a peer never comes.
        context.settings.trace.as_deref().map_or(Ok(()), trace::open)?;
        let (_, size) = host.as_ref().map_or(Ok((0, 1)), Comm::place)?;
        let host = host.filter(|_| size > 1);
        host.as_ref().map_or(Ok(()), mpi::meet)?;
        let duplicate = || host.as_ref().map(Comm::duplicate).transpose();
        let whole = Communicator::new(context, duplicate()?, names.clone(), true)?;
        let carriers = duplicate()?.map(|comm| carriers(comm, &whole)).transpose()?;
        if context.settings.trace.is_some() {
            let name = if let Names::Hosted(name) = &names { Some(name.as_str()) } else { None };
            trace::set_up(whole.comm.as_ref(), name)?;
        }
        Ok(Self {
            context,
            whole,
            groups: Vec::new(),
            mailbox: Arc::new(Mailbox::new(carriers, names, context.settings)?.into()),
            progress: None,
            reason_for_leaving: None,
            is_settled: false,
        })
    }

    /// The communicator of all its ranks.
    pub fn whole(&self) -> &Communicator {
        &self.whole
    }

    /// The communicator for a collective, set up first if need be.
    #[inline]
    pub fn communicator(&mut self, scope: Scope<'_>) -> Result<&mut Communicator> {
        let Some(group) = proper_group(self.context.job, scope)? else {
            return Ok(&mut self.whole);
        };
        let index = match self.groups.iter().position(|(known, _)| known == group) {
            Some(index) => index,
            None => self.add_group(group)?,
        };
        Ok(&mut self.groups[index].1)
    }

    /// The same if it is set up already.
    pub fn known_communicator(&mut self, scope: Scope<'_>) -> Result<Option<&mut Communicator>> {
        let Some(group) = proper_group(self.context.job, scope)? else {
            return Ok(Some(&mut self.whole));
        };
        let found = self.groups.iter_mut().find(|(known, _)| known == group);
        Ok(found.map(|(_, communicator)| communicator))
    }

    /// How many of NCCL's collectives this rank has queued in which another takes part.
    pub fn nccl_collectives_with(&self, peer: usize) -> u64 {
        let shared = self.groups.iter().filter(|(members, _)| members.contains(&(peer as i64)));
        let communicators = shared.map(|(_, communicator)| communicator).chain([&self.whole]);
        communicators.filter_map(Communicator::connected_nccl).map(|nccl| nccl.collectives).sum()
    }

    /// The channel for messages. A group uses the world's mailbox, so it needs no set-up of its own.
    #[inline]
    pub fn channel<'a>(&'a self, scope: Scope<'a>) -> Result<Channel<'a>> {
        Ok(Channel::new(lock(&self.mailbox), proper_group(self.context.job, scope)?))
    }

    /// To be called once a request is started. Where MPI lets only one thread in, requests move only during
    /// messages and waits.
    #[inline]
    pub fn keep_requests_moving(&mut self) -> Result<()> {
        match &self.progress {
            Some(progress) => progress.wake(),
            None if self.whole.comm.is_some() && self.context.job.allows_concurrent_calls() => {
                self.progress = Some(Progress::start(self.mailbox.clone())?);
            }
            None => lock(&self.mailbox).send_downloads()?,
        }
        Ok(())
    }

    /// Has its later calls count as a thread's.
    pub fn set_thread(&mut self, thread: Thread) {
        self.communicators().for_each(|communicator| communicator.thread = thread);
        lock(&self.mailbox).thread = thread;
    }

    /// For a trace, has the ranks compare their clocks again. Every rank must call this.
    pub(super) fn compare_clocks(&self) -> Result<()> {
        match (&self.context.settings.trace, &self.whole.comm) {
            (Some(_), Some(comm)) => trace::meet(Some(comm)).map(drop),
            _ => Ok(()),
        }
    }

    /// Notes that this rank will make no further call. Peers on its node see that at once.
    pub(super) fn leave(&mut self, reason: &str) {
        self.communicators().for_each(|communicator| communicator.leave(reason));
        self.reason_for_leaving.get_or_insert_with(|| reason.into());
        self.progress = None;
    }

    /// Leaves, and gives back all that settling does not need.
    pub(super) fn free(&mut self) {
        self.leave("it has freed the communicator");
        self.communicators().for_each(Communicator::release);
        lock(&self.mailbox).free();
    }

    /// The members alone must call this. Gives the group's index.
    #[cold]
    fn add_group(&mut self, group: &[i64]) -> Result<usize> {
        // MPI would wait for good for a member that has finished.
        Channel::new(lock(&self.mailbox), Some(group)).meet()?;
        let members: Vec<_> = group.iter().map(|&rank| rank as usize).collect();
        let comm = match &self.whole.comm {
            Some(world) if members.len() > 1 => Some(world.subset(&members)?),
            _ => None,
        };
        let sharing = self.groups.iter().filter(|(_, known)| known.segment.is_some()).count();
        let may_share = sharing < MOST_SHARING_GROUPS;
        let mut communicator =
            Communicator::new(self.context, comm, Names::Group(members), may_share)?;
        communicator.thread = self.whole.thread;
        self.groups.push((group.into(), communicator));
        Ok(self.groups.len() - 1)
    }

    fn communicators(&mut self) -> impl Iterator<Item = &mut Communicator> {
        let groups = self.groups.iter_mut().map(|(_, communicator)| communicator);
        std::iter::once(&mut self.whole).chain(groups)
    }
}

/// How messages travel between the ranks of `whole`, given a duplicate for them. Every rank must call this.
fn carriers(mut comm: Comm, whole: &Communicator) -> Result<Carriers> {
    comm.is_crowded = whole.segment.as_ref().is_some_and(shared::Segment::is_crowded);
    let links = match whole.settings.plan.as_deref() {
        Some("mpi") => None,
        _ => shared::open_links(&comm, whole.planner.leaders(), whole.planner.can_copy_once())?,
    };
    Ok(Carriers::new(comm, links))
}

/// One step of settling roots that this rank has left. Gives true once every rank has left each, with the
/// same calls made and no message lost. Peers may be waiting on any root, so it never waits on one.
pub(super) fn settle(roots: &mut [&mut Root]) -> Result<bool> {
    let mut calls_agree = true;
    for communicator in roots.iter_mut().flat_map(|root| root.communicators()) {
        calls_agree &= communicator.settle()?;
    }
    for root in roots.iter_mut().filter(|root| !root.is_settled) {
        let reason = root.reason_for_leaving.as_deref().unwrap_or_default();
        let mut mailbox = lock(&root.mailbox);
        let is_quiet = mailbox.answer_peers(reason)?;
        // A rank that joins the tally thereby tells the others that it has found no fault.
        root.is_settled = is_quiet && calls_agree && mailbox.tally()?;
    }
    Ok(roots.iter().all(|root| root.is_settled))
}
