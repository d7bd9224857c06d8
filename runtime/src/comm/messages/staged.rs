//! A device's buffers as ordinary messages, which need no matching call on the other side.

use hlolink_contract::Mpi;
use memmap2::MmapMut;

use super::channel::{Channel, Incoming, NOBODY, Outgoing};
use super::parcel::FromDevice;
use super::wanted::{Arrival, ToDevice};
use crate::buffer::Buffer;
use crate::comm::device_routes::allows_direct;
use crate::device::{
    Chunks, Memory, OpenToMpi, Stream, room, upload_in_chunks, with_exportable, with_slots,
};
use crate::error::{Error, Result};
use crate::transport::DeviceRoute;

/// A message's peer in the channel's numbering, or `None` for any, and its buffer.
pub type Addressed<'a> = (Option<i32>, Buffer<'a>);

/// One message's buffer, and how it travels.
struct Side<'a> {
    peer: Option<i32>,
    buffer: Buffer<'a>,
    /// Where it lies in the memory that MPI gets, if it travels so.
    direct_offset: Option<usize>,
    /// Whether it is staged in chunks, if it is staged.
    is_long: bool,
    /// Where it lies in the call's slot, if it has a place there.
    offset: usize,
    bytes_in_slot: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Send,
    Receive,
}

impl Channel<'_> {
    /// As [`Self::transfer`]. It leaves the buffers of [`NOBODY`] as they are.
    pub(super) fn transfer_unmatched(
        &mut self,
        (call, site): (&Mpi<'_>, &str),
        stream: &Stream,
        [sends, receives]: [&[Addressed<'_>]; 2],
        mut arrived: impl FnMut(usize, Arrival),
    ) -> Result<DeviceRoute> {
        self.mailbox.catch_up(stream)?;
        let mut direct_bytes = allows_direct(self.mailbox.settings, stream.device)?.then_some(0);
        let sent = self.lay_out(sends, &mut direct_bytes, Role::Send);
        let received = self.lay_out(receives, &mut direct_bytes, Role::Receive);
        let [out_bytes, in_bytes] =
            [&sent, &received].map(|sides| sides.iter().map(|side| side.bytes_in_slot).sum());
        // A long message needs these only if it does not come in chunks, or has come early.
        let mut spares: Vec<_> = received.iter().map(Side::spare).collect::<Result<_>>()?;

        with_exportable(stream, direct_bytes.unwrap_or(0), |exported| {
            for side in &sent {
                side.within(exported).map_or(Ok(()), |copy| stream.copy(copy, side.memory()))?;
            }
            let open = if exported.bytes > 0 { Some(stream.open_to_mpi()?) } else { None };
            with_slots(stream, |[outbox, inbox]| {
                outbox.reserve(stream, out_bytes)?;
                inbox.reserve(stream, in_bytes)?;
                outbox.download(stream, sent.iter().filter_map(Side::piece))?;
                let sources = sent.iter().map(|side| side.source(stream, open, exported));
                let sources: Vec<_> = sources.collect::<Result<_>>()?;
                let targets: Vec<_> =
                    received.iter().map(|side| side.target(stream, open, exported)).collect();

                let staged = &*outbox.bytes(out_bytes)?;
                let outgoing = sent.iter().zip(&sources).map(|(side, source)| Outgoing {
                    to: side.peer.unwrap_or(NOBODY),
                    shape: side.buffer.shape(),
                    data: &staged[side.offset..][..side.bytes_in_slot],
                    device: source.as_ref(),
                });
                let mut room = inbox.bytes(in_bytes)?;
                let mut incoming = Vec::new();
                for ((side, spare), target) in received.iter().zip(&mut spares).zip(&targets) {
                    let in_slot = room.split_off_mut(..side.bytes_in_slot).unwrap_or_default();
                    let data = spare.as_deref_mut().unwrap_or(in_slot);
                    let (from, shape) = (side.peer, side.buffer.shape());
                    incoming.push(Incoming { from, shape, data, device: target.as_ref() });
                }
                let mut arrivals = Vec::new();
                self.transfer(call, site, outgoing, incoming.into_iter(), |index, arrival| {
                    arrivals.push((index, arrival.is_on_device));
                    arrived(index, arrival);
                })?;

                let mut is_staged = sent.iter().any(Side::is_staged);
                let mut pieces = Vec::new();
                for (index, is_on_device) in arrivals {
                    let side = &received[index];
                    is_staged |= side.is_staged() || !is_on_device;
                    match (is_on_device, side.within(exported), &spares[index]) {
                        (true, Some(copy), _) => stream.copy(side.memory(), copy)?,
                        (true, None, _) => {}
                        (false, _, Some(spare)) => side.upload(stream, spare)?,
                        (false, _, None) => pieces.extend(side.piece()),
                    }
                }
                inbox.upload(stream, pieces)?;
                Ok(if is_staged { DeviceRoute::Staged } else { DeviceRoute::Direct })
            })
        })
    }

    /// Gives messages their places one after another. `direct_bytes` is `None` if none may go to MPI as it is.
    fn lay_out<'a>(
        &self,
        messages: &[Addressed<'a>],
        direct_bytes: &mut Option<usize>,
        role: Role,
    ) -> Vec<Side<'a>> {
        let mut sides = Vec::new();
        let mut offset = 0;
        for &(peer, buffer) in messages {
            let bytes = if peer == Some(NOBODY) { 0 } else { buffer.shape().bytes() };
            let end = direct_bytes.as_mut().filter(|_| self.reaches_mpi_whole(peer, bytes));
            let direct_offset = end.map(|end| std::mem::replace(end, *end + room(bytes)));
            let is_long = self.has_chunks(peer, bytes);
            // A message that came early is staged, even if its receive could be direct.
            let needs_room = !is_long && (direct_offset.is_none() || role == Role::Receive);
            let bytes_in_slot = if needs_room { bytes } else { 0 };
            sides.push(Side { peer, buffer, direct_offset, is_long, offset, bytes_in_slot });
            offset += bytes_in_slot;
        }
        sides
    }
}

impl<'a> Side<'a> {
    fn memory(&self) -> Memory<'a> {
        Memory::of(&self.buffer)
    }

    fn is_staged(&self) -> bool {
        self.direct_offset.is_none() && self.peer != Some(NOBODY)
    }

    /// Its offset in the slot and its own memory, if it has a place there.
    fn piece(&self) -> Option<(usize, Memory<'a>)> {
        if self.bytes_in_slot > 0 { Some((self.offset, self.memory())) } else { None }
    }

    /// Its part of the memory that MPI gets.
    fn within<'e>(&self, exported: Memory<'e>) -> Option<Memory<'e>> {
        Some(exported.at(self.direct_offset?, self.memory().bytes))
    }

    /// What stands in for the data of a send. This starts the copies of its chunks.
    fn source<'e>(
        &self,
        stream: &Stream,
        open: Option<OpenToMpi>,
        exported: Memory<'e>,
    ) -> Result<Option<FromDevice<'e>>> {
        Ok(match open.zip(self.within(exported)) {
            Some((open, copy)) => Some(FromDevice::Direct(open.span(copy))),
            None if self.is_long => {
                Some(FromDevice::InChunks(Chunks::download(stream, self.memory())?))
            }
            None => None,
        })
    }

    /// Where a receive's message can go as it comes.
    fn target(
        &self,
        stream: &'a Stream,
        open: Option<OpenToMpi>,
        exported: Memory<'a>,
    ) -> Option<ToDevice<'a>> {
        match self.within(exported) {
            Some(memory) => Some(ToDevice { stream, memory, open }),
            None if self.is_long => Some(ToDevice { stream, memory: self.memory(), open: None }),
            None => None,
        }
    }

    /// Pages that take no memory until they are written.
    fn spare(&self) -> Result<Option<MmapMut>> {
        if !self.is_long {
            return Ok(None);
        }
        let bytes = self.memory().bytes;
        MmapMut::map_anon(bytes).map(Some).map_err(|error| {
            Error::Unavailable(format!("cannot get {bytes} bytes to receive into: {error}"))
        })
    }

    fn upload(&self, stream: &Stream, value: &[u8]) -> Result<()> {
        upload_in_chunks(stream, self.memory(), |part, chunk| {
            chunk.copy_from_slice(&value[part]);
            Ok(())
        })
    }
}
