//! The calls that a rank has started and not yet waited for. Each owns its data.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering};

use hlolink_contract::{Op, TensorType};

use super::carriers::{Carriers, Streams};
use super::envelope::{Label, Mark};
use super::inbox::Inbox;
use super::party::{PATIENCE, Party};
use super::posted::Ticket;
use super::receiving::Receiving;
use super::reducing::Reducing;
use super::sending::send_without_waiting;
use crate::device::Held;
use crate::error::{Error, Result};
use crate::mpi::{Comm, Pending};
use crate::pairing::Thread;

/// What a program holds in place of a request.
pub type Handle = i32;

/// Handles go round from 1 to this.
const LAST_HANDLE: u32 = (1 << 24) - 1;

#[derive(Default)]
pub struct Requests {
    open: BTreeMap<Handle, Request>,
    /// Those of them that move cotangents, from the oldest on.
    cotangents: Vec<(Course, Handle)>,
    /// How many `iallreduce`s each channel has started, by its context.
    reductions: HashMap<u64, u64>,
}

pub struct Request {
    pub op: Op,
    pub site: Label,
    pub thread: Thread,
    /// Its channel's context, and its channel's ranks if that is a group.
    pub context: u64,
    pub group: Option<Vec<i64>>,
    /// The sends that MPI has yet to finish.
    pub sends: Vec<Pending<u8>>,
    pub awaited: Awaited,
    /// If it moves a cotangent to or from one peer.
    pub cotangent: Option<Course>,
    /// Whether it was started on a device, and its results there, once they are on their way.
    pub is_on_device: bool,
    pub held: Option<Held>,
}

/// What messages have in common that can only be told apart by their order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Course {
    pub is_sent: bool,
    pub context: u64,
    pub peer: usize,
    pub tag: i64,
    pub derivative: Mark,
}

/// What a request gives.
pub enum Awaited {
    Nothing,
    /// What a receive from nobody gives, in so many tensors.
    Zeros(usize),
    Messages(Ticket, Mark),
    Reduction(Box<Reducing>),
    /// Tensors of these types, which NCCL reduces.
    ReductionOnDevice(Vec<TensorType>),
}

