//! The communicators that ops can name: the world, its groups, and those that the host registers.

use hlolink_contract::Scope;

use crate::collectives::Communicator;
use crate::error::{Error, Result};
use crate::mailbox::{Channel, Mailbox};
use crate::mpi::{self, Comm, Job};
use crate::pairing::Thread;

pub struct Scopes {
    world: Option<Root>,
    /// The groups that this rank is in, each set up at its first collective.
    groups: Vec<(Vec<i64>, Communicator)>,
    named: Vec<(String, Root)>,
}

/// What is made of one of the host's communicators. Each part has a private duplicate, so that no
/// message of the host's, or of the other part's, can match.
struct Root {
    communicator: Communicator,
    mailbox: Mailbox,
    /// Whether it has done its part of the finish that is under way.
    is_settled: bool,
}

impl Root {
    fn new(host: Option<Comm>, scope: Scope<'_>) -> Result<Self> {
        host.map_or(Ok(()), mpi::meet)?;
        let duplicate = || host.map(Comm::duplicate).transpose();
        let communicator = Communicator::new(duplicate()?, |rank| rank_name(scope, rank))?;
        let mut for_messages = duplicate()?;
        for_messages.iter_mut().for_each(|comm| comm.is_crowded = communicator.is_crowded());
        Ok(Self { communicator, mailbox: Mailbox::new(for_messages)?, is_settled: false })
    }
}

impl Scopes {
    pub const EMPTY: Self = Self { world: None, groups: Vec::new(), named: Vec::new() };

    /// Every rank of `comm` must call this.
    pub fn register(&mut self, name: &str, comm: Comm) -> Result<()> {
        if self.named.iter().any(|(known, _)| known == name) {
            return Err(Error::Unavailable(format!(
                "a communicator named '{name}' is already registered"
            )));
        }
        self.named.push((name.into(), Root::new(Some(comm), Scope::Named(name))?));
        Ok(())
    }

    /// The caller's rank and the number of ranks. This needs no communication.
    pub fn place(&mut self, job: &Job, scope: Scope<'_>) -> Result<(usize, usize)> {
        match scope {
            Scope::World => Ok((job.rank, job.size)),
            Scope::Groups { ranks, sizes } => {
                own_group(job, ranks, sizes).map(|(rank, group)| (rank, group.len()))
            }
            Scope::Named(_) => Ok(self.root(job, scope)?.communicator.place()),
        }
    }

    /// The communicator for a collective, set up first if need be.
    #[inline]
    pub fn communicator(&mut self, job: &Job, scope: Scope<'_>) -> Result<&mut Communicator> {
        let Some(group) = proper_group(job, scope)? else {
            return Ok(&mut self.root(job, scope)?.communicator);
        };
        let index = match self.groups.iter().position(|(known, _)| known == group) {
            Some(index) => index,
            None => {
                let world = self.root(job, scope)?;
                // MPI would wait for good for a member that has finished.
                world.mailbox.channel(Some(group)).meet()?;
                let communicator =
                    world.communicator.subset(group, |rank| rank_name(scope, rank))?;
                self.groups.push((group.into(), communicator));
                self.groups.len() - 1
            }
        };
        Ok(&mut self.groups[index].1)
    }

    /// The channel for messages. A group uses the world's mailbox, so it needs no set-up of its own.
    #[inline]
    pub fn channel<'a>(&'a mut self, job: &Job, scope: Scope<'a>) -> Result<Channel<'a>> {
        let group = proper_group(job, scope)?;
        Ok(self.root(job, scope)?.mailbox.channel(group))
    }

    /// Has the later calls on the world and its groups, or on a named communicator, count as a thread's.
    pub fn set_thread(&mut self, job: &Job, scope: Scope<'_>, thread: Thread) -> Result<()> {
        let root = self.root(job, scope)?;
        root.communicator.thread = thread;
        root.mailbox.thread = thread;
        if scope == Scope::World {
            self.groups.iter_mut().for_each(|(_, group)| group.thread = thread);
        }
        Ok(())
    }

