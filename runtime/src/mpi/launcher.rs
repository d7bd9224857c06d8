//! Works out which launcher started this process, from all that launchers have told it.
//!
//! One launcher often runs within another, and passes on the other's variables: `mpirun` within a Slurm
//! step, or `srun` from a shell that is itself a task. Only the innermost one counts.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use super::family::Family;
use super::processes;
use crate::error::{Error, Result};

const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
const PMI_SIZE: &str = "PMI_SIZE";
/// A batch script or an interactive allocation has no step of its own, and lacks this.
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// The sign that this process is one rank of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launcher {
    /// The variable that gave it away.
    pub variable: &'static str,
    /// The MPI family that most likely goes with it. Any may go with PMIx.
    pub family: Option<Family>,
    size: Option<usize>,
    is_slurm: bool,
    /// The numbers of ranks that all the launchers give, this one included.
    claims: Vec<usize>,
}

/// All that bears on the choice.
#[derive(Default)]
struct Evidence {
    variables: HashMap<OsString, OsString>,
    /// Whether `PMI_FD` is open. No launcher passes another's descriptors on.
    is_pmi_open: bool,
    /// What Slurm gave its task, where that can be read.
    task_variables: Option<HashMap<OsString, OsString>>,
}

impl Launcher {
    pub fn detect() -> Option<Self> {
        let evidence = Evidence {
            variables: std::env::vars_os().collect(),
            is_pmi_open: processes::pmi_server().is_some(),
            task_variables: processes::slurm_task_variables(),
        };
        evidence.innermost()
    }

    /// The launcher, if it may have started other ranks too.
    pub fn with_others() -> Option<Self> {
        Self::detect().filter(|launcher| launcher.size != Some(1))
    }

    /// Whether it ends the job when a rank exits with a failure before it has started MPI.
    pub fn notices_early_failures(&self) -> bool {
        self.variable == OPEN_MPI_SIZE
    }

    /// Checks the number of ranks that MPI gives. Under another family's launcher, every process
    /// quietly becomes rank 0 of 1.
    pub fn check(&self, size: usize, version: &str) -> Result<()> {
        // An MPI that has found other ranks has found its launcher.
        let is_confirmed = size > 1 && self.claims.contains(&size);
        let Some(launched) = self.size.filter(|&launched| launched != size && !is_confirmed) else {
            return Ok(());
        };
        let advice = if self.is_slurm {
            "give srun --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH and its like"
        } else {
            "use the mpirun that came with this MPI"
        };
        Err(Error::Mismatch(format!(
            "the launcher says that there are {launched} ranks ({} is set), but MPI ({version}) says {size}; \
             {advice}, or name the launcher's MPI with HLOLINK_MPI_LIBRARY",
            self.variable
        )))
    }
}

impl Evidence {
    fn innermost(&self) -> Option<Launcher> {
        let (of_open_mpi, of_mpich) = (Some(Family::OpenMpi), Some(Family::Mpich));
        let [open_mpi, pmi, slurm] = [OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE].map(|n| self.number(n));
        let namespace = self.text("PMIX_NAMESPACE").unwrap_or_default();
        let is_open_mpi_outside_slurm = namespace.starts_with("slurm.")
            || self.is_from_task(OPEN_MPI_SIZE) == Some(true)
                && self.is_from_task("PMIX_NAMESPACE") == Some(true);
        let is_pmi_inside_slurm = self.is_from_task(PMI_SIZE) == Some(false);
        // A size that may be left over from another launcher can only raise the alarm.
        let unproven_pmi = pmi.filter(|&size| size > 1);

        // The likeliest first: whether a sign counts if it is set, its variable, its family and its size.
        let signs = [
            (self.is_pmi_open, PMI_SIZE, of_mpich, pmi),
            (!is_open_mpi_outside_slurm, OPEN_MPI_SIZE, of_open_mpi, open_mpi),
            (is_pmi_inside_slurm, PMI_SIZE, of_mpich, pmi),
            // `srun --mpi=pmix` gives the size only in Slurm's own variable.
            (true, "PMIX_RANK", None, slurm.or(unproven_pmi)),
            (true, "PMI_PORT", of_mpich, unproven_pmi),
            (true, "MPIEXEC_HOSTNAME", of_mpich, unproven_pmi),
            (true, "PALS_RANKID", of_mpich, unproven_pmi),
            (true, SLURM_SIZE, of_mpich, slurm),
            (true, PMI_SIZE, of_mpich, pmi),
        ];
        let (_, variable, family, size) =
            signs.into_iter().find(|&(counts, name, ..)| counts && self.text(name).is_some())?;
        let is_slurm = match variable {
            PMI_SIZE => slurm.is_some() && self.is_from_task(PMI_SIZE) == Some(true),
            "PMIX_RANK" | SLURM_SIZE => slurm.is_some(),
            _ => false,
        };
        let claims = [open_mpi, pmi, slurm].into_iter().flatten().collect();
        Some(Launcher { variable, family, size, is_slurm, claims })
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.variables.get(OsStr::new(name))?.to_str()
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.text(name)?.parse().ok()
    }

