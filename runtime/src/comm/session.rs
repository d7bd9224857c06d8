//! A rank's communication: one call at a time on each root, and none after an error or the end.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use hlolink_contract::Scope;

use super::context::Context;
use super::groups::own_group;
use super::root::{self, Root};
use crate::error::{Error, Result, guard};
use crate::lock::lock;
use crate::mpi::{Comm, Job};
use crate::pairing::Names;

/// Whoever holds several of its locks takes them in the order of these fields.
pub struct Session {
    /// Held by every request where MPI lets only one thread in at a time.
    alone: Mutex<()>,
    /// Shared by those who set up or free a communicator of the host's, so that closing can wait for them.
    changing: RwLock<()>,
    /// Set up when it is first used.
    world: Mutex<Option<Root>>,
    /// Nobody waits for a root while holding this. A root may have several names.
    hosted: Mutex<BTreeMap<String, Arc<Hosted>>>,
    /// The roots that this rank has freed, until they are settled.
    freed: Mutex<Vec<Root>>,
    /// Why no further call may be made, and whether there is such a reason.
    refusal: Mutex<Option<Error>>,
    is_refusing: AtomicBool,
}

/// A communicator that the host has registered.
struct Hosted {
    name: String,
    /// The caller's rank and the number of ranks, which a query reads while a call may be waiting.
    place: (usize, usize),
    /// `None` once it is freed.
    root: Mutex<Option<Root>>,
}

impl Session {
    pub const fn new() -> Self {
        Self {
            alone: Mutex::new(()),
            changing: RwLock::new(()),
            world: Mutex::new(None),
            hosted: Mutex::new(BTreeMap::new()),
            freed: Mutex::new(Vec::new()),
            refusal: Mutex::new(None),
            is_refusing: AtomicBool::new(false),
        }
    }

    /// Makes one of the program's calls. If it fails, the rank is out of step before any other thread
    /// can use the root.
    #[inline]
    pub fn call<T>(
        &self,
        context: Context,
        what: &dyn Display,
        scope: Scope<'_>,
        body: impl FnOnce(&mut Root) -> Result<T>,
    ) -> Result<T> {
        self.with(context, what, scope, |root| {
            let value =
                guard(|| body(root)).inspect_err(|error| self.fall_out_of_step(what, error))?;
            Ok(value)
        })
    }

    /// Runs `body` on a scope's root, with the world set up if need be.
    #[inline]
    pub fn with<T>(
        &self,
        context: Context,
        what: &dyn Display,
        scope: Scope<'_>,
        body: impl FnOnce(&mut Root) -> Result<T>,
    ) -> Result<T> {
        self.enter(context.job, || {
            let hosted = match scope {
                Scope::Named(name) => Some(self.find(name)?),
                Scope::World | Scope::Groups { .. } => None,
            };
            let mut root = lock(hosted.as_ref().map_or(&self.world, |hosted| &hosted.root));
            self.check(context.job)?;
            let root = match (&mut *root, &hosted) {
                (Some(root), _) => root,
                (None, Some(hosted)) => return Err(unregistered(&hosted.name)),
                (world, None) => {
                    world.insert(self.set_up(context, what, context.job.world(), Names::World)?)
                }
            };
            let value = body(root)?;
            Ok(value)
        })
    }

    /// Runs `body` where it may call MPI on a communicator of the host's.
    pub fn outside_roots<T>(&self, job: &Job, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.enter(job, || {
            let _changing = self.changing.read().unwrap_or_else(PoisonError::into_inner);
            self.check(job)?;
            body()
        })
    }

    /// Every rank of the communicator that `find_comm` gives must call this.
    pub fn register(
        &self,
        context: Context,
        what: &dyn Display,
        name: &str,
        find_comm: impl FnOnce() -> Result<Option<Comm>>,
    ) -> Result<()> {
        self.outside_roots(context.job, || {
            let comm = find_comm()?;
            self.check_unused(name)?;
            let root = self.set_up(context, what, comm, Names::Hosted(name.into()))?;
            let place = root.whole().place();
            let hosted = Hosted { name: name.into(), place, root: Mutex::new(Some(root)) };
            lock(&self.hosted).insert(name.into(), Arc::new(hosted));
            // Its ranks have just met, so what they freed before is likely to be settled.
            self.settle_freed()
        })
    }

