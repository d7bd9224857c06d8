//! Point-to-point messages on device buffers. NCCL has no tags, so they always go through MPI.

use hlolink_contract::Mpi;

use crate::cuda::{Memory, allows_direct, with_slots};
use crate::error::Result;
use crate::frame::DeviceFrame;
use crate::handlers::mpi::{expect_number, peer_operands, status};
use crate::mailbox::{Arrival, Channel, Incoming, Outgoing};
use crate::pairing::Thread;

pub fn transfer(
    channel: Channel<'_>,
    call: &Mpi<'_>,
    site: &str,
    frame: &DeviceFrame<'_>,
) -> Result<&'static str> {
    let (route, arrival) = exchange(channel, call, site, frame)?;
    if let Some(buffer) = frame.results.get(1) {
        for (index, number) in status(buffer.shape(), arrival)?.into_iter().enumerate() {
            frame.stream.set(Memory::of(buffer).block(index, 2), number as u32)?;
        }
    }
    Ok(route)
}

fn exchange(
    channel: Channel<'_>,
    call: &Mpi<'_>,
    site: &str,
    frame: &DeviceFrame<'_>,
) -> Result<(&'static str, Option<Arrival>)> {
    let stream = frame.stream;
    let [to, from] = read_peers(call, frame)?;
    let operand = call.op.sends().then(|| frame.operand(0)).transpose()?.filter(|_| to != Some(-1));
    let mut result = call.op.receives().then(|| frame.result(0)).transpose()?;
    if let Some(result) = result.take_if(|_| from == Some(-1)) {
        stream.zero(Memory::of(&result))?;
    }
    match (operand, result) {
        (None, None) => return Ok(("-", None)),
        (Some(operand), Some(result))
            if operand.shape() == result.shape() && channel.is_echo(call, to, from) =>
        {
            let echo = to.map(|to| Arrival {
                from: to as usize,
                tag: call.send_tag,
                is_on_device: true,
                thread: Thread::default(),
            });
            return stream.copy(Memory::of(&result), Memory::of(&operand)).map(|()| ("-", echo));
        }
        _ => {}
    }
    let may_be_direct = allows_direct()?;
    let direct = |memory, peer| may_be_direct && channel.reaches_mpi_whole(peer, memory);
    let [sent, received] = [operand, result].map(|buffer| buffer.as_ref().map(Memory::of));
    let [sends_direct, receives_direct] = [(sent, to), (received, from)]
        .map(|(memory, peer)| memory.is_some_and(|memory| direct(memory.bytes, peer)));
    if sends_direct || receives_direct {
        // MPI cannot see the stream.
        stream.drain()?;
    }
    // SAFETY: a message is direct only if MPI is CUDA-aware, and then the stream is drained.
    let for_mpi = |memory| unsafe { Memory::for_mpi(memory) };
    let from_device = sent.filter(|_| sends_direct).map(for_mpi);
    let into_device = received.filter(|_| receives_direct).map(for_mpi);
    with_slots(stream, |[outbox, inbox]| {
        let staged = sent.filter(|_| !sends_direct);
        let [out_bytes, in_bytes] =
            [staged, received].map(|memory| memory.map_or(0, |memory| memory.bytes));
        outbox.reserve(out_bytes)?;
        // A message that came early lands here, even if this one could be direct.
        inbox.reserve(in_bytes)?;
        outbox.download(stream, staged.map(|memory| (0, memory)))?;
        let (data, room) = (outbox.bytes(out_bytes)?, inbox.bytes(in_bytes)?);
        let send = to.zip(operand).map(|(to, buffer)| Outgoing {
            to,
            shape: buffer.shape(),
            data,
            device: from_device,
        });
        let receive = result.map(|buffer| Incoming {
            from,
            shape: buffer.shape(),
            data: room,
            device: into_device,
        });
        let arrival = channel.transfer(call, site, send, receive)?;
        let is_staged = arrival.is_some_and(|arrival| !arrival.is_on_device);
        inbox.upload(stream, received.filter(|_| is_staged).map(|memory| (0, memory)))?;
        Ok((if is_staged || staged.is_some() { "staged" } else { "direct" }, arrival))
    })
}

/// The destination and the source. They are computed on the device, so this waits for it.
fn read_peers(call: &Mpi<'_>, frame: &DeviceFrame<'_>) -> Result<[Option<i32>; 2]> {
    let operands = peer_operands(call);
    let mut pieces = Vec::new();
    for (offset, index) in [0, 4].into_iter().zip(operands) {
        let Some(buffer) = index.map(|index| frame.operand(index)).transpose()? else { continue };
        expect_number(buffer.shape())?;
        pieces.push((offset, Memory::of(&buffer)));
    }
    if pieces.is_empty() {
        return Ok([None; 2]);
    }
    with_slots(frame.stream, |[slot, _]| {
        slot.reserve(8)?;
        slot.download(frame.stream, pieces)?;
        let peers: [i32; 2] = bytemuck::pod_read_unaligned(slot.bytes(8)?);
        Ok([0, 1].map(|side| operands[side].map(|_| peers[side])))
    })
}
