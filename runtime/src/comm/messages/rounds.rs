//! Stages long messages in rounds of one chunk each, between ranks that are both in the call. One chunk travels while
//! the next comes from the device and the last goes to it, so a few slots serve a message of any length.

use hlolink_contract::DType;

use super::envelope::{Envelope, Kind, Mark};
use super::mailbox::Mailbox;
use super::matcher::Pattern;
use super::parcel::Letter;
use super::wanted::Wanted;
use crate::buffer::Shape;
use crate::device::{CHUNK, Memory, Slot, Stream, with_slots};
use crate::error::Result;

/// The context of all chunks. Their order alone pairs them.
const CHUNKS: u64 = 4;

/// A peer and a message's memory. Both ranks list the messages between them in one order.
pub type Piece<'a> = (usize, Memory<'a>);

impl Mailbox {
    pub(super) fn transfer_in_rounds(
        &mut self,
        site: &str,
        stream: &Stream,
        [sends, receives]: [&[Piece<'_>]; 2],
    ) -> Result<()> {
        let longest = sends.iter().chain(receives).map(|(_, memory)| memory.bytes).max();
        let rounds = longest.unwrap_or(0).div_ceil(CHUNK);
        if rounds == 0 {
            return Ok(());
        }
        self.catch_up(stream)?;
        let download = |slot: &mut Slot, round| {
            let chunks = chunks(sends, round);
            slot.reserve(stream, total(&chunks))?;
            slot.download(stream, with_offsets(&chunks))
        };
        with_slots(stream, |outboxes| {
            with_slots(stream, |inboxes| {
                download(outboxes[0], 0)?;
                for round in 0..rounds {
                    let (now, next) = (round % 2, (round + 1) % 2);
                    download(outboxes[next], round + 1)?;
                    let (sent, received) = (chunks(sends, round), chunks(receives, round));
                    inboxes[now].reserve(stream, total(&received))?;
                    let outbox = outboxes[now].bytes(total(&sent))?;
                    let inbox = inboxes[now].bytes(total(&received))?;
                    self.transfer_round(site, (&sent, outbox), (&received, inbox))?;
                    inboxes[now].upload(stream, with_offsets(&received))?;
                }
                Ok(())
            })
        })
    }

    /// The chunks lie one after another in their box.
    fn transfer_round(
        &mut self,
        site: &str,
        (sent, mut outbox): (&[Piece<'_>], &[u8]),
        (received, mut inbox): (&[Piece<'_>], &mut [u8]),
    ) -> Result<()> {
        let derivative = Mark::new("");
        let letter = |&(to, memory): &Piece<'_>| {
            let shape = Shape { dtype: DType::UI8, dims: &[memory.bytes as i64] };
            let envelope = Envelope::new(CHUNKS, 0, shape, derivative, self.thread);
            let data = outbox.split_off(..memory.bytes).unwrap_or_default();
            Letter { to, envelope, data, device: None }
        };
        let mut letters: Vec<_> = sent.iter().map(letter).collect();
        let lengths: Vec<_> = received.iter().map(|(_, memory)| [memory.bytes as i64]).collect();
        let mut wanted = Vec::new();
        for (result, (&(from, memory), dims)) in received.iter().zip(&lengths).enumerate() {
            wanted.push(Wanted {
                pattern: Pattern::new(Kind::Message, CHUNKS, Some(from), None),
                shape: Shape { dtype: DType::UI8, dims },
                derivative,
                data: inbox.split_off_mut(..memory.bytes).unwrap_or_default(),
                device: None,
                result,
                arrival: None,
            });
        }
        self.transfer(site, &mut letters, &mut wanted, None).map(drop)
    }
}

/// A round's chunk of each message that has one.
fn chunks<'a>(messages: &[Piece<'a>], round: usize) -> Vec<Piece<'a>> {
    let start = round * CHUNK;
    let long_enough = messages.iter().filter(|(_, memory)| memory.bytes > start);
    let chunk = |memory: Memory<'a>| memory.part(start..memory.bytes.min(start + CHUNK));
    long_enough.map(|&(peer, memory)| (peer, chunk(memory))).collect()
}

fn total(chunks: &[Piece<'_>]) -> usize {
    chunks.iter().map(|(_, memory)| memory.bytes).sum()
}

fn with_offsets<'a>(chunks: &[Piece<'a>]) -> impl Iterator<Item = (usize, Memory<'a>)> {
    chunks
        .iter()
        .scan(0, |end, &(_, memory)| Some((std::mem::replace(end, *end + memory.bytes), memory)))
}