    /// Whether a variable is as Slurm's task got it, so that no launcher within the step has set it.
    fn is_from_task(&self, name: &str) -> Option<bool> {
        let name = OsStr::new(name);
        Some(self.task_variables.as_ref()?.get(name) == self.variables.get(name))
    }
}

#[cfg(test)]
mod tests {
    use super::Family::{Mpich, OpenMpi};
    use super::*;

    fn parse(text: &str) -> HashMap<OsString, OsString> {
        let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// `task` is what a Slurm task got, and `added` what a launcher within it has set since.
    fn read(task: &str, added: &str, is_pmi_open: bool) -> Option<(Option<Family>, Option<usize>)> {
        let task_variables = task.contains(SLURM_SIZE).then(|| parse(task));
        let variables = parse(&format!("{task} {added}"));
        let launcher = Evidence { variables, is_pmi_open, task_variables }.innermost()?;
        Some((launcher.family, launcher.size))
    }

    #[test]
    fn launchers_are_told_apart() {
        assert_eq!(read("SLURM_JOB_ID=1 SLURM_NTASKS=8", "", false), None);
        assert_eq!(read("", "PMI_SIZE=3", true), Some((Some(Mpich), Some(3))));
        assert_eq!(read("", "PMI_SIZE=3", false), Some((Some(Mpich), Some(3))));
        assert_eq!(read("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=8", "", false), Some((None, Some(8))));
        assert_eq!(read("", "PALS_RANKID=0 PMI_SIZE=4", false), Some((Some(Mpich), Some(4))));
    }

    #[test]
    fn what_the_submitting_shell_had_does_not_count() {
        for stale in ["PMI_SIZE=1 PMI_FD=6", "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 PMIX_NAMESPACE=7"]
        {
            let size = |step: &str, is_pmi_open| {
                read(&format!("{stale} {step} SLURM_STEP_NUM_TASKS=2"), "", is_pmi_open).unwrap().1
            };
            assert_eq!(size("PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.1.0", false), Some(2));
            assert_eq!(size("PMI_SIZE=2", true), Some(2));
            assert_eq!(size("", false), Some(2));
        }
        assert_eq!(
            read("OMPI_COMM_WORLD_SIZE=1", "PMI_SIZE=2", true),
            Some((Some(Mpich), Some(2)))
        );
        assert_eq!(
            read("PMI_SIZE=1", "OMPI_COMM_WORLD_SIZE=2", false),
            Some((Some(OpenMpi), Some(2)))
        );
    }

    #[test]
    fn a_launcher_within_a_larger_step_counts() {
        let step = "PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.1.0 SLURM_STEP_NUM_TASKS=2";
        let open_mpi = "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 PMIX_NAMESPACE=7";
        assert_eq!(read(step, open_mpi, false), Some((Some(OpenMpi), Some(1))));
        assert_eq!(read(step, "PMI_SIZE=1", true), Some((Some(Mpich), Some(1))));
        assert_eq!(read(step, "PMI_SIZE=1", false), Some((Some(Mpich), Some(1))));
    }
}
