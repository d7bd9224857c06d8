//! Messages on device buffers. NCCL has no tags, so MPI reads and writes them, or they are staged.

use hlolink_contract::Mpi;

use super::channel::{Channel, Incoming, NOBODY, Outgoing};
use super::wanted::Arrival;
use crate::buffer::Buffer;
use crate::comm::device_routes::allows_direct;
use crate::device::{Memory, Stream, with_slots};
use crate::error::Result;
use crate::pairing::Thread;
use crate::transport::DeviceRoute;

/// One message's buffer, and how it travels.
struct Side<'a> {
    peer: Option<i32>,
    buffer: Buffer<'a>,
    is_direct: bool,
    /// Where it lies in the host's memory, if it has a place there.
    offset: usize,
    staged_bytes: usize,
}

impl Channel<'_> {
    /// As [`Self::transfer`], for buffers with their peers. It gives the route, unless nothing left the device.
    pub fn transfer_on_device(
        &mut self,
        call: &Mpi<'_>,
        site: &str,
        stream: &Stream,
        sends: &[(i32, Buffer<'_>)],
        receives: &[(Option<i32>, Buffer<'_>)],
        mut arrived: impl FnMut(usize, Arrival),
    ) -> Result<Option<DeviceRoute>> {
        if let (&[(to, operand)], &[(from, result)]) = (sends, receives)
            && operand.shape() == result.shape()
            && self.is_echo(call, to, from)
        {
            stream.copy(Memory::of(&result), Memory::of(&operand))?;
            let (from, tag) = (to as usize, call.tags_sent()[0]);
            arrived(0, Arrival { from, tag, is_on_device: true, thread: Thread::default() });
            return Ok(None);
        }
        for (_, result) in receives.iter().filter(|(from, _)| *from == Some(NOBODY)) {
            stream.zero(Memory::of(result))?;
        }
        let sends: Vec<_> = sends.iter().map(|&(to, buffer)| (Some(to), buffer)).collect();
        if sends.iter().chain(receives).all(|(peer, _)| *peer == Some(NOBODY)) {
            return Ok(None);
        }

        let may_be_direct = allows_direct(self.mailbox.settings, stream.device)?;
        let sent = self.lay_out(&sends, may_be_direct, false);
        // A message that came early is staged, even if this one could be direct.
        let received = self.lay_out(receives, may_be_direct, true);
        let has_direct = sent.iter().chain(&received).any(|side| side.is_direct);
        let open = if has_direct { Some(stream.open_to_mpi()?) } else { None };
        let open_for = |side: &Side<'_>| open.filter(|_| side.is_direct);
        let [out_bytes, in_bytes] =
            [&sent, &received].map(|sides| sides.iter().map(|side| side.staged_bytes).sum());

        with_slots(stream, |[outbox, inbox]| {
            outbox.reserve(stream, out_bytes)?;
            inbox.reserve(stream, in_bytes)?;
            let is_downloaded = |side: &&Side<'_>| !side.is_direct && side.peer != Some(NOBODY);
            outbox.download(stream, sent.iter().filter(is_downloaded).map(Side::piece))?;
            let staged = &*outbox.bytes(out_bytes)?;
            let outgoing = sent.iter().map(|side| Outgoing {
                to: side.peer.unwrap_or(NOBODY),
                shape: side.buffer.shape(),
                data: &staged[side.offset..][..side.staged_bytes],
                device: open_for(side).map(|open| open.span(Memory::of(&side.buffer))),
            });
            let mut room = inbox.bytes(in_bytes)?;
            let incoming = received.iter().map(|side| Incoming {
                from: side.peer,
                shape: side.buffer.shape(),
                data: room.split_off_mut(..side.staged_bytes).unwrap_or_default(),
                device: open_for(side).map(|open| open.span_mut(Memory::of(&side.buffer))),
            });
            let mut uploads = Vec::new();
            self.transfer(call, site, outgoing, incoming, |index, arrival| {
                if !arrival.is_on_device {
                    uploads.push(received[index].piece());
                }
                arrived(index, arrival);
            })?;
            let is_staged = !uploads.is_empty() || sent.iter().any(|side| is_downloaded(&side));
            inbox.upload(stream, uploads)?;
            Ok(Some(if is_staged { DeviceRoute::Staged } else { DeviceRoute::Direct }))
        })
    }

    /// Gives messages their places in the host's memory, one after another.
    fn lay_out<'a>(
        &self,
        messages: &[(Option<i32>, Buffer<'a>)],
        may_be_direct: bool,
        direct_ones_need_room: bool,
    ) -> Vec<Side<'a>> {
        let mut sides = Vec::new();
        let mut offset = 0;
        for &(peer, buffer) in messages {
            let bytes = if peer == Some(NOBODY) { 0 } else { buffer.shape().bytes() };
            let is_direct = may_be_direct && self.reaches_mpi_whole(peer, bytes);
            let staged_bytes = if is_direct && !direct_ones_need_room { 0 } else { bytes };
            sides.push(Side { peer, buffer, is_direct, offset, staged_bytes });
            offset += staged_bytes;
        }
        sides
    }
}

impl<'a> Side<'a> {
    fn piece(&self) -> (usize, Memory<'a>) {
        (self.offset, Memory::of(&self.buffer))
    }
}
