//! This process's place in its job. Whoever starts MPI ends it.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use hlolink_mpi_abi::{Adapter, ThreadLevel};

use super::comm::{Comm, check};
use super::exit::{at_exit, await_stderr, exit_at_once};
use super::family::Family;
use super::launcher::Launcher;
use super::library::Opened;
use super::{processes, search};
use crate::error::{Error, Result, report};
use crate::settings::settings;

pub struct Job {
    pub rank: usize,
    pub size: usize,
    /// `None` for a process that runs alone, which needs no MPI.
    mpi: Option<Mpi>,
}

/// What to run when the job ends.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// At the start of `MPI_Finalize`, whoever calls it.
    pub before_mpi_ends: extern "C" fn(),
    /// At exit, with the status, if the runtime started MPI.
    pub before_exit: fn(c_int),
}

struct Mpi {
    adapter: &'static Adapter,
    version: String,
    file: String,
    thread_level: ThreadLevel,
    is_ours: bool,
}

static JOB: OnceLock<Result<Job>> = OnceLock::new();
/// Set as soon as MPI runs, so that a job that was then refused can still be ended.
static RUNNING: OnceLock<&Adapter> = OnceLock::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// The job, with MPI started on first use.
#[inline]
pub fn job(hooks: Hooks) -> Result<&'static Job> {
    JOB.get_or_init(|| Job::start(hooks)).as_ref().map_err(Clone::clone)
}

/// The job, if anything has needed it yet.
pub fn started_job() -> Option<&'static Job> {
    JOB.get()?.as_ref().ok()
}

/// The job, if this process is part of one without having to start MPI. A forked child is not.
pub fn running_job(hooks: Hooks) -> Option<&'static Job> {
    if JOB.get().is_none() && Opened::running().is_empty() {
        return None;
    }
    job(hooks).ok().filter(|_| !is_forked())
}

/// Whether this process is a copy of one of several ranks. It shares the rank's memory and sockets, so
/// whatever it did with them would count as the rank's.
#[inline]
pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

/// Gives the cause, and ends every rank of the job.
pub fn end_job(cause: &Error) -> ! {
    report(&format!("hlolink: error: {}ending the job: {cause}", rank_prefix()));
    abort(1)
}

/// `rank 3: `, for messages, where there are several.
pub fn rank_prefix() -> String {
    started_job()
        .filter(|job| job.size > 1)
        .map(|job| format!("rank {}: ", job.rank))
        .unwrap_or_default()
}

/// Ends every rank of the job.
pub fn abort(status: c_int) -> ! {
    if let Some(adapter) = RUNNING.get().filter(|adapter| !is_forked() && !(adapter.is_finalized)())
    {
        // SAFETY: flushing is safe at any time, and MPI is running.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            await_stderr();
            (adapter.abort)(status);
        }
    }
    exit_at_once(status)
}

impl Job {
    /// A rank of a job whose other ranks it never meets.
    #[cfg(test)]
    pub const fn without_mpi(rank: usize, size: usize) -> Self {
        Self { rank, size, mpi: None }
    }

    /// `MPI_COMM_WORLD`, unless the process runs alone.
    pub fn world(&self) -> Option<Comm> {
        self.mpi.as_ref().map(|mpi| Comm::world(mpi.adapter))
    }

    /// One of the host's communicators, from its Fortran handle.
    pub fn host_comm(&self, handle: c_int) -> Result<Comm> {
        // A handle means nothing to another MPI than its own.
        if let [first, second, ..] = &Opened::running()[..] {
            return Err(Error::Unavailable(format!(
                "two MPI libraries are running in this process, '{}' and '{}', so the host's communicator \
                 may not be of the one that hlolink uses; import mpi4py or start MPI before hlolink's first call",
                first.file(),
                second.file()
            )));
        }
        let world = self.world().filter(|_| self.is_running());
        world
            .ok_or_else(|| {
                Error::Unavailable("MPI is not running, so the host has no communicator".into())
            })?
            .of_handle(handle)
    }

    /// Lines of `name: value` about MPI. Every rank must call this.
    pub fn describe(&self) -> Result<Vec<String>> {
        let launcher = Launcher::detect().map(|launcher| format!("found by {}", launcher.variable));
        let mut lines = vec![
            format!(
                "launcher: {}",
                launcher.unwrap_or("none; start under mpirun to check several ranks".into())
            ),
            format!("ranks: {}", self.size),
        ];
        match &self.mpi {
            None => lines.extend(super::library::survey()),
            Some(mpi) => {
                // The session lets a rank that is alone go on after MPI has ended.
                let nodes =
                    if self.size == 1 { vec![0] } else { Comm::world(mpi.adapter).nodes()? };
                let on_node = nodes.iter().filter(|&&node| node == nodes[self.rank]).count();
                lines.extend([
                    format!("MPI: {}", mpi.version),
                    format!("MPI library: {}", mpi.file),
                    format!("thread level: {}", mpi.level_name()),
                    format!("ranks per node: {on_node}"),
                ])
            }
        }
        Ok(lines)
    }

    /// Whether there is an MPI, and nobody has ended it.
    pub fn is_running(&self) -> bool {
        self.mpi.as_ref().is_some_and(|mpi| !(mpi.adapter.is_finalized)())
    }