    pub fn has_world(&self) -> bool {
        self.world.is_some()
    }

    /// Notes that this rank will make no further call. Peers on its node see that at once.
    pub fn leave(&mut self, reason: &str) {
        self.communicators().for_each(|communicator| communicator.leave(reason));
    }

    /// One step of finishing. Gives true once every rank of each communicator has finished, with the same
    /// calls made and no message lost. Peers may be waiting on any of them, so it never waits on one.
    pub fn settle(&mut self, reason: &str) -> Result<bool> {
        let mut calls_agree = true;
        for communicator in self.communicators() {
            calls_agree &= communicator.settle()?;
        }
        for root in self.roots().filter(|root| !root.is_settled) {
            let is_quiet = root.mailbox.answer_peers(reason)?;
            // A rank that joins the tally thereby tells the others that it has found no fault.
            root.is_settled = is_quiet && calls_agree && root.mailbox.tally()?;
        }
        let is_done = calls_agree && self.roots().all(|root| root.is_settled);
        if is_done {
            self.roots().for_each(|root| root.is_settled = false);
        }
        Ok(is_done)
    }

    fn roots(&mut self) -> impl Iterator<Item = &mut Root> {
        self.world.iter_mut().chain(self.named.iter_mut().map(|(_, root)| root))
    }

    fn communicators(&mut self) -> impl Iterator<Item = &mut Communicator> {
        let roots = self.world.iter_mut().chain(self.named.iter_mut().map(|(_, root)| root));
        let groups = self.groups.iter_mut().map(|(_, communicator)| communicator);
        roots.map(|root| &mut root.communicator).chain(groups)
    }

    #[inline]
    fn root(&mut self, job: &Job, scope: Scope<'_>) -> Result<&mut Root> {
        match (scope, &mut self.world) {
            (Scope::Named(name), _) => match self.named.iter_mut().find(|(known, _)| known == name)
            {
                Some((_, root)) => Ok(root),
                None => Err(Error::Unavailable(format!(
                    "the host has registered no communicator named '{name}'"
                ))),
            },
            (_, Some(world)) => Ok(world),
            (_, unset) => {
                Ok(unset.insert(Root::new(job.world().filter(|_| job.size > 1), Scope::World)?))
            }
        }
    }
}

/// A rank of a communicator as messages name it: by its rank in the world, where that is known.
pub fn rank_name(scope: Scope<'_>, rank: usize) -> String {
    if let Scope::Named(name) = scope {
        return format!("rank {rank} of '{name}'");
    }
    let group = mpi::started_job().and_then(|job| proper_group(job, scope).ok()?);
    format!("rank {}", group.map_or(rank, |members| members[rank] as usize))
}

/// The caller's group, unless that is just the world.
#[inline]
fn proper_group<'a>(job: &Job, scope: Scope<'a>) -> Result<Option<&'a [i64]>> {
    let Scope::Groups { ranks, sizes } = scope else { return Ok(None) };
    let (_, group) = own_group(job, ranks, sizes)?;
    Ok((!group.iter().copied().eq(0..job.size as i64)).then_some(group))
}

/// The caller's rank in its group, and that group's ranks in the world.
fn own_group<'a>(job: &Job, mut ranks: &'a [i64], sizes: &[i64]) -> Result<(usize, &'a [i64])> {
    if ranks.len() != job.size {
        return Err(Error::Mismatch(format!(
            "its groups hold {} ranks, but the world has {}",
            ranks.len(),
            job.size
        )));
    }
    let groups = sizes.iter().map_while(|&size| ranks.split_off(..size as usize));
    groups
        .filter(|group| group.iter().all(|&rank| (rank as usize) < job.size))
        .find_map(|group| Some((group.iter().position(|&rank| rank == job.rank as i64)?, group)))
        .ok_or_else(|| Error::Malformed("the call's groups do not partition the world".into()))
}
