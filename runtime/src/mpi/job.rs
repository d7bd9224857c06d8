//! This process's place in its job. Whoever starts MPI ends it.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use hlolink_mpi_abi::{Adapter, ThreadLevel};

use super::Comm;
use super::comm::check;
use super::launcher::Launcher;
use super::library::Opened;
use crate::error::{Error, Result};
use crate::world;

pub struct Job {
    pub rank: usize,
    pub size: usize,
    /// `None` for a process that runs alone, which needs no MPI.
    mpi: Option<Mpi>,
}

struct Mpi {
    adapter: &'static Adapter,
    version: String,
    thread_level: ThreadLevel,
    is_ours: bool,
}

static JOB: OnceLock<Result<Job>> = OnceLock::new();
/// Set as soon as MPI runs, so that a job that was then refused can still be ended.
static RUNNING: OnceLock<&Adapter> = OnceLock::new();

/// The job, with MPI started on first use.
#[inline]
pub fn job() -> Result<&'static Job> {
    JOB.get_or_init(Job::start).as_ref().map_err(Clone::clone)
}

/// The job, if anything has needed it yet.
pub fn started_job() -> Option<&'static Job> {
    JOB.get()?.as_ref().ok()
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
    if let Some(adapter) = RUNNING.get().filter(|adapter| !(adapter.is_finalized)()) {
        // SAFETY: flushing is safe at any time, and MPI is running.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            await_stderr();
            (adapter.abort)(status);
        }
    }
    exit_at_once(status)
}

/// Ends this process without calling MPI, which another thread may be inside. The launcher ends the rest.
pub fn exit_at_once(status: c_int) -> ! {
    await_stderr();
    // SAFETY: `_exit` runs no handler that could wait for a peer.
    unsafe { libc::_exit(status) }
}

/// MPICH's launcher drops what it has not yet read of a rank's output when the job is aborted.
fn await_stderr() {
    let is_unread = || rustix::io::ioctl_fionread(std::io::stderr()).is_ok_and(|bytes| bytes > 0);
    for _ in (0..200).take_while(|_| is_unread()) {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

impl Job {
    /// `MPI_COMM_WORLD`, unless the process runs alone.
    pub fn world(&self) -> Option<Comm> {
        self.mpi.as_ref().map(|mpi| Comm::world(mpi.adapter))
    }

    /// One of the host's communicators, from its Fortran handle.
    pub fn host_comm(&self, handle: c_int) -> Result<Comm> {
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
                // `world` lets a rank that is alone go on after MPI has ended.
                let on_node =
                    if self.size == 1 { 1 } else { Comm::world(mpi.adapter).ranks_on_node()? };
                lines.extend([
                    format!("MPI: {}", mpi.version),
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
        Err(Error::Unavailable(format!(
            "XLA made this call on a thread of its own, but MPI's thread level is {level}; \
             start MPI with MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE"
        )))
    }

    /// Ends MPI if the runtime started it. No call may be in progress, or follow.
    pub fn finalize(&self) -> Result<()> {
        match &self.mpi {
            Some(Mpi { adapter, is_ours: true, .. }) => {
                // SAFETY: MPI is running, and `world` refuses calls from here on.
                check(adapter, "MPI_Finalize", unsafe { (adapter.finalize)() })
            }
            _ => Ok(()),
        }
    }

    fn start() -> Result<Self> {
        let launcher = Launcher::detect();
        let with_others = launcher.filter(|launcher| launcher.size != Some(1));
        let library = match (Opened::named()?, Opened::loaded(), with_others) {
            (Some(named), ..) => named,
            (_, Some(loaded), _) if with_others.is_some() || loaded.is_initialized() => loaded,
            (.., Some(launcher)) => Opened::search(launcher.family)?,
            _ => return Ok(Self { rank: 0, size: 1, mpi: None }),
        };
        let version = library.version();
        let mpi = Mpi::start(library.into_adapter()?, &version)?;
        let (rank, size) = Comm::world(mpi.adapter).place()?;
        // Under another family's launcher, every process would quietly become rank 0 of 1.
        if let Some(Launcher { variable, size: Some(launched), .. }) = launcher
            && launched != size
        {
            return Err(Error::Mismatch(format!(
                "the launcher says that there are {launched} ranks ({variable} is set), but MPI ({version}) says {size}; \
                 use the mpirun that came with this MPI, or name the launcher's MPI with HLOLINK_MPI_LIBRARY"
            )));
        }
        Ok(Self { rank, size, mpi: Some(mpi) })
    }
}

impl Mpi {
    fn level_name(&self) -> String {
        format!("MPI_THREAD_{:?}", self.thread_level).to_uppercase()
    }

    fn start(adapter: &'static Adapter, version: &str) -> Result<Self> {
        if (adapter.is_finalized)() {
            return Err(Error::Finalized);
        }
        let is_ours = !(adapter.is_initialized)();
        // SAFETY: MPI is started only if nobody has, and runs for the calls after that. The hooks are
        // in a library that is never unloaded.
        unsafe {
            if is_ours {
                check(adapter, "MPI_Init_thread", (adapter.init_thread)())?;
                on_exit(
                    world::before_exit,
                    std::ptr::without_provenance_mut(std::process::id() as usize),
                );
            }
            RUNNING.get_or_init(|| adapter);
            check(adapter, "MPI_Comm_set_attr", (adapter.on_finalize)(world::before_mpi_ends))?;
            Ok(Self {
                adapter,
                version: version.into(),
                thread_level: (adapter.query_thread)(),
                is_ours,
            })
        }
    }
}

unsafe extern "C" {
    /// Unlike `atexit`, it passes the exit status.
    fn on_exit(hook: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
}