    /// Whether MPI says that it takes CUDA's memory. Open MPI 4 only says how it was built.
    pub fn takes_cuda_memory(&self) -> bool {
        /// MPICH's `MPIX_GPU_SUPPORT_CUDA`.
        const CUDA: c_int = 0;
        type AskMpich = unsafe extern "C" fn(c_int, &mut c_int) -> c_int;
        type Ask = unsafe extern "C" fn() -> c_int;
        if !self.is_running() {
            return false;
        }
        let program = libloading::os::unix::Library::this();
        // SAFETY: MPI is running, and those are the types of these functions.
        unsafe {
            // An MPICH 3 that was built without GPUs fails an assertion in the other function.
            if let Ok(ask) = program.get::<AskMpich>(c"MPIX_GPU_query_support") {
                let mut answer = 0;
                return ask(CUDA, &mut answer) == 0 && answer == 1;
            }
            program.get::<Ask>(c"MPIX_Query_cuda_support").is_ok_and(|ask| ask() == 1)
        }
    }

    /// Whether one thread may make a call while another is inside one.
    #[inline]
    pub fn allows_concurrent_calls(&self) -> bool {
        self.mpi.as_ref().is_none_or(|mpi| mpi.thread_level == ThreadLevel::Multiple)
    }

    /// Checks that this thread may call MPI. XLA runs calls on whichever thread it likes.
    #[inline]
    pub fn check_thread(&self) -> Result<()> {
        let Some(mpi) = self.mpi.as_ref().filter(|mpi| mpi.thread_level < ThreadLevel::Serialized)
        else {
            return Ok(());
        };
        // SAFETY: MPI allows this query on any thread, until it ends.
        if (mpi.adapter.is_finalized)() || unsafe { (mpi.adapter.is_thread_main)() } {
            return Ok(());
        }
        let level = mpi.level_name();
        let advice = if mpi.is_ours {
            "this MPI grants no more; for MVAPICH2 set MV2_ENABLE_AFFINITY=0, and else use a build of it \
             with threads"
        } else {
            "start MPI with MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE, which for mpi4py is \
             MPI4PY_RC_THREAD_LEVEL=multiple"
        };
        Err(Error::Unavailable(format!(
            "XLA made this call on a thread of its own, but MPI's thread level is {level}; {advice}"
        )))
    }

    /// Ends MPI if the runtime started it. No call may be in progress, or follow.
    pub fn finalize(&self) -> Result<()> {
        match &self.mpi {
            Some(Mpi { adapter, is_ours: true, .. }) => {
                // SAFETY: MPI is running, and the session refuses calls from here on.
                check(adapter, "MPI_Finalize", unsafe { (adapter.finalize)() })
            }
            _ => Ok(()),
        }
    }

    fn start(hooks: Hooks) -> Result<Self> {
        let Some(library) = choose_library()? else {
            return Ok(Self { rank: 0, size: 1, mpi: None });
        };
        // MPI may change the variables, or use up the descriptor, that the launcher is known by.
        let launcher = Launcher::detect();
        let mpi = Mpi::start(library, hooks)?;
        let (rank, size) = Comm::world(mpi.adapter).place()?;
        launcher.map_or(Ok(()), |launcher| launcher.check(size, &mpi.version))?;
        if size > 1 {
            // SAFETY: the handler only sets a flag, and is in a library that is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        }
        Ok(Self { rank, size, mpi: Some(mpi) })
    }
}

extern "C" fn note_fork() {
    IS_FORKED.store(true, Ordering::Relaxed);
}

/// The MPI to use, unless this process runs alone.
fn choose_library() -> Result<Option<Opened>> {
    if let Some(running) = Opened::running().into_iter().next() {
        return Ok(Some(running));
    }
    let Some(launcher) = Launcher::with_others() else { return Opened::named() };
    if let Some(rank) = processes::rank_above() {
        return Err(Error::Unavailable(format!(
            "this process cannot join the job, because the process that started it ({rank}) is the rank; \
             communicate there, or start this one without the launcher's variables to run it alone"
        )));
    }
    if let Some(library) = Opened::named()?.or_else(|| Opened::loaded().into_iter().next()) {
        return Ok(Some(library));
    }
    let paths = match launcher.family {
        Some(family) => search::for_launcher_of(family),
        None => search::among(&Family::ALL),
    };
    Opened::first_of(&paths).map(Some)
}

impl Mpi {
    fn level_name(&self) -> String {
        format!("MPI_THREAD_{:?}", self.thread_level).to_uppercase()
    }

    fn start(library: Opened, hooks: Hooks) -> Result<Self> {
        let (version, file) = (library.version(), library.file());
        let adapter = library.into_adapter()?;
        if (adapter.is_finalized)() {
            return Err(Error::Finalized);
        }
        let is_ours = !(adapter.is_initialized)();
        // A bad setting is reported once MPI runs, and can end the other ranks.
        let asked = settings().ok().and_then(|settings| settings.thread_level);
        let level = asked.unwrap_or(ThreadLevel::Multiple);
        // SAFETY: MPI is started only if nobody has, and runs for the calls after that. The hooks are
        // in a library that is never unloaded.
        unsafe {
            if is_ours {
                let code = processes::unless_a_neighbour_exits(|| (adapter.init_thread)(level));
                check(adapter, "MPI_Init_thread", code)?;
                at_exit(hooks.before_exit);
            }
            RUNNING.get_or_init(|| adapter);
            check(adapter, "MPI_Comm_set_attr", (adapter.on_finalize)(hooks.before_mpi_ends))?;
            Ok(Self { adapter, version, file, thread_level: (adapter.query_thread)(), is_ours })
        }
    }
}
