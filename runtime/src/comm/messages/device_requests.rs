//! Non-blocking calls on a device. Their copies to and from the host run on a side stream, beside XLA's work.

use hlolink_contract::{Mpi, TensorType};

use super::channel::{Channel, NOBODY};
use super::device_state::Download;
use super::envelope::Envelope;
use super::mailbox::Mailbox;
use super::parcel::Letter;
use super::requests::{Awaited, Handle, Request};
use super::wanted::Arrival;
use crate::buffer::Buffer;
use crate::device::{Held, Lease, Memory, SideStream, Stream, room};
use crate::error::{Error, Result};
use crate::mpi;

impl Channel<'_> {
    /// As [`Self::start_sending`], but the messages go only once they have reached the host.
    pub fn start_sending_from_device(
        &mut self,
        (call, site): (&Mpi<'_>, &str),
        stream: &Stream,
        to: i32,
        tensors: &[Buffer<'_>],
    ) -> Result<Handle> {
        let mut request = self.request(call, site, Awaited::Nothing);
        if to == NOBODY {
            return Ok(self.mailbox.requests.add(request));
        }
        let (to, envelopes) =
            self.address(call, &mut request, to, tensors.iter().map(Buffer::shape))?;
        let held = Held::copy_of(stream, tensors)?;
        let lease = self.mailbox.side_stream(stream)?.after(stream, |side| {
            let mut lease = Lease::ready(side, held.memory().bytes)?;
            lease.slot().download(side, [(0, held.memory())])?;
            held.free(side).map(|()| lease)
        })?;
        let (label, handle) = (request.site, self.mailbox.requests.add(request));
        self.mailbox.on_device.downloads.push_back(Download {
            handle,
            to,
            envelopes,
            label,
            lease,
        });
        Ok(handle)
    }

    /// As [`Self::start_receiving`]. The messages go to the device as soon as they have come.
    pub fn start_receiving_on_device(
        &mut self,
        (call, site): (&Mpi<'_>, &str),
        stream: &Stream,
        from: Option<i32>,
    ) -> Result<Handle> {
        self.mailbox.side_stream(stream)?;
        let handle = self.start_receiving(call, site, from)?;
        self.mailbox.requests.find(handle)?.is_on_device = true;
        Ok(handle)
    }

    /// Makes a request of the reduction that NCCL has begun on copies of these tensors.
    pub fn keep_reduction(
        &mut self,
        (call, site): (&Mpi<'_>, &str),
        tensors: &[Buffer<'_>],
        held: Held,
    ) -> Handle {
        let shapes = tensors.iter().map(Buffer::shape);
        let types = shapes.map(|shape| TensorType { dtype: shape.dtype, dims: shape.dims.into() });
        let request = self.request(call, site, Awaited::ReductionOnDevice(types.collect()));
        self.mailbox.requests.add(Request { is_on_device: true, held: Some(held), ..request })
    }

    /// As [`Self::wait`].
    pub fn wait_on_device(
        &mut self,
        handle: Handle,
        stream: &Stream,
        results: &[Buffer<'_>],
    ) -> Result<Option<Arrival>> {
        let shapes: Vec<_> = results.iter().map(Buffer::shape).collect();
        let mut finished = self.finish(handle, &shapes)?;
        match (finished.held.take(), finished.tensors(&shapes)) {
            (Some(held), _) => held.hand_out(stream, results)?,
            (None, Some(tensors)) => upload(stream, &tensors)?.hand_out(stream, results)?,
            (None, None) => {
                results.iter().try_for_each(|result| stream.zero(Memory::of(result)))?
            }
        }
        Ok(finished.arrival)
    }
}

impl Mailbox {
    /// Sends what every `isend` so far has been given. That keeps a rank's messages in order.
    #[inline]
    pub fn send_downloads(&mut self) -> Result<()> {
        if self.on_device.downloads.is_empty() {
            return Ok(());
        }
        mpi::patiently(|_| self.advance_requests().map(|()| self.on_device.downloads.is_empty()))
    }

    /// The same as far as it can without waiting.
    pub(super) fn send_finished_downloads(&mut self) -> Result<()> {
        while let Some(oldest) = self.on_device.downloads.front_mut()
            && oldest.lease.slot().is_ready()?
            && let Some(mut download) = self.on_device.downloads.pop_front()
        {
            let Download { handle, to, ref envelopes, label, ref mut lease } = download;
            let total = envelopes.iter().map(|envelope| room(envelope.bytes as usize)).sum();
            let mut rest = &*lease.slot().bytes(total)?;
            let letter = |&envelope: &Envelope| {
                let bytes = envelope.bytes as usize;
                let padded = rest.split_off(..room(bytes)).unwrap_or_default();
                Letter { to, envelope, data: &padded[..bytes], device: None }
            };
            let letters: Vec<_> = envelopes.iter().map(letter).collect();
            self.requests.find(handle)?.sends = self.post(&letters, &label)?;
        }
        Ok(())
    }

    /// Starts to copy what each `irecv` on the device has received.
    pub(super) fn upload_arrivals(&mut self) -> Result<()> {
        let Some(side) = &self.on_device.side else { return Ok(()) };
        for request in self.requests.iter_mut().filter(|request| request.is_on_device) {
            if let (Awaited::Messages(ticket, _), None) = (&request.awaited, &request.held)
                && let Some(messages) = self.inbox.posted.peek(*ticket)
            {
                let tensors: Vec<_> = messages.iter().map(|message| &message.data[..]).collect();
                request.held = Some(side.with(|side| upload(side, &tensors))?);
            }
        }
        Ok(())
    }

    /// To be called before the host waits for a stream. That may be held up by a collective, whose other
    /// ranks wait for this one's requests. So if there are any, this waits for the stream and moves them on.
    pub(super) fn catch_up(&mut self, stream: &Stream) -> Result<()> {
        if !self.has_requests() {
            return Ok(());
        }
        let end = stream.mark()?;
        mpi::patiently(|_| self.advance_requests().and_then(|()| end.has_passed()))
    }

    fn side_stream(&mut self, stream: &Stream) -> Result<&SideStream> {
        let side = match &mut self.on_device.side {
            Some(side) => side,
            none => none.insert(SideStream::beside(stream)?),
        };
        if side.context() != stream.context() {
            return Err(Error::Mismatch(
                "it is on another GPU than this communicator's first request; a rank has one GPU"
                    .into(),
            ));
        }
        Ok(side)
    }
}

fn upload(stream: &Stream, tensors: &[&[u8]]) -> Result<Held> {
    let total = tensors.iter().map(|tensor| room(tensor.len())).sum();
    let mut lease = Lease::ready(stream, total)?;
    let mut rest = lease.slot().bytes(total)?;
    for tensor in tensors {
        let padded = rest.split_off_mut(..room(tensor.len())).unwrap_or_default();
        padded[..tensor.len()].copy_from_slice(tensor);
    }
    let mut held = Held::new(stream, total)?;
    lease.slot().upload(stream, [(0, held.memory())])?;
    held.is_filled_by(stream).map(|()| held)
}
