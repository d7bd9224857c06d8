//! Reads what a launcher has told this process.

use super::library::Family;

/// The sign that this process is one rank of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launcher {
    /// The variable that gave it away.
    pub variable: &'static str,
    /// The MPI family that most likely goes with it.
    pub family: Family,
    pub size: Option<usize>,
}

/// Each sign, and whether its value is the number of ranks. `mpirun` within a Slurm step sets
/// variables of both, so its own come first.
const SIGNS: [(&str, Family, bool); 7] = [
    ("OMPI_COMM_WORLD_SIZE", Family::OpenMpi, true),
    ("PMI_SIZE", Family::Mpich, true),
    ("PMIX_RANK", Family::OpenMpi, false),
    ("PMI_PORT", Family::Mpich, false),
    ("MPIEXEC_HOSTNAME", Family::Mpich, false),
    ("PALS_RANKID", Family::Mpich, false),
    // A batch script or an interactive allocation has no step of its own, and lacks this.
    (SLURM_SIZE, Family::Mpich, true),
];
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

impl Launcher {
    pub fn detect() -> Option<Self> {
        Self::read(|name| std::env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let (name, family, is_size) =
            SIGNS.into_iter().find(|(name, ..)| variable(name).is_some())?;
        // `srun --mpi=pmix` gives the size only in Slurm's own variable.
        let source = if is_size { Some(name) } else { (name == "PMIX_RANK").then_some(SLURM_SIZE) };
        Some(Self {
            variable: name,
            family,
            size: source.and_then(|name| variable(name)?.parse().ok()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Option<(Family, Option<usize>)> {
        let launcher = Launcher::read(|name| {
            variables.iter().find(|known| known.0 == name).map(|known| known.1.into())
        });
        launcher.map(|launcher| (launcher.family, launcher.size))
    }

    #[test]
    fn launchers_are_told_apart() {
        assert_eq!(read(&[("SLURM_JOB_ID", "1"), ("SLURM_NTASKS", "8")]), None);
        assert_eq!(read(&[("PMI_SIZE", "3")]), Some((Family::Mpich, Some(3))));
        assert_eq!(
            read(&[("PMIX_RANK", "0"), (SLURM_SIZE, "8")]),
            Some((Family::OpenMpi, Some(8)))
        );
        assert_eq!(
            read(&[("OMPI_COMM_WORLD_SIZE", "4"), (SLURM_SIZE, "1")]),
            Some((Family::OpenMpi, Some(4)))
        );
    }
}
