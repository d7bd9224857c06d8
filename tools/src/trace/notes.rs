//! What a reader must know beside the table: what is missing, what went wrong, and how exact the times are.

use std::collections::BTreeMap;

use hlolink_trace::{Alignment, CallId, Ending, Outcome, Timeline};

use super::labels::{self, duration};

/// A longer list of ranks is cut.
const MOST_NAMED: usize = 8;

pub fn about(timeline: &Timeline) -> Vec<String> {
    let mut notes = Vec::from_iter(missing_ranks(timeline));
    notes.extend(incidents(timeline));
    let processes = &timeline.processes;
    let calls = processes.iter().flat_map(|process| &process.calls);
    let setting_up: i128 = calls.map(|call| i128::from(call.setting_up)).sum();
    if setting_up > 0 {
        let time = duration(setting_up);
        notes.push(format!("the table leaves out {time} that first calls spent setting up MPI"));
    }
    if processes.iter().flat_map(|process| &process.sites).any(|site| site.is_on_device) {
        notes
            .push("a device call's time is the host's, which may only have queued the work".into());
    }
    match timeline.alignment {
        Alignment::Exact => {}
        Alignment::Within(error) => {
            notes.push(format!("the hosts' clocks are aligned to within {}", duration(error)));
        }
        Alignment::WallClocks => {
            notes.push(
                "some hosts never met, so their times are only as close as their wall clocks"
                    .into(),
            );
        }
    }
    notes
}

fn missing_ranks(timeline: &Timeline) -> Option<String> {
    let places = Vec::from_iter(timeline.processes.iter().filter_map(|process| process.place));
    let size = places.first()?.size;
    let count = (size as usize).checked_sub(places.len()).filter(|&count| count > 0)?;
    let missing = (0..size).filter(|&rank| places.iter().all(|place| place.rank != rank));
    let missing = list(missing.map(|rank| format!("rank {rank}")), count);
    Some(format!("there is no trace of {missing}, so a wait for it counts as moving"))
}

/// One note for all the processes to which the same thing happened.
fn incidents(timeline: &Timeline) -> Vec<String> {
    let mut incidents: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, process) in timeline.processes.iter().enumerate() {
        let of_file = match process.ending {
            Ending::Whole => None,
            Ending::Stopped => Some("the trace ran out of room, so later calls are missing"),
            Ending::Damaged => {
                Some("the trace is damaged or cut short, and was read as far as it is whole")
            }
        };
        let ids = (0..process.calls.len()).map(|call| CallId { process: index, call });
        for text in ids.filter_map(|id| incident(timeline, id)).chain(of_file.map(String::from)) {
            incidents.entry(text).or_default().push(index);
        }
    }
    let note = |(text, mut processes): (String, Vec<usize>)| {
        processes.dedup();
        format!("{}: {text}", names(timeline, &processes))
    };
    incidents.into_iter().map(note).collect()
}

fn incident(timeline: &Timeline, id: CallId) -> Option<String> {
    let (process, call) = (&timeline.processes[id.process], timeline.call(id));
    let site = &process.sites[call.site];
    let what = || format!("{} at {}", labels::name(site), labels::source(site));
    match &call.outcome {
        Outcome::Returned { .. } => None,
        Outcome::Failed { error } => Some(format!("{} failed: {error}", what())),
        // Its end may be in the part that is missing.
        Outcome::Unfinished if process.ending != Ending::Whole => None,
        Outcome::Unfinished => match timeline.absent.get(&id).filter(|absent| !absent.is_empty()) {
            Some(absent) => {
                let absent = names(timeline, absent);
                Some(format!("{} never returned, and is not in the trace of {absent}", what()))
            }
            None => Some(format!("{} never returned", what())),
        },
    }
}

fn names(timeline: &Timeline, processes: &[usize]) -> String {
    list(processes.iter().map(|&index| timeline.processes[index].to_string()), processes.len())
}

fn list(names: impl Iterator<Item = String>, count: usize) -> String {
    let named = Vec::from_iter(names.take(MOST_NAMED)).join(", ");
    if count > MOST_NAMED { format!("{named} and {} more", count - MOST_NAMED) } else { named }
}
