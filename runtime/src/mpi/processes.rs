//! What `/proc` says about the processes around this one.
//!
//! A launcher's variables pass to all that a rank starts. So they alone cannot tell a rank from its helper,
//! or a launcher from the one that it runs within.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString, c_int};
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use procfs::process::{MMapPath, Process};

use crate::error::report;

/// Between them, these say which rank of which job a process belongs to.
const IDENTITY: [&str; 9] = [
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMI_FD",
    "PMI_ID",
    "PALS_RANKID",
    "SLURM_STEP_ID",
    "SLURM_PROCID",
];

/// The launchers that start a node's ranks as their own children, each with the variable that counts those.
const DAEMONS: [(&str, &str); 7] = [
    ("hydra_pmi_proxy", "MPI_LOCALNRANKS"),
    ("mpirun", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("mpiexec", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("orterun", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("orted", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("prterun", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("prted", "OMPI_COMM_WORLD_LOCAL_SIZE"),
];

/// The processes above this one.
struct Lineage {
    /// Those of the same rank, such as a wrapper script, from the parent upwards.
    same_rank: Vec<Process>,
    /// The one above them.
    launcher: Option<Process>,
}

/// Whether the launcher started this very process, so that no other can be meant to act as its rank.
pub fn is_launchers_child() -> bool {
    // A helper whose parent has gone also has no process of its rank above it.
    let parent = std::os::unix::process::parent_id() as i32;
    let is_pmi_client = pmi_server() == Some(parent);
    let is_slurm_task = std::env::var("SLURM_TASK_PID") == Ok(std::process::id().to_string());
    let lineage = Lineage::read();
    is_pmi_client || is_slurm_task || lineage.same_rank.is_empty() && lineage.daemon().is_some()
}

/// The id of a process that started this one, and that holds the rank's MPI.
pub fn rank_above() -> Option<i32> {
    Lineage::read().same_rank.iter().find(|process| holds_mpi(process)).map(|process| process.pid)
}

fn holds_mpi(process: &Process) -> bool {
    let Ok(maps) = process.maps() else { return false };
    let has_mapped = |name: &str| {
        maps.iter().any(|map| match &map.pathname {
            MMapPath::Path(path) => path.to_string_lossy().contains(name),
            _ => false,
        })
    };
    // A profiler's preloaded library brings MPI into a wrapper script too.
    let preloads = process.environ().is_ok_and(|all| all.contains_key(OsStr::new("LD_PRELOAD")));
    has_mapped("libhlolink_mpi_") || has_mapped("/libmpi") && !preloads
}

/// The id of the process that opened `PMI_FD`, if that is still a socket here.
pub fn pmi_server() -> Option<i32> {
    let descriptor: c_int = std::env::var("PMI_FD").ok()?.parse().ok().filter(|&fd| fd >= 0)?;
    // SAFETY: the descriptor is only asked about, which fails cleanly if it is closed.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let server = rustix::net::sockopt::socket_peercred(socket).ok()?.pid.as_raw_nonzero().get();
    // The number may have been reused for a socket of this process's own.
    (server != std::process::id() as i32).then_some(server)
}

/// The variables that Slurm gave the task which this process is, or descends from.
pub fn slurm_task_variables() -> Option<HashMap<OsString, OsString>> {
    let task = std::env::var("SLURM_TASK_PID").ok()?.parse().ok()?;
    Process::new(task).ok()?.environ().ok()
}

/// Runs `start_mpi`, and ends the job if another rank of this node exits meanwhile. Launchers leave the
/// others waiting for a rank that exits without having started MPI.
pub fn unless_a_neighbour_exits<T>(start_mpi: impl FnOnce() -> T) -> T {
    const PAUSE: Duration = Duration::from_secs(2);
    let (started, has_started) = mpsc::channel::<()>();
    let watch = move || {
        let mut earlier = None;
        while has_started.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
            let missing = missing_neighbours();
            // A count that still changes is that of a launcher which is starting its ranks.
            if let Some(count @ 1..) = missing.filter(|_| missing == earlier) {
                report(&format!(
                    "hlolink: error: MPI cannot start, because {count} of this node's ranks exited without starting it"
                ));
                super::exit::exit_at_once(1);
            }
            earlier = missing;
        }
    };
    // Without the thread, MPI still starts.
    _ = std::thread::Builder::new().name("hlolink-start".into()).spawn(watch);
    let outcome = start_mpi();
    drop(started);
    outcome
}

/// How many of this node's ranks are not running, where the launcher is one that lets that be known.
fn missing_neighbours() -> Option<usize> {
    let (launcher, variable) = Lineage::read().daemon()?;
    let expected: usize = std::env::var(variable).ok()?.parse().ok()?;
    let all =
        procfs::process::all_processes().ok()?.filter_map(|process| process.ok()?.stat().ok());
    let running = all.filter(|stat| stat.ppid == launcher && stat.state != 'Z').count();
    Some(expected.saturating_sub(running))
}

impl Lineage {
    /// The launcher's id and its variable, if it is one of [`DAEMONS`].
    fn daemon(&self) -> Option<(i32, &'static str)> {
        let launcher = self.launcher.as_ref()?.stat().ok()?;
        let (_, variable) = DAEMONS.iter().find(|(name, _)| launcher.comm.starts_with(name))?;
        Some((launcher.pid, variable))
    }

    fn read() -> Self {
        let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
        let server = pmi_server();
        let is_same_rank = |process: &Process| {
            let agrees = |theirs: HashMap<OsString, OsString>| {
                let has = |name| theirs.get(OsStr::new(name)) == std::env::var_os(name).as_ref();
                IDENTITY.into_iter().all(has)
            };
            Some(process.pid) != server && process.environ().is_ok_and(agrees)
        };
        let mut same_rank = Vec::new();
        let mut next = Process::myself().ok().as_ref().and_then(parent);
        while let Some(process) = next.take_if(|process| is_same_rank(process)) {
            next = parent(&process);
            same_rank.push(process);
        }
        Self { same_rank, launcher: next }
    }
}
