//! One call's receives. A message goes to the first of them that it matches, unless an older, posted receive
//! takes it. All others go to the inbox.

use std::io;

use smallvec::SmallVec;

use super::carriers::Streams;
use super::envelope::{Carriage, Envelope, Label};
use super::inbox::Inbox;
use super::matcher::Early;
use super::parcel;
use super::post::DATA_TAG;
use super::wanted::{Arrival, ToDevice, Wanted};
use crate::device::{CHUNK, Held, upload_in_chunks};
use crate::error::{Error, Result};
use crate::memory::Filling;
use crate::mpi::Comm;
use crate::transport::shared::{Part, REMEDY, SecondHalf};

pub struct Receiving<'r, 'a> {
    pub inbox: &'r mut Inbox,
    wanted: &'r mut [Wanted<'a>],
    /// All the receives before this one are matched.
    first_open: usize,
    /// Each source, or `None` for any, with the number of its receives that are not.
    sources: SmallVec<[(Option<usize>, usize); 8]>,
    /// A streamed message is taken whole before any other. Its sender needs nothing else to finish it.
    stream: Option<Stream>,
    /// Why the call has failed. It then takes no further message.
    pub fault: Option<Error>,
    /// Whether a sender that offers to write half of its message is invited to. The caller must then wait
    /// for the whole message, or else end the job.
    pub accepts_help: bool,
    /// Whether a peer may be writing into one of the call's buffers.
    pub is_being_written: bool,
}

/// Where a message's data goes.
enum Target {
    /// To the receive with this index.
    Wanted(usize),
    Inbox(Box<Early>),
}

struct Stream {
    from: usize,
    target: Target,
    filled: usize,
    /// What the sender is writing, if it was invited to.
    second_half: Option<SecondHalf>,
}

