//! One call's sends. Each peer has a queue, and none waits for another.

use smallvec::SmallVec;

use super::carriers::Streams;
use super::envelope::{Carriage, Label};
use super::manner::Manner;
use super::parcel::{FromDevice, Letter, Packing, WRAPPING};
use super::post::{DATA_TAG, MOST_ENCLOSED};
use crate::error::Result;
use crate::memory::{LINE, Writes};
use crate::mpi::{Comm, MOST_BYTES, Pending, Sends};
use crate::transport::shared::{Link, MOST_BUFFERED, MOST_IN_PARCEL};

pub struct Sending<'a> {
    queues: SmallVec<[Queue<'a>; 8]>,
    label: &'a Label,
    manner: Manner,
}

struct Queue<'a> {
    to: usize,
    /// Those whose envelopes have yet to go.
    letters: &'a [Letter<'a>],
    /// The rest of a streamed letter, which must go before they do.
    stream: &'a [u8],
    lending: Lending,
}

/// How far a queue has got with lending its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lending {
    None,
    Due,
    Made,
    /// This rank has also written its half.
    Helped,
}

impl<'a> Sending<'a> {
    #[inline]
    pub fn new(label: &'a Label, manner: Manner) -> Self {
        Self { queues: SmallVec::new(), label, manner }
    }

    /// These must be all the letters for one other rank.
    #[inline]
    pub fn add(&mut self, to: usize, letters: &'a [Letter<'a>]) {
        self.queues.push(Queue::new(to, letters));
    }

    /// Whether no letter needs this rank any more, apart from those that MPI has.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.queues.is_empty()
    }

    /// Whether it has no letter left for this peer, so that another may go there.
    pub fn is_done_with(&self, peer: usize) -> bool {
        self.queues.iter().all(|queue| queue.to != peer)
    }

    /// Sends a parcel to each peer that has room for one. Gives false if nothing has changed.
    ///
    /// Once it `is_impatient`, a letter that MPI might take at once no longer waits for room in a lane, and
    /// one that a lane can hold no longer waits for its loan to be taken.
    #[inline]
    pub fn advance(
        &mut self,
        comm: &Comm,
        streams: &mut Streams,
        sends: &mut Sends<'a>,
        is_impatient: bool,
    ) -> Result<bool> {
        let mut has_moved = false;
        for queue in &mut self.queues {
            let first = queue.letters.first().filter(|_| queue.stream.is_empty());
            let needs_mpi = first.is_some_and(|letter| letter.device.is_some());
            let link = if needs_mpi { None } else { streams.enter_lane(comm, queue.to)? };
            if let Some(mut link) = link {
                if queue.send_in_lane(&mut link, self.label, self.manner, is_impatient) {
                    has_moved = true;
                    continue;
                }
                if !(is_impatient && first.is_some_and(fits_parcel)) {
                    continue;
                }
            }
            let to = queue.to;
            queue.send_by_mpi(comm, streams, self.label, |letter| match letter.device {
                None => sends.start(to, DATA_TAG, letter.data.into()),
                Some(FromDevice::Direct(span)) => sends.start(to, DATA_TAG, *span),
                Some(FromDevice::InChunks(chunks)) => chunks.iter().try_for_each(|chunk| {
                    sends.start(to, DATA_TAG, chunk?.into())?;
                    // That is what moves the earlier chunks on.
                    sends.are_done().map(drop)
                }),
            })?;
            has_moved = true;
        }
        if has_moved {
            self.queues.retain(|queue| !queue.is_done());
        }
        Ok(has_moved)
    }
}