impl Requests {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn add(&mut self, request: Request) -> Handle {
        // One count for the process, so that a wait on another communicator finds no request.
        static STARTED: AtomicU32 = AtomicU32::new(0);
        loop {
            let handle = (STARTED.fetch_add(1, Ordering::Relaxed) % LAST_HANDLE + 1) as Handle;
            if let Entry::Vacant(entry) = self.open.entry(handle) {
                self.cotangents.extend(request.cotangent.map(|course| (course, handle)));
                entry.insert(request);
                return handle;
            }
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Request> {
        self.open.values_mut()
    }

    pub fn has_reduction_on_device(&self) -> bool {
        self.open.values().any(|request| matches!(request.awaited, Awaited::ReductionOnDevice(_)))
    }

    /// The number of a channel's next `iallreduce`, which is the same on all its ranks.
    pub fn count_reduction(&mut self, context: u64) -> u64 {
        let count = self.reductions.entry(context).or_default();
        *count += 1;
        *count
    }

    /// Fails if a cotangent's request, or with `None` its blocking call, would end before an older request on
    /// its course. A gradient runs waits as starts, so it would pair those two with each other's messages.
    pub fn check_turn(&self, course: Course, handle: Option<Handle>) -> Result<()> {
        let oldest = self.cotangents.iter().find(|(open, _)| *open == course);
        match oldest.filter(|&&(_, oldest)| Some(oldest) != handle) {
            None => Ok(()),
            Some((_, oldest)) => Err(Error::Mismatch(format!(
                "its gradient would be mixed up with that of the message at {}. The two were open at \
                 once with one peer and tag {}, and did not end in the order in which they began; \
                 give them different tags",
                self.open[oldest].site.text(),
                course.tag
            ))),
        }
    }

    /// Fails if any is open. `event` says why none may be.
    pub fn check_none_is_open(&self, event: &str) -> Result<()> {
        let Some(first) = self.open.values().next() else { return Ok(()) };
        Err(Error::Mismatch(format!(
            "{event}, but {} of its requests were never waited for; one is that of {} at {}",
            self.open.len(),
            first.op.source_name(),
            first.site.text()
        )))
    }

    /// Moves every request on, without waiting. It sends only to peers that are `is_free`. Gives false if
    /// nothing has changed. The caller must go on until `receiving` is done, since this may begin a stream.
    pub fn advance(
        &mut self,
        comm: &Comm,
        streams: &mut Streams,
        receiving: &mut Receiving<'_, '_>,
        is_free: impl Fn(usize) -> bool,
    ) -> Result<bool> {
        let mut has_moved = receiving.advance_posted(comm, streams)?;
        for request in self.open.values_mut() {
            has_moved |= request.advance(comm, streams, receiving.inbox, &is_free)?;
        }
        Ok(has_moved)
    }

    /// Waits until a request is done, and takes it out. All others move on meanwhile.
    pub fn wait(
        &mut self,
        handle: Handle,
        (rank, size): (usize, usize),
        inbox: &mut Inbox,
        carriers: Option<&mut Carriers>,
    ) -> Result<Request> {
        let Request { group, cotangent, .. } = self.find(handle)?;
        let group = group.clone();
        if let Some(course) = *cotangent {
            self.check_turn(course, Some(handle))?;
            self.cotangents.retain(|&(_, open)| open != handle);
        }
        let party = Party { rank, size, group: group.as_deref() };
        match carriers {
            Some(carriers) => self.drive(handle, party, inbox, carriers)?,
            None => {
                let source = self.find(handle)?.missing_source(inbox);
                source.map_or(Ok(()), |source| party.check_senders(inbox, source))?;
            }
        }
        self.open.remove(&handle).ok_or_else(|| unknown(handle))
    }

    fn drive(
        &mut self,
        handle: Handle,
        party: Party<'_>,
        inbox: &mut Inbox,
        Carriers { waiter, streams }: &mut Carriers,
    ) -> Result<()> {
        let comm = &waiter.comm;
        let mut receiving = Receiving::new(inbox, &mut []);
        let mut pace = waiter.pace();
        loop {
            let request = self.find(handle)?;
            if request.is_done(receiving.inbox)? && receiving.is_done() {
                return Ok(());
            }
            let is_mpi_done = request.sends.is_empty();
            if self.advance(comm, streams, &mut receiving, |_| true)? {
                pace = waiter.pace();
                continue;
            }
            if pace.is_long()
                && let Some(source) = self.find(handle)?.missing_source(receiving.inbox)
            {
                party.check_senders(receiving.inbox, source)?;
                if pace.waited() > PATIENCE {
                    party.ask_senders(comm, streams, receiving.inbox, source)?;
                }
            }
            pace.pause(is_mpi_done)?;
        }
    }

    pub fn find(&mut self, handle: Handle) -> Result<&mut Request> {
        self.open.get_mut(&handle).ok_or_else(|| unknown(handle))
    }
}

impl Request {
    /// As [`Requests::advance`], but it takes in no message.
    pub fn advance(
        &mut self,
        comm: &Comm,
        streams: &mut Streams,
        inbox: &mut Inbox,
        is_free: impl Fn(usize) -> bool,
    ) -> Result<bool> {
        self.forget_finished_sends()?;
        let Awaited::Reduction(reducing) = &mut self.awaited else { return Ok(false) };
        reducing.advance(inbox, |letter, label| {
            if !is_free(letter.to) {
                return Ok(false);
            }
            let letters = std::slice::from_ref(letter);
            self.sends.extend(send_without_waiting(comm, streams, letter.to, letters, label)?);
            Ok(true)
        })
    }

    fn is_done(&mut self, inbox: &Inbox) -> Result<bool> {
        self.forget_finished_sends()?;
        let has_result = match &self.awaited {
            Awaited::Nothing | Awaited::Zeros(_) | Awaited::ReductionOnDevice(_) => true,
            Awaited::Messages(ticket, _) => inbox.posted.is_complete(*ticket),
            Awaited::Reduction(reducing) => reducing.steps.is_empty(),
        };
        Ok(has_result && self.sends.is_empty())
    }

    /// The source of the message that it waits for, if it waits for one.
    fn missing_source(&self, inbox: &Inbox) -> Option<Option<usize>> {
        let ticket = match &self.awaited {
            Awaited::Nothing | Awaited::Zeros(_) | Awaited::ReductionOnDevice(_) => None,
            Awaited::Messages(ticket, _) => Some(*ticket),
            Awaited::Reduction(reducing) => reducing.ticket,
        };
        inbox.posted.pattern(ticket?).map(|pattern| pattern.from)
    }

    fn forget_finished_sends(&mut self) -> Result<()> {
        while self.sends.last_mut().map_or(Ok(false), Pending::is_done)? {
            self.sends.pop();
        }
        Ok(())
    }
}

#[cold]
fn unknown(handle: Handle) -> Error {
    Error::Mismatch(format!(
        "its request ({handle}) is not open: it has been waited for already, or was started on \
         another communicator"
    ))
}
