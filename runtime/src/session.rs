//! The process's communication: one call at a time on each root, and none after an error or the end.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use hlolink_contract::Scope;

use crate::error::{Error, Result, guard};
use crate::groups::own_group;
use crate::mpi::{self, Comm, Job};
use crate::root::Root;
use crate::watchdog::{Limit, watch};

pub static SESSION: Session = Session::new();

/// What messages about a long wait, or a later refusal, call a request.
type What<'a> = &'a (dyn Display + Sync);

pub struct Session {
    /// Set up when it is first used.
    world: Mutex<Option<Root>>,
    named: Mutex<BTreeMap<String, Arc<Named>>>,
    /// Shared by those who use a communicator of the host's, so that closing can wait for them.
    hosted: RwLock<()>,
    /// Held by every request where MPI lets only one thread in at a time.
    alone: Mutex<()>,
    /// Why no further call may be made, and whether there is such a reason.
    refusal: Mutex<Option<Error>>,
    is_refusing: AtomicBool,
}

struct Named {
    /// The caller's rank and the number of ranks, which a query reads while a call may be waiting.
    place: (usize, usize),
    root: Mutex<Root>,
}

impl Session {
    const fn new() -> Self {
        Self {
            world: Mutex::new(None),
            named: Mutex::new(BTreeMap::new()),
            hosted: RwLock::new(()),
            alone: Mutex::new(()),
            refusal: Mutex::new(None),
            is_refusing: AtomicBool::new(false),
        }
    }

    /// Makes one of the program's calls. If it fails, the rank is out of step before any other thread
    /// can use the root.
    #[inline]
    pub fn call<T>(
        &self,
        what: What<'_>,
        scope: Scope<'_>,
        body: impl FnOnce(&Job, &mut Root) -> Result<T>,
    ) -> Result<T> {
        self.with(what, scope, |job, root| {
            guard(|| body(job, root))
                .inspect_err(|error| self.refuse(Error::OutOfStep(format!("{what}: {error}"))))
        })
    }

    /// Runs `body` on a scope's root, with MPI started and the world set up if need be.
    #[inline]
    pub fn with<T>(
        &self,
        what: What<'_>,
        scope: Scope<'_>,
        body: impl FnOnce(&Job, &mut Root) -> Result<T>,
    ) -> Result<T> {
        self.enter(what, |job| {
            let (named, mut named_root, mut world);
            let root = if let Scope::Named(name) = scope {
                named = self.find(name)?;
                named_root = lock(&named.root);
                self.check(job)?;
                &mut *named_root
            } else {
                world = lock(&self.world);
                self.check(job)?;
                match &mut *world {
                    Some(root) => root,
                    unset => {
                        unset.insert(Root::new(job.world().filter(|_| job.size > 1), Scope::World)?)
                    }
                }
            };
            body(job, root)
        })
    }

    /// Runs `body` on one of the host's communicators, given by its Fortran handle.
    pub fn with_hosted<T>(
        &self,
        what: What<'_>,
        handle: i32,
        body: impl FnOnce(Comm) -> Result<T>,
    ) -> Result<T> {
        self.enter(what, |job| {
            let _open = self.hosted.read().unwrap_or_else(PoisonError::into_inner);
            self.check(job)?;
            body(job.host_comm(handle)?)
        })
    }

    /// Every rank of the communicator must call this.
    pub fn register(&self, name: &str, handle: i32) -> Result<()> {
        let what = format!("setting up '{name}', in which each of its ranks must take part,");
        self.with_hosted(&what, handle, |comm| {
            if self.find(name).is_ok() {
                let message = format!("a communicator named '{name}' is already registered");
                return Err(Error::Unavailable(message));
            }
            let root = Mutex::new(Root::new(Some(comm), Scope::Named(name))?);
            let named = Arc::new(Named { place: comm.place()?, root });
            lock(&self.named).insert(name.into(), named);
            Ok(())
        })
    }

    /// The caller's rank and the number of ranks. This needs no communication, once MPI has started.
    #[inline]
    pub fn place(&self, what: What<'_>, scope: Scope<'_>) -> Result<(usize, usize)> {
        let job = mpi::started_job().map_or_else(|| watch(what, Limit::Timeout, mpi::job), Ok)?;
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
        if mpi::is_forked() {
            return;
        }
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
        let _no_set_up = self.hosted.write().unwrap_or_else(PoisonError::into_inner);
        let named = self.all_named();
        let mut world = lock(&self.world);
        let mut named_roots: Vec<_> = named.iter().map(|named| lock(&named.root)).collect();
        self.refuse(Error::Finalized);
        match lock(&self.refusal).clone() {
            None | Some(Error::Finalized) => {}
            Some(refusal) if job.size > 1 => return Err(refusal),
            Some(_) => return Ok(()),
        }
        let has_world = world.is_some();
        let mut roots: Vec<_> =
            world.iter_mut().chain(named_roots.iter_mut().map(|root| &mut **root)).collect();
        roots.iter_mut().for_each(|root| root.leave(reason));
        settle(&mut roots, has_world)
            .inspect_err(|error| *lock(&self.refusal) = Some(error.clone()))
    }

    #[inline]
    fn enter<T>(&self, what: What<'_>, body: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
        // Before any lock, which a thread that was not copied may hold.
        if mpi::is_forked() {
            return Err(Error::Forked);
        }
        let outcome = watch(what, Limit::Timeout, || {
            let job = mpi::job()?;
            let _alone = self.lock_out_others(job);
            body(job)
        });
        // A set-up that was abandoned has left a collective of MPI's half made.
        if let Err(error @ Error::Abandoned { .. }) = &outcome {
            self.refuse(Error::OutOfStep(format!("{what}: {error}")));
        }
        if self.is_refusing.load(Ordering::Acquire) {
            self.leave_idle_roots();
        }
        outcome
    }

    #[inline]
    fn lock_out_others(&self, job: &Job) -> Option<MutexGuard<'_, ()>> {
        if job.allows_concurrent_calls() { None } else { Some(lock(&self.alone)) }
    }

    /// Whether the caller, who holds a root's lock or shares `hosted`, may communicate.
    #[inline]
    fn check(&self, job: &Job) -> Result<()> {
        // A rank that is alone has nobody to be out of step with.
        if self.is_refusing.load(Ordering::Acquire) && job.size > 1 {
            return Err(lock(&self.refusal).clone().unwrap_or(Error::Finalized));
        }
        job.check_thread()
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
        if let Ok(mut world) = self.world.try_lock() {
            world.iter_mut().for_each(|root| root.leave(&cause));
        }
        for named in self.all_named() {
            if let Ok(mut root) = named.root.try_lock() {
                root.leave(&cause);
            }
        }
    }

    fn find(&self, name: &str) -> Result<Arc<Named>> {
        lock(&self.named).get(name).cloned().ok_or_else(|| {
            Error::Unavailable(format!("the host has registered no communicator named '{name}'"))
        })
    }

    fn all_named(&self) -> Vec<Arc<Named>> {
        lock(&self.named).values().cloned().collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // A call that panics puts the rank out of step, which is all that poisoning would say.
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
