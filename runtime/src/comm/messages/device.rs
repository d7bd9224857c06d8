//! Messages on device buffers. NCCL has no tags, so they always go through MPI.

use hlolink_contract::Mpi;

use super::channel::{Channel, Incoming, Outgoing, Peers};
use super::wanted::Arrival;
use crate::buffer::Buffer;
use crate::comm::device_routes::allows_direct;
use crate::device::{Memory, Stream, with_slots};
use crate::error::Result;
use crate::pairing::Thread;
use crate::transport::DeviceRoute;

impl Channel<'_> {
    /// As [`Self::transfer`]. It also gives the route, unless nothing left the device.
    pub fn transfer_on_device(
        self,
        call: &Mpi<'_>,
        site: &str,
        stream: &Stream,
        peers: Peers,
        send: Option<Buffer<'_>>,
        mut receive: Option<Buffer<'_>>,
    ) -> Result<(Option<DeviceRoute>, Option<Arrival>)> {
        let send = send.filter(|_| peers.to != Some(Peers::NOBODY));
        if let Some(result) = receive.take_if(|_| peers.from == Some(Peers::NOBODY)) {
            stream.zero(Memory::of(&result))?;
        }
        if send.is_none() && receive.is_none() {
            return Ok((None, None));
        }
        if let (Some(operand), Some(result), Some(own)) = (send, receive, peers.to)
            && operand.shape() == result.shape()
            && self.is_echo(call, peers)
        {
            stream.copy(Memory::of(&result), Memory::of(&operand))?;
            let (from, tag) = (own as usize, call.send_tag);
            let echo = Arrival { from, tag, is_on_device: true, thread: Thread::default() };
            return Ok((None, Some(echo)));
        }

        let sent = send.as_ref().map(Memory::of);
        let received = receive.as_ref().map(Memory::of);
        let may_be_direct = allows_direct(self.mailbox.settings, stream.device)?;
        let is_direct =
            |memory: &Memory<'_>, peer| may_be_direct && self.reaches_mpi_whole(peer, memory.bytes);
        let sent_direct = sent.filter(|memory| is_direct(memory, peers.to));
        let received_direct = received.filter(|memory| is_direct(memory, peers.from));
        let (mut from_device, mut into_device) = (None, None);
        if sent_direct.is_some() || received_direct.is_some() {
            let open = stream.open_to_mpi()?;
            from_device = sent_direct.map(|memory| open.span(memory));
            into_device = received_direct.map(|memory| open.span_mut(memory));
        }
        let sent_staged = sent.filter(|_| sent_direct.is_none());
        let out_bytes = sent_staged.map_or(0, |memory| memory.bytes);
        // A message that came early is staged, even if this one could be direct.
        let in_bytes = received.map_or(0, |memory| memory.bytes);

        with_slots(stream, |[outbox, inbox]| {
            outbox.reserve(stream, out_bytes)?;
            inbox.reserve(stream, in_bytes)?;
            outbox.download(stream, sent_staged.map(|memory| (0, memory)))?;
            let data = &*outbox.bytes(out_bytes)?;
            let send =
                send.map(|buffer| Outgoing { shape: buffer.shape(), data, device: from_device });
            let data = inbox.bytes(in_bytes)?;
            let receive =
                receive.map(|buffer| Incoming { shape: buffer.shape(), data, device: into_device });
            let arrival = self.transfer(call, site, peers, send, receive)?;
            let received_staged =
                received.filter(|_| arrival.is_some_and(|arrival| !arrival.is_on_device));
            inbox.upload(stream, received_staged.map(|memory| (0, memory)))?;
            let is_staged = sent_staged.is_some() || received_staged.is_some();
            Ok((Some(if is_staged { DeviceRoute::Staged } else { DeviceRoute::Direct }), arrival))
        })
    }
}
