//! A device's buffers as ordinary messages: whole copies on the host, or memory that MPI itself reads and writes.

use hlolink_contract::Mpi;

use super::channel::{Channel, Incoming, NOBODY, Outgoing};
use super::wanted::Arrival;
use crate::buffer::Buffer;
use crate::comm::device_routes::allows_direct;
use crate::device::{Memory, Stream, room, with_exportable, with_slots};
use crate::error::Result;
use crate::transport::DeviceRoute;

/// A message's peer in the channel's numbering, or `None` for any, and its buffer.
pub type Addressed<'a> = (Option<i32>, Buffer<'a>);

/// One message's buffer, and how it travels.
struct Side<'a> {
    peer: Option<i32>,
    buffer: Buffer<'a>,
    /// Where it lies in the memory that MPI gets, if it travels so.
    direct_offset: Option<usize>,
    /// Where it lies in the host's memory, if it has a place there.
    offset: usize,
    staged_bytes: usize,
}

impl Channel<'_> {
    /// As [`Self::transfer`]. It leaves the buffers of [`NOBODY`] as they are.
    pub(super) fn transfer_whole(
        &mut self,
        (call, site): (&Mpi<'_>, &str),
        stream: &Stream,
        [sends, receives]: [&[Addressed<'_>]; 2],
        mut arrived: impl FnMut(usize, Arrival),
    ) -> Result<DeviceRoute> {
        self.mailbox.catch_up(stream)?;
        let mut direct_bytes = allows_direct(self.mailbox.settings, stream.device)?.then_some(0);
        let sent = self.lay_out(sends, &mut direct_bytes, false);
        // A message that came early is staged, even if this one could be direct.
        let received = self.lay_out(receives, &mut direct_bytes, true);
        let [out_bytes, in_bytes] =
            [&sent, &received].map(|sides| sides.iter().map(|side| side.staged_bytes).sum());
        let is_downloaded =
            |side: &&Side<'_>| side.direct_offset.is_none() && side.peer != Some(NOBODY);

        with_exportable(stream, direct_bytes.unwrap_or(0), |exported| {
            for side in &sent {
                side.within(exported).map_or(Ok(()), |copy| stream.copy(copy, side.memory()))?;
            }
            let open = if exported.bytes > 0 { Some(stream.open_to_mpi()?) } else { None };
            let direct = |side: &Side<'_>| open.zip(side.within(exported));
            with_slots(stream, |[outbox, inbox]| {
                outbox.reserve(stream, out_bytes)?;
                inbox.reserve(stream, in_bytes)?;
                outbox.download(stream, sent.iter().filter(is_downloaded).map(Side::piece))?;
                let staged = &*outbox.bytes(out_bytes)?;
                let outgoing = sent.iter().map(|side| Outgoing {
                    to: side.peer.unwrap_or(NOBODY),
                    shape: side.buffer.shape(),
                    data: &staged[side.offset..][..side.staged_bytes],
                    device: direct(side).map(|(open, copy)| open.span(copy)),
                });
                let mut room = inbox.bytes(in_bytes)?;
                let incoming = received.iter().map(|side| Incoming {
                    from: side.peer,
                    shape: side.buffer.shape(),
                    data: room.split_off_mut(..side.staged_bytes).unwrap_or_default(),
                    device: direct(side).map(|(open, copy)| open.span_mut(copy)),
                });
                let mut arrivals = Vec::new();
                self.transfer(call, site, outgoing, incoming, |index, arrival| {
                    arrivals.push((&received[index], arrival.is_on_device));
                    arrived(index, arrival);
                })?;
                let mut uploads = Vec::new();
                for (side, is_on_device) in arrivals {
                    match side.within(exported).filter(|_| is_on_device) {
                        Some(copy) => stream.copy(side.memory(), copy)?,
                        None => uploads.push(side.piece()),
                    }
                }
                let is_staged = !uploads.is_empty() || sent.iter().any(|side| is_downloaded(&side));
                inbox.upload(stream, uploads)?;
                Ok(if is_staged { DeviceRoute::Staged } else { DeviceRoute::Direct })
            })
        })
    }

    /// Gives messages their places one after another. `direct_bytes` is `None` if none may go to MPI as it is.
    fn lay_out<'a>(
        &self,
        messages: &[Addressed<'a>],
        direct_bytes: &mut Option<usize>,
        direct_ones_need_room: bool,
    ) -> Vec<Side<'a>> {
        let mut sides = Vec::new();
        let mut offset = 0;
        for &(peer, buffer) in messages {
            let bytes = if peer == Some(NOBODY) { 0 } else { buffer.shape().bytes() };
            let end = direct_bytes.as_mut().filter(|_| self.reaches_mpi_whole(peer, bytes));
            let direct_offset = end.map(|end| std::mem::replace(end, *end + room(bytes)));
            let staged_bytes =
                if direct_offset.is_some() && !direct_ones_need_room { 0 } else { bytes };
            sides.push(Side { peer, buffer, direct_offset, offset, staged_bytes });
            offset += staged_bytes;
        }
        sides
    }
}

impl<'a> Side<'a> {
    fn memory(&self) -> Memory<'a> {
        Memory::of(&self.buffer)
    }

    fn piece(&self) -> (usize, Memory<'a>) {
        (self.offset, self.memory())
    }

    /// Its part of the memory that MPI gets.
    fn within<'e>(&self, exported: Memory<'e>) -> Option<Memory<'e>> {
        Some(exported.at(self.direct_offset?, self.memory().bytes))
    }
}