/// Sends letters to another rank, and gives what MPI has yet to finish. Nothing is streamed, since that would
/// need this rank's attention: MPI gets a copy of whatever the lane cannot take now.
pub fn send_without_waiting(
    comm: &Comm,
    streams: &mut Streams,
    to: usize,
    letters: &[Letter<'_>],
    label: &Label,
) -> Result<Vec<Pending<u8>>> {
    let mut queue = Queue::new(to, letters);
    let mut sends = Vec::new();
    while !queue.is_done() {
        let first = queue.letters.iter().take(MOST_IN_PARCEL / WRAPPING);
        let count = first.take_while(|letter| fits_parcel(letter)).count();
        let mut short = Queue::new(to, &queue.letters[..count]);
        if count > 0
            && let Some(mut link) = streams.enter_lane(comm, to)?
            && short.pack_in_lane(&mut link, label, Manner::default())
        {
            queue.letters = &queue.letters[count - short.letters.len()..];
            continue;
        }
        queue.send_by_mpi(comm, streams, label, |letter| {
            let mut send_copy = |piece: &[u8]| {
                comm.start_sending(to, DATA_TAG, piece.into()).map(|send| sends.push(send))
            };
            match letter.device {
                None => letter.data.chunks(MOST_BYTES).try_for_each(send_copy),
                Some(FromDevice::InChunks(chunks)) => chunks.iter().try_for_each(|chunk| {
                    send_copy(chunk?)?;
                    // That is what moves the earlier chunks on.
                    comm.progress()
                }),
                Some(FromDevice::Direct(_)) => unreachable!("a request's data is staged"),
            }
        })?;
    }
    sends.extend(streams.post.hand_over());
    Ok(sends)
}

impl<'a> Queue<'a> {
    #[inline]
    fn new(to: usize, letters: &'a [Letter<'a>]) -> Self {
        Self { to, letters, stream: &[], lending: Lending::None }
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.letters.is_empty() && self.stream.is_empty()
    }

    /// Gives false if it has to wait for the peer.
    #[inline]
    fn send_in_lane(
        &mut self,
        link: &mut Link<'_>,
        label: &Label,
        manner: Manner,
        is_impatient: bool,
    ) -> bool {
        if self.stream.is_empty() {
            return self.pack_in_lane(link, label, manner);
        }
        match self.lending {
            Lending::None => return self.send_part(link, manner.writes()),
            Lending::Due if link.room() > 0 => {
                link.lend(self.stream, manner.offers_help);
                self.lending = Lending::Made;
            }
            Lending::Made | Lending::Helped => {
                return self.attend_to_loan(link, is_impatient);
            }
            Lending::Due => return false,
        }
        true
    }

    /// Gives false if it has to wait for the peer.
    fn attend_to_loan(&mut self, link: &mut Link<'_>, is_impatient: bool) -> bool {
        // This look comes first, since a peer invites before it finishes with the loan's parcel.
        let is_drained = link.is_drained();
        let is_open = self.lending == Lending::Made;
        // In the usual way so short a send would not wait for its receive.
        let may_withdraw = is_open && is_impatient && self.stream.len() <= MOST_BUFFERED;
        if is_open && link.help_if_invited(self.stream) {
            self.lending = Lending::Helped;
        } else if is_drained {
            (self.stream, self.lending) = (&[], Lending::None);
        } else if may_withdraw && link.withdraw_loan() {
            self.lending = Lending::None;
        } else {
            return false;
        }
        true
    }

    #[inline]
    fn send_part(&mut self, link: &mut Link<'_>, writes: Writes) -> bool {
        // Slots are slower than blocks. But a peer that has taken everything will give no block back.
        if link.room() < MOST_IN_PARCEL && !link.is_drained() {
            return false;
        }
        let (part, rest) = self.stream.split_at(self.stream.len().min(link.room() / LINE * LINE));
        link.send(part.len(), |parcel| writes.copy(parcel, part));
        self.stream = rest;
        true
    }

    #[inline]
    fn pack_in_lane(&mut self, link: &mut Link<'_>, label: &Label, manner: Manner) -> bool {
        let carriage_of = |letter: &Letter<'_>| {
            if fits_parcel(letter) { Carriage::Enclosed } else { Carriage::Streamed }
        };
        // This many letters fill most of a parcel even if they are empty, so it need not look further.
        let on_host = self.letters.iter().take(MOST_IN_PARCEL / WRAPPING);
        let count = on_host.take_while(|letter| letter.device.is_none()).count();
        let packing = Packing::new(&self.letters[..count], link.room(), carriage_of);
        let Some(last) = packing.letters.last() else { return false };
        link.send(packing.length, |parcel| packing.write(parcel, label));
        self.letters = &self.letters[packing.letters.len()..];
        if !fits_parcel(last) {
            self.stream = last.data;
            if manner.lends(last.data.len()) && link.can_copy_once {
                self.lending = Lending::Due;
            }
        }
        true
    }

    /// Sends a parcel, and has `send_data` send the data of each letter that it does not enclose.
    fn send_by_mpi(
        &mut self,
        comm: &Comm,
        streams: &mut Streams,
        label: &Label,
        send_data: impl FnMut(&'a Letter<'a>) -> Result<()>,
    ) -> Result<()> {
        let is_enclosed =
            |letter: &Letter<'_>| letter.device.is_none() && letter.data.len() <= MOST_ENCLOSED;
        let packing = Packing::new(self.letters, MOST_IN_PARCEL, |letter| match letter.device {
            Some(FromDevice::InChunks(_)) => Carriage::InChunks,
            None if is_enclosed(letter) => Carriage::Enclosed,
            None | Some(FromDevice::Direct(_)) => Carriage::ByMpi,
        });
        let mut parcel = vec![0; packing.length];
        packing.write(&mut parcel, label);
        streams.send_by_mpi(comm, self.to, parcel)?;
        packing.letters.iter().filter(|letter| !is_enclosed(letter)).try_for_each(send_data)?;
        self.letters = &self.letters[packing.letters.len()..];
        Ok(())
    }
}

#[inline]
fn fits_parcel(letter: &Letter<'_>) -> bool {
    letter.device.is_none() && WRAPPING + letter.data.len() <= MOST_IN_PARCEL
}
