//! Pairs the calls of a run across its ranks, to find who waited for whom.
//!
//! A call's *partners* are the other ranks' calls of the same collective, or those at the other ends of its
//! messages. It waited until the last of them began. A partner that began only after the call had returned
//! cannot have held it up, and does not count.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::clocks::align;
use crate::{Alignment, Call, Family, Message, Outcome, Process, Scope, Time};

/// A run whose times are on one clock, and whose calls say how long they waited.
pub struct Timeline {
    /// By rank, and then those that joined no job.
    pub processes: Vec<Process>,
    pub alignment: Alignment,
    pub deliveries: Vec<Delivery>,
    /// For each collective that did not return, the processes that should have made it and have no record of
    /// it.
    pub absent: BTreeMap<CallId, Vec<usize>>,
}

/// The indices of a process, and of one of its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    pub process: usize,
    pub call: usize,
}

/// The two ends of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub from: CallId,
    pub to: CallId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Communicator<'a> {
    World,
    Group(&'a [u32]),
    Registered(u64),
}

/// Messages that arrive in the order in which they were sent.
#[derive(PartialEq, Eq, Hash)]
struct Stream<'a> {
    communicator: Communicator<'a>,
    from: u32,
    to: u32,
    context: u64,
    tag: i64,
}

impl Timeline {
    pub fn merge(mut processes: Vec<Process>) -> Self {
        processes
            .sort_by_key(|one| (one.place.map_or(u32::MAX, |place| place.rank), one.origin.pid));
        let alignment = align(&mut processes);
        let deliveries = deliveries(&processes);
        let (collectives, absent) = collectives(&processes);
        let mut timeline = Self { processes, alignment, deliveries: Vec::new(), absent };
        for mut calls in collectives {
            calls.sort_by_key(|&id| timeline.call(id).start);
            for &id in &calls {
                let deadline = timeline.deadline(id);
                let in_time = calls.partition_point(|&one| timeline.call(one).start <= deadline);
                if let Some(&last) = calls[..in_time].last() {
                    timeline.wait(id, last);
                }
            }
        }
        for &Delivery { from, to } in &deliveries {
            timeline.wait(to, from);
            timeline.wait(from, timeline.taker(from, to));
        }
        timeline.processes.iter_mut().for_each(find_set_up);
        Self { deliveries, ..timeline }
    }

    pub fn call(&self, id: CallId) -> &Call {
        &self.processes[id.process].calls[id.call]
    }

    /// The latest start of a partner that may have held a call up.
    fn deadline(&self, id: CallId) -> Time {
        match self.alignment {
            // Each of the two clocks may be off by that much.
            Alignment::Within(error) => self.call(id).end.saturating_add(2 * error),
            Alignment::Exact | Alignment::WallClocks => self.call(id).end,
        }
    }

    /// The call that let a send return. If its own receive began too late for that, another of the
    /// receiver's may have taken the message in while it waited for a different one.
    fn taker(&self, send: CallId, receive: CallId) -> CallId {
        let (end, receiver) = (self.call(send).end, &self.processes[receive.process]);
        let begun = receiver.calls[..=receive.call]
            .partition_point(|call| call.start <= self.deadline(send));
        let was_receiving = |&index: &usize| {
            let call = &receiver.calls[index];
            !call.received.is_empty() && call.end >= end
        };
        CallId {
            call: begun.checked_sub(1).filter(was_receiving).unwrap_or(receive.call),
            ..receive
        }
    }

    /// Notes that a call waited for a partner, unless it waited for another for longer.
    fn wait(&mut self, id: CallId, partner: CallId) {
        let arrival = self.call(partner).start;
        if partner.process == id.process || arrival > self.deadline(id) {
            return;
        }
        let call = &mut self.processes[id.process].calls[id.call];
        let waiting = arrival.min(call.end) - call.start;
        if waiting > call.waiting {
            call.waiting = waiting;
            call.late = Some(partner.process);
        }
    }
}

