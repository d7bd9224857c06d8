//! Sorts the processes of a folder by the run that they were part of.

use std::collections::HashSet;

use crate::{Process, Time};

struct Run {
    processes: Vec<Process>,
    meetings: HashSet<u64>,
    /// From the start of its first process to its last record, by the hosts' wall clocks.
    lifetime: [Time; 2],
}

/// Each run's processes, with the oldest run first.
///
/// Processes that have met are of one run. Others may be too, since a rank can hang or end before it meets
/// any. They count as one run if they were alive together, and fit into one job.
pub fn runs(processes: Vec<Process>) -> Vec<Vec<Process>> {
    let mut acquainted: Vec<Run> = Vec::new();
    for process in processes {
        let mut run = Run::of(process);
        let met = acquainted.extract_if(.., |other| !other.meetings.is_disjoint(&run.meetings));
        for other in Vec::from_iter(met) {
            run.absorb(other);
        }
        acquainted.push(run);
    }
    acquainted.sort_by_key(|run| run.lifetime);

    let mut runs: Vec<Run> = Vec::new();
    for part in acquainted {
        match runs.iter_mut().rfind(|run| run.may_include(&part)) {
            Some(run) => run.absorb(part),
            None => runs.push(part),
        }
    }
    runs.into_iter().map(|run| run.processes).collect()
}

impl Run {
    fn of(process: Process) -> Self {
        let meetings = process.meetings.iter().map(|meeting| meeting.id).collect();
        Self { meetings, lifetime: process.lifetime(), processes: vec![process] }
    }

    fn absorb(&mut self, other: Self) {
        self.processes.extend(other.processes);
        self.meetings.extend(other.meetings);
        let ([start, end], [other_start, other_end]) = (self.lifetime, other.lifetime);
        self.lifetime = [start.min(other_start), end.max(other_end)];
    }

    /// `later` did not start before this.
    fn may_include(&self, later: &Self) -> bool {
        let places = |run: &Self| Vec::from_iter(run.processes.iter().filter_map(|one| one.place));
        let fits = || {
            let known = places(self);
            places(later).iter().all(|new| {
                known.iter().all(|known| known.size == new.size && known.rank != new.rank)
            })
        };
        later.lifetime[0] <= self.lifetime[1] && fits()
    }
}