    /// Gives a registered communicator a further name.
    pub fn alias(&self, alias: &str, name: &str) -> Result<()> {
        self.check_unused(alias)?;
        let hosted = self.find(name)?;
        lock(&self.hosted).insert(alias.into(), hosted);
        Ok(())
    }

    /// Forgets a communicator and all its names, once the call in progress on it is over. It does not wait
    /// for the other ranks: what it needs for settling with them is kept until [`Self::settle_freed`] is done.
    pub fn free(&self, job: &Job, name: &str) -> Result<()> {
        self.enter(job, || {
            let _changing = self.changing.read().unwrap_or_else(PoisonError::into_inner);
            let hosted = self.find(name)?;
            let mut root = lock(&hosted.root);
            // A rank that has finished or failed keeps its roots, for its peers to learn that from.
            if self.refusal_for(job).is_some() {
                return Ok(());
            }
            job.check_thread()?;
            lock(&self.hosted).retain(|_, other| !Arc::ptr_eq(other, &hosted));
            let mut root = root.take().ok_or_else(|| unregistered(name))?;
            root.free();
            // A rank that is alone in it has nobody to settle with later.
            if hosted.place.1 == 1 {
                return root::settle(&mut [&mut root]).map(drop);
            }
            lock(&self.freed).push(root);
            self.settle_freed()
        })
    }

    /// One step of settling the freed roots, and drops those that are settled. The calling thread must be
    /// free to call MPI.
    pub fn settle_freed(&self) -> Result<()> {
        let mut freed = lock(&self.freed);
        if self.is_refusing.load(Ordering::Acquire) {
            return Ok(());
        }
        let outcome = freed.iter_mut().try_for_each(|root| root::settle(&mut [root]).map(drop));
        outcome.inspect_err(|error| self.fall_out_of_step(&"freeing a communicator", error))?;
        freed.retain(|root| !root.is_settled);
        Ok(())
    }

    /// The caller's rank and the number of ranks. This needs no communication.
    #[inline]
    pub fn place(&self, job: &Job, scope: Scope<'_>) -> Result<(usize, usize)> {
        match scope {
            Scope::World => Ok((job.rank, job.size)),
            Scope::Groups { ranks, sizes } => {
                own_group(job, ranks, sizes).map(|(rank, group)| (rank, group.len()))
            }
            Scope::Named(name) => Ok(self.find(name)?.place),
        }
    }

    /// Refuses all later communication. This rank may have skipped a call, and its next one would pair
    /// with a peer's older one.
    pub fn put_out_of_step(&self, cause: String) {
        self.refuse(Error::OutOfStep(cause));
        self.leave_idle_roots();
    }

    /// Refuses all later communication, waits out the calls in progress, and leaves every root for
    /// `reason`. Then `settle` gets the roots, and whether the world is among them. A rank that is out of
    /// step has nothing to settle, and gets that error.
    pub fn close(
        &self,
        job: &Job,
        reason: &str,
        settle: impl FnOnce(&mut [&mut Root], bool) -> Result<()>,
    ) -> Result<()> {
        let _alone = self.lock_out_others(job);
        let _no_change = self.changing.write().unwrap_or_else(PoisonError::into_inner);
        let hosted = self.all_hosted();
        let mut world = lock(&self.world);
        let mut hosted_roots: Vec<_> = hosted.iter().map(|hosted| lock(&hosted.root)).collect();
        let mut freed = lock(&self.freed);
        self.refuse(Error::Finalized);
        match lock(&self.refusal).clone() {
            None | Some(Error::Finalized) => {}
            Some(refusal) if job.size > 1 => return Err(refusal),
            Some(_) => return Ok(()),
        }
        let has_world = world.is_some();
        // Each time, the world's ranks wait for one another again.
        world.iter_mut().for_each(|world| world.is_settled = false);
        let mut roots = Vec::from_iter(world.as_mut());
        roots.extend(hosted_roots.iter_mut().filter_map(|root| root.as_mut()));
        roots.extend(freed.iter_mut());
        roots.iter_mut().for_each(|root| root.leave(reason));
        settle(&mut roots, has_world)
            .inspect_err(|error| *lock(&self.refusal) = Some(error.clone()))
    }

