//! Makes one process's calls of the records in its file.

use std::collections::HashMap;
use std::fmt;

use crate::format::{Damage, Error, Reader};
use crate::{Meeting, Message, Origin, Place, Record, Scope, Site, Time};

/// No clock reads more than this, which is 36 years, so sums of a few times cannot overflow.
const LATEST: Time = 1 << 60;

/// Displays as `rank 3`, or as `process 4711` if it never joined a job.
#[derive(Debug)]
pub struct Process {
    pub origin: Origin,
    pub place: Option<Place>,
    pub sites: Vec<Site>,
    /// In the order in which they began.
    pub calls: Vec<Call>,
    pub ending: Ending,
    pub(crate) meetings: Vec<Meeting>,
    pub(crate) memberships: Vec<Membership>,
}

#[derive(Debug)]
pub struct Call {
    /// An index into its process's sites.
    pub site: usize,
    /// The size of its operands. Its messages have sizes of their own.
    pub bytes: u64,
    pub start: Time,
    /// The same as `start` if it never returned.
    pub end: Time,
    pub outcome: Outcome,
    pub sent: Vec<Message>,
    pub received: Vec<Message>,
    /// For how long after its start it waited for other ranks. Merging finds that.
    pub waiting: Time,
    /// The index of the process that it waited for.
    pub late: Option<usize>,
    /// For how long after that it was still starting MPI or setting up the world.
    pub setting_up: Time,
    /// For a call on a named communicator, what the name stood for then.
    pub(crate) membership: Option<Membership>,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Returned {
        route: String,
    },
    Failed {
        error: String,
    },
    /// The process was killed in it, or is still there, or the file ends early.
    Unfinished,
}

/// How a file ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The process had no more room for it.
    Stopped,
    /// It is damaged or cut short, and was read as far as it is whole.
    Damaged,
}

/// A process's place in a communicator that the host has registered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Membership {
    pub id: u64,
    pub rank: u32,
}

/// What later records refer to.
#[derive(Default)]
struct Context {
    names: HashMap<String, Membership>,
    /// Each thread's unfinished calls, with the innermost last.
    open: HashMap<u32, Vec<usize>>,
}

impl Process {
    pub fn read(file: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(file)?;
        let Ok(Some(Record::Origin(origin))) = reader.record() else { return Err(Error::Empty) };
        if origin.started.unsigned_abs() > LATEST as u64 {
            return Err(Error::Empty);
        }
        let mut process = Self {
            origin,
            place: None,
            sites: Vec::new(),
            calls: Vec::new(),
            ending: Ending::Whole,
            meetings: Vec::new(),
            memberships: Vec::new(),
        };
        if let Err(Damage) = process.add_all(&mut reader) {
            process.ending = Ending::Damaged;
        }
        Ok(process)
    }

    /// From its start to its last record, in nanoseconds since 1970.
    pub(crate) fn lifetime(&self) -> [Time; 2] {
        let ends = self.calls.iter().map(|call| call.end);
        let last = ends.chain(self.meetings.iter().map(Meeting::end)).max();
        let Origin { started, to_wall_clock, .. } = self.origin;
        [started, last.unwrap_or(started)].map(|time| time.saturating_add(to_wall_clock))
    }

    fn add_all(&mut self, reader: &mut Reader<'_>) -> Result<(), Damage> {
        let mut context = Context::default();
        while let Some(record) = reader.record()? {
            self.add(record, &mut context)?;
        }
        Ok(())
    }

    fn add(&mut self, record: Record, context: &mut Context) -> Result<(), Damage> {
        match record {
            Record::Origin(_) => return Err(Damage),
            Record::Joined(place) => self.place = Some(place),
            Record::Registered { name, id, rank } => {
                let membership = Membership { id, rank };
                self.memberships.push(membership);
                context.names.insert(name, membership);
            }
            Record::Aliased { alias, name } => {
                let membership = *context.names.get(&name).ok_or(Damage)?;
                context.names.insert(alias, membership);
            }
            Record::Meeting(meeting) => {
                meeting.rounds.as_flattened().iter().try_for_each(|&time| check(time))?;
                self.meetings.push(meeting);
            }
            Record::Site(site) => self.sites.push(site),
            Record::Begin { thread, site, bytes, time } => {
                self.begin(site as usize, bytes, time, context)?;
                context.open.entry(thread).or_default().push(self.calls.len() - 1);
            }
            Record::Sent { thread, message } => {
                self.calls[context.innermost(thread)?].sent.push(message);
            }
            Record::Received { thread, message } => {
                self.calls[context.innermost(thread)?].received.push(message);
            }
            Record::End { thread, route, time } => {
                self.calls[context.close(thread)?].finish(Outcome::Returned { route }, time)?;
            }
            Record::Failed { thread, error, time } => {
                self.calls[context.close(thread)?].finish(Outcome::Failed { error }, time)?;
            }
            Record::Stopped => self.ending = Ending::Stopped,
        }
        Ok(())
    }

    fn begin(
        &mut self,
        site: usize,
        bytes: u64,
        time: Time,
        context: &Context,
    ) -> Result<(), Damage> {
        check(time)?;
        let membership = match &self.sites.get(site).ok_or(Damage)?.scope {
            Scope::Named(name) => context.names.get(name).copied(),
            Scope::World | Scope::Groups(_) => None,
        };
        self.calls.push(Call {
            site,
            bytes,
            start: time,
            end: time,
            outcome: Outcome::Unfinished,
            sent: Vec::new(),
            received: Vec::new(),
            waiting: 0,
            late: None,
            setting_up: 0,
            membership,
        });
        Ok(())
    }
}

impl Call {
    /// The rest of its time.
    pub fn moving(&self) -> Time {
        self.end - self.start - self.waiting - self.setting_up
    }

    fn finish(&mut self, outcome: Outcome, time: Time) -> Result<(), Damage> {
        check(time)?;
        self.outcome = outcome;
        self.end = time.max(self.start);
        Ok(())
    }
}

impl Meeting {
    pub(crate) fn end(&self) -> Time {
        self.rounds.last().map_or(0, |&[_, left]| left)
    }
}

impl Context {
    fn innermost(&self, thread: u32) -> Result<usize, Damage> {
        self.open.get(&thread).and_then(|calls| calls.last().copied()).ok_or(Damage)
    }

    fn close(&mut self, thread: u32) -> Result<usize, Damage> {
        self.open.get_mut(&thread).and_then(Vec::pop).ok_or(Damage)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some(Place { rank, .. }) => write!(f, "rank {rank}"),
            None => write!(f, "process {}", self.origin.pid),
        }
    }
}

fn check(time: Time) -> Result<(), Damage> {
    if (0..=LATEST).contains(&time) { Ok(()) } else { Err(Damage) }
}