impl<'r, 'a> Receiving<'r, 'a> {
    #[inline]
    pub fn new(inbox: &'r mut Inbox, wanted: &'r mut [Wanted<'a>]) -> Self {
        Self {
            inbox,
            wanted,
            first_open: 0,
            sources: SmallVec::new(),
            stream: None,
            fault: None,
            accepts_help: false,
            is_being_written: false,
        }
    }

    /// Gives each receive its message if that came early, and else lists its source.
    #[inline]
    pub fn start(&mut self) {
        for index in 0..self.wanted.len() {
            let pattern = self.wanted[index].pattern;
            match self.sources.iter_mut().find(|(source, _)| *source == pattern.from) {
                Some((_, open)) => *open += 1,
                None => self.sources.push((pattern.from, 1)),
            }
            if let Some(Early { from, envelope, label, data, .. }) = self.inbox.early.take(pattern)
                && self.claim(index, from, &envelope, &label)
            {
                self.wanted[index].data.copy_from_slice(&data);
            }
        }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.stream.is_none() && self.sources().next().is_none()
    }

    /// The sources that it still waits for.
    #[inline]
    pub fn sources(&self) -> impl Iterator<Item = Option<usize>> {
        let open = self.sources.iter().filter(|&&(_, open)| open > 0 && self.fault.is_none());
        open.map(|&(source, _)| source)
    }

    /// Takes a parcel from each source that has sent one. Gives false if none has.
    #[inline]
    pub fn advance(&mut self, comm: &Comm, streams: &mut Streams) -> Result<bool> {
        if self.stream.is_some() {
            return self.take_from(comm, streams, None);
        }
        let mut has_moved = false;
        for index in 0..self.sources.len() {
            let (source, open) = self.sources[index];
            if open > 0 && self.stream.is_none() && self.fault.is_none() {
                has_moved |= self.take_from(comm, streams, source)?;
            }
        }
        Ok(has_moved)
    }

    /// The same for the sources of the posted receives.
    pub fn advance_posted(&mut self, comm: &Comm, streams: &mut Streams) -> Result<bool> {
        if self.stream.is_some() {
            return self.take_from(comm, streams, None);
        }
        let mut has_moved = false;
        for source in self.inbox.posted.sources() {
            if self.stream.is_none() && self.fault.is_none() {
                has_moved |= self.take_from(comm, streams, source)?;
            }
        }
        Ok(has_moved)
    }

    /// Takes the next part of the stream, or if there is none a parcel from `source`. Gives false if that
    /// has not come.
    #[inline]
    pub fn take_from(
        &mut self,
        comm: &Comm,
        streams: &mut Streams,
        source: Option<usize>,
    ) -> Result<bool> {
        let has_come = if let Some(stream) = &self.stream {
            let link = streams.link(stream.from);
            let poured = link.and_then(|mut link| link.receive_part(|part| self.pour(part)));
            poured.transpose()?.is_some()
        } else {
            streams.receive(comm, source, |from, parcel| {
                let (label, mut contents) = parcel::open(parcel);
                contents
                    .try_for_each(|(envelope, body)| self.take(comm, from, &envelope, label, body))
            })?
        };
        self.inbox.early.backlog.tell_senders(comm, &mut streams.post)?;
        Ok(has_come)
    }

    /// Takes a message whose data is at hand.
    #[inline]
    pub fn deliver(&mut self, from: usize, envelope: &Envelope, label: &Label, data: &[u8]) {
        let mut target = self.target_of(from, envelope, label);
        self.bytes(&mut target).copy_from_slice(data);
        self.finish(target);
    }

    #[inline]
    fn take(
        &mut self,
        comm: &Comm,
        from: usize,
        envelope: &Envelope,
        label: &Label,
        body: &[u8],
    ) -> Result<()> {
        match envelope.carriage() {
            Carriage::Enclosed => self.deliver(from, envelope, label, body),
            Carriage::ByMpi => {
                let target = self.target_of(from, envelope, label);
                self.fetch_by_mpi(comm, from, target)?;
            }
            Carriage::Streamed => {
                let target = self.target_of(from, envelope, label);
                self.stream = Some(Stream { from, target, filled: 0, second_half: None });
            }
            Carriage::InChunks => self.fetch_in_chunks(comm, from, envelope, label)?,
        }
        Ok(())
    }

    fn fetch_by_mpi(&mut self, comm: &Comm, from: usize, mut target: Target) -> Result<()> {
        if let Some(&ToDevice { memory, open: Some(open), .. }) = self.device_of(&target) {
            self.note_on_device(&target);
            return comm.receive(from, DATA_TAG, open.span_mut(memory));
        }
        comm.receive(from, DATA_TAG, self.bytes(&mut target).into())?;
        self.finish(target);
        Ok(())
    }

    /// If the message is for a device, each chunk goes there while the next travels.
    #[cold]
    fn fetch_in_chunks(
        &mut self,
        comm: &Comm,
        from: usize,
        envelope: &Envelope,
        label: &Label,
    ) -> Result<()> {
        let receive = |chunk: &mut [u8]| comm.receive(from, DATA_TAG, chunk.into());
        if let Some(side) = self.inbox.posted.side_stream_for(from, envelope) {
            let bytes = envelope.bytes as usize;
            let held = side.with(|side| Held::uploaded(side, bytes, |_, chunk| receive(chunk)))?;
            let early = Early::new(from, envelope, label, Vec::new());
            self.inbox.keep(Early { held: Some(held), ..early });
            return Ok(());
        }
        let mut target = self.target_of(from, envelope, label);
        if let Some(device) = self.device_of(&target) {
            self.note_on_device(&target);
            return upload_in_chunks(device.stream, device.memory, |_, chunk| receive(chunk));
        }
        self.bytes(&mut target).chunks_mut(CHUNK).try_for_each(receive)?;
        self.finish(target);
        Ok(())
    }

    fn device_of(&self, target: &Target) -> Option<&'a ToDevice<'a>> {
        match target {
            Target::Wanted(index) => self.wanted[*index].device,
            Target::Inbox(_) => None,
        }
    }

    fn note_on_device(&mut self, target: &Target) {
        if let Target::Wanted(index) = target
            && let Some(arrival) = &mut self.wanted[*index].arrival
        {
            arrival.is_on_device = true;
        }
    }

    fn pour(&mut self, part: Part<'_>) -> Result<()> {
        let Some(mut stream) = self.stream.take() else { return Ok(()) };
        let filled = self.copy_in(&mut stream, part).map_err(|error| {
            let sender = self.inbox.names.of(stream.from);
            Error::Unavailable(format!("cannot read the message of {sender}: {error}. {REMEDY}"))
        })?;
        stream.filled = filled;
        if filled == self.bytes(&mut stream.target).len() {
            self.finish(stream.target);
        } else {
            self.stream = Some(stream);
        }
        Ok(())
    }

    /// Gives how many of the stream's bytes are then in place.
    fn copy_in(&mut self, stream: &mut Stream, part: Part<'_>) -> io::Result<usize> {
        // An error would free a buffer of the inbox at once, but a result stays until the job has ended.
        let may_invite = self.accepts_help && matches!(stream.target, Target::Wanted(_));
        match (part, stream.second_half.take()) {
            (Part::Bytes(bytes), None) => {
                Filling::Usual.copy_part(self.bytes(&mut stream.target), stream.filled, bytes);
                Ok(stream.filled + bytes.len())
            }
            (Part::Bytes(answer), Some(second_half)) => {
                self.is_being_written = false;
                let whole = self.bytes(&mut stream.target);
                second_half.complete(answer, whole)?;
                Ok(whole.len())
            }
            (Part::Loan(loan), _) if may_invite && loan.offers_help() => {
                self.is_being_written = true;
                stream.second_half = Some(loan.read_first_half(self.bytes(&mut stream.target))?);
                Ok(0)
            }
            (Part::Loan(loan), _) => {
                let whole = self.bytes(&mut stream.target);
                loan.read(whole)?;
                Ok(whole.len())
            }
        }
    }

    /// Even a message that is refused is taken whole, so that its sender can go on to its own error.
    #[inline]
    fn target_of(&mut self, from: usize, envelope: &Envelope, label: &Label) -> Target {
        let takes = |wanted: &Wanted<'_>| {
            wanted.arrival.is_none() && wanted.pattern.matches(from, envelope)
        };
        let found = self.wanted[self.first_open..].iter().position(takes);
        let found = found.filter(|_| !self.inbox.posted.wants(from, envelope));
        match found.map(|offset| self.first_open + offset) {
            Some(index) if self.claim(index, from, envelope, label) => Target::Wanted(index),
            _ => {
                let data = vec![0; envelope.bytes as usize];
                Target::Inbox(Early::new(from, envelope, label, data).into())
            }
        }
    }