    #[inline]
    fn enter<T>(&self, job: &Job, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let alone = self.lock_out_others(job);
        // Boxed for the same reason as in `guard`.
        let outcome = body().map_err(Box::new);
        drop(alone);
        if self.is_refusing.load(Ordering::Acquire) {
            self.leave_idle_roots();
        }
        outcome.map_err(|error| *error)
    }

    #[cold]
    fn set_up(
        &self,
        context: Context,
        what: &dyn Display,
        host: Option<Comm>,
        names: Names,
    ) -> Result<Root> {
        let root = Root::new(context, host, names);
        // That has left a collective of MPI's half made.
        if let Err(error @ Error::Abandoned { .. }) = &root {
            self.fall_out_of_step(what, error);
        }
        root
    }

    #[inline]
    fn lock_out_others(&self, job: &Job) -> Option<MutexGuard<'_, ()>> {
        if job.allows_concurrent_calls() { None } else { Some(lock(&self.alone)) }
    }

    /// Whether the caller, who holds a root's lock or shares `changing`, may communicate.
    #[inline]
    fn check(&self, job: &Job) -> Result<()> {
        match self.refusal_for(job) {
            Some(refusal) => Err(refusal),
            None => job.check_thread(),
        }
    }

    #[inline(always)]
    fn refusal_for(&self, job: &Job) -> Option<Error> {
        // A rank that is alone has nobody to be out of step with.
        if self.is_refusing.load(Ordering::Acquire) && job.size > 1 {
            return lock(&self.refusal).clone();
        }
        None
    }

    #[cold]
    fn fall_out_of_step(&self, what: &dyn Display, error: &Error) {
        self.refuse(Error::OutOfStep(format!("{what}: {error}")));
    }

    /// The first reason is kept.
    #[cold]
    fn refuse(&self, refusal: Error) {
        lock(&self.refusal).get_or_insert(refusal);
        self.is_refusing.store(true, Ordering::Release);
    }

    /// Tells peers why a rank that is out of step makes no further call. A root that another thread is
    /// using is left by that thread, when its call returns.
    #[cold]
    fn leave_idle_roots(&self) {
        let Some(Error::OutOfStep(cause)) = lock(&self.refusal).clone() else { return };
        let hosted = self.all_hosted();
        for root in hosted.iter().map(|hosted| &hosted.root).chain([&self.world]) {
            if let Ok(mut root) = root.try_lock() {
                root.iter_mut().for_each(|root| root.leave(&cause));
            }
        }
    }

    fn find(&self, name: &str) -> Result<Arc<Hosted>> {
        lock(&self.hosted).get(name).cloned().ok_or_else(|| unregistered(name))
    }

    fn check_unused(&self, name: &str) -> Result<()> {
        if lock(&self.hosted).contains_key(name) {
            let message = format!("a communicator named '{name}' is already registered");
            return Err(Error::Unavailable(message));
        }
        Ok(())
    }

    /// Each comes once, however many names it has.
    fn all_hosted(&self) -> Vec<Arc<Hosted>> {
        let all = lock(&self.hosted);
        let by_own_name = all.iter().filter(|(name, hosted)| **name == hosted.name);
        by_own_name.map(|(_, hosted)| hosted.clone()).collect()
    }
}

fn unregistered(name: &str) -> Error {
    Error::Unavailable(format!(
        "the host has registered no communicator named '{name}', or has freed it"
    ))
}

#[cfg(test)]
mod tests;