/// A rank's first call may have to start MPI and set up the world, which ends in a meeting.
fn find_set_up(process: &mut Process) {
    for meeting in &process.meetings {
        let begun = process.calls.partition_point(|call| call.start <= meeting.end());
        let communicates = |call: &&mut Call| process.sites[call.site].family != Family::Kernel;
        if let Some(call) = process.calls[..begun].iter_mut().rfind(communicates)
            && (call.start..=call.end).contains(&meeting.end())
        {
            call.setting_up = (meeting.end() - call.start - call.waiting).max(0);
        }
    }
}

/// The calls of each collective, and [`Timeline::absent`]. All ranks of a communicator make its collectives
/// in one order.
fn collectives(processes: &[Process]) -> (Vec<Vec<CallId>>, BTreeMap<CallId, Vec<usize>>) {
    let mut sequences: HashMap<Communicator<'_>, Vec<Vec<CallId>>> = HashMap::new();
    for (index, process) in processes.iter().enumerate() {
        let mut counts: HashMap<Communicator<'_>, usize> = HashMap::new();
        for (id, call) in calls_of(index, process) {
            if process.sites[call.site].family == Family::Collective
                && let Some((communicator, _)) = Communicator::of(process, call)
            {
                let sequence = sequences.entry(communicator).or_default();
                let count = counts.entry(communicator).or_default();
                if *count == sequence.len() {
                    sequence.push(Vec::new());
                }
                sequence[*count].push(id);
                *count += 1;
            }
        }
    }
    let mut absent = BTreeMap::new();
    for (communicator, sequence) in &sequences {
        for calls in sequence {
            let is_absent = |&index: &usize| {
                communicator.includes(&processes[index])
                    && calls.binary_search_by_key(&index, |id| id.process).is_err()
            };
            for &id in calls {
                if processes[id.process].calls[id.call].outcome == Outcome::Unfinished {
                    absent.insert(id, (0..processes.len()).filter(is_absent).collect());
                }
            }
        }
    }
    (sequences.into_values().flatten().collect(), absent)
}

fn deliveries(processes: &[Process]) -> Vec<Delivery> {
    let mut sends: HashMap<Stream<'_>, VecDeque<CallId>> = HashMap::new();
    let mut receives = Vec::new();
    for (index, process) in processes.iter().enumerate() {
        for (id, call) in calls_of(index, process) {
            let Some((communicator, own)) = Communicator::of(process, call) else { continue };
            for &Message { peer, context, tag, .. } in &call.sent {
                let stream = Stream { communicator, from: own, to: peer, context, tag };
                sends.entry(stream).or_default().push_back(id);
            }
            for &Message { peer, context, tag, .. } in &call.received {
                receives.push((Stream { communicator, from: peer, to: own, context, tag }, id));
            }
        }
    }
    let deliver = |(stream, to)| Some(Delivery { from: sends.get_mut(&stream)?.pop_front()?, to });
    receives.into_iter().filter_map(deliver).collect()
}

fn calls_of(index: usize, process: &Process) -> impl Iterator<Item = (CallId, &Call)> {
    let calls = process.calls.iter().enumerate();
    calls.map(move |(number, call)| (CallId { process: index, call: number }, call))
}

impl<'a> Communicator<'a> {
    /// A call's communicator, and the number by which messages there name the caller.
    fn of(process: &'a Process, call: &Call) -> Option<(Self, u32)> {
        let place = process.place?;
        match &process.sites[call.site].scope {
            Scope::World => Some((Self::World, place.rank)),
            Scope::Groups(groups) => {
                let group = groups.iter().find(|group| group.contains(&place.rank))?;
                let is_world = group.iter().copied().eq(0..place.size);
                Some((if is_world { Self::World } else { Self::Group(group) }, place.rank))
            }
            Scope::Named(_) => call.membership.map(|own| (Self::Registered(own.id), own.rank)),
        }
    }

    fn includes(self, process: &Process) -> bool {
        match self {
            Self::World => process.place.is_some(),
            Self::Group(ranks) => process.place.is_some_and(|place| ranks.contains(&place.rank)),
            Self::Registered(id) => process.memberships.iter().any(|own| own.id == id),
        }
    }
}
