//! Puts the times of all processes on one clock.
//!
//! No rank leaves a barrier before all have entered it, so each round of a [`Meeting`] bounds the difference
//! between two clocks from both sides. Ranks meet at the start and at the end, which also gives the drift.

use std::collections::HashMap;

use crate::{Meeting, Process, Time};

/// Nothing is shifted by more than this, which is 73 years, so no time overflows.
const LONGEST_SHIFT: Time = 1 << 61;

/// How well the processes' times agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    /// All read the same clock.
    Exact,
    /// When the ranks met, no clock was further than this from the first process's.
    Within(Time),
    /// Some hosts never met, so only their wall clocks relate them.
    WallClocks,
}

/// What to add to a clock's times at one moment, give or take `error`.
#[derive(Clone, Copy)]
struct Offset {
    at: Time,
    offset: Time,
    error: Time,
}

/// A clock's first and last known offsets. Between them it drifts evenly.
#[derive(Clone, Copy)]
struct Shift([Offset; 2]);

/// Changes every time of a call or a meeting to the first process's clock.
pub fn align(processes: &mut [Process]) -> Alignment {
    let mut shifts: HashMap<String, Shift> = HashMap::new();
    let mut alignment = Alignment::Exact;
    while let Some(unknown) = processes.iter().find(|one| !shifts.contains_key(&one.origin.clock)) {
        if !shifts.is_empty() {
            alignment = Alignment::WallClocks;
        }
        let offset = unknown.origin.to_wall_clock.saturating_sub(processes[0].origin.to_wall_clock);
        shifts.insert(unknown.origin.clock.clone(), Shift::constant(offset, 0));
        while add_acquaintances(processes, &mut shifts) {}
    }
    for process in processes {
        let shift = shifts[&process.origin.clock];
        for call in &mut process.calls {
            call.start = shift.apply(call.start);
            call.end = shift.apply(call.end).max(call.start);
        }
        for meeting in &mut process.meetings {
            meeting.rounds.as_flattened_mut().iter_mut().for_each(|at| *at = shift.apply(*at));
        }
    }
    if alignment == Alignment::Exact && shifts.len() > 1 {
        return Alignment::Within(shifts.values().map(Shift::error).max().unwrap_or(0));
    }
    alignment
}

/// Finds the shifts of the clocks that have met one whose shift is known. Gives whether there were any.
fn add_acquaintances(processes: &[Process], shifts: &mut HashMap<String, Shift>) -> bool {
    let mut known = HashMap::new();
    for process in processes {
        let Some(&shift) = shifts.get(&process.origin.clock) else { continue };
        for meeting in &process.meetings {
            known.entry(meeting.id).or_insert((meeting, shift));
        }
    }
    let count = shifts.len();
    for process in processes {
        let offsets = Vec::from_iter(process.meetings.iter().filter_map(|own| {
            let &(theirs, shift) = known.get(&own.id)?;
            Offset::between(own, theirs, shift)
        }));
        if let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) {
            shifts.entry(process.origin.clock.clone()).or_insert(Shift::through(first, last));
        }
    }
    shifts.len() > count
}

impl Offset {
    /// From two ranks' records of one meeting, and the shift of the second's clock.
    fn between(own: &Meeting, theirs: &Meeting, shift: Shift) -> Option<Self> {
        let rounds = || {
            let theirs = theirs.rounds.iter().map(|round| round.map(|time| shift.apply(time)));
            own.rounds.iter().zip(theirs)
        };
        let least = rounds().map(|([_, left], [they_entered, _])| they_entered - left).max()?;
        let most = rounds().map(|([entered, _], [_, they_left])| they_left - entered).min()?;
        let offset = least.midpoint(most);
        let error = (most - offset).abs().saturating_add(shift.error()).min(LONGEST_SHIFT);
        Some(Self { at: own.end(), offset: offset.clamp(-LONGEST_SHIFT, LONGEST_SHIFT), error })
    }
}

impl Shift {
    fn constant(offset: Time, error: Time) -> Self {
        Self([Offset { at: 0, offset: offset.clamp(-LONGEST_SHIFT, LONGEST_SHIFT), error }; 2])
    }

    fn through(first: Offset, last: Offset) -> Self {
        // A difference that the errors can explain is no drift.
        if (last.offset - first.offset).abs() <= first.error.max(last.error) {
            let best = if first.error <= last.error { first } else { last };
            return Self::constant(best.offset, best.error);
        }
        Self([first, last])
    }

    fn apply(self, time: Time) -> Time {
        let [first, last] = self.0;
        if time <= first.at {
            return time + first.offset;
        }
        if time >= last.at {
            return time + last.offset;
        }
        let drift = i128::from(last.offset - first.offset) * i128::from(time - first.at);
        time + first.offset + (drift / i128::from(last.at - first.at)) as Time
    }

    fn error(&self) -> Time {
        self.0[0].error.max(self.0[1].error)
    }
}