    /// Matches a receive with a message. Gives false if that is not what it expects.
    #[inline]
    fn claim(&mut self, index: usize, from: usize, envelope: &Envelope, label: &Label) -> bool {
        let wanted = &mut self.wanted[index];
        let (tag, thread) = (envelope.tag, envelope.thread());
        wanted.arrival = Some(Arrival { from, tag, is_on_device: false, thread });
        let Wanted { pattern, shape, derivative, result, .. } = *wanted;
        if let Some((_, open)) = self.sources.iter_mut().find(|(source, _)| *source == pattern.from)
        {
            *open -= 1;
        }
        while self.wanted.get(self.first_open).is_some_and(|wanted| wanted.arrival.is_some()) {
            self.first_open += 1;
        }
        let suits = envelope.suits(shape, derivative);
        if !suits {
            let sender = self.inbox.names.of(from);
            let mut refusal = envelope.refusal(sender, label, shape, derivative);
            if self.wanted.len() > 1 {
                refusal = Error::Mismatch(format!(
                    "{refusal}; that is message {result} of its batch, counting from 0, with tag {tag}"
                ));
            }
            self.fault.get_or_insert(refusal);
        }
        suits
    }

    #[inline]
    fn bytes<'t>(&'t mut self, target: &'t mut Target) -> &'t mut [u8] {
        match target {
            Target::Wanted(index) => self.wanted[*index].data,
            Target::Inbox(early) => &mut early.data,
        }
    }

    #[inline]
    fn finish(&mut self, target: Target) {
        if let Target::Inbox(early) = target {
            self.inbox.keep(*early);
        }
    }
}
