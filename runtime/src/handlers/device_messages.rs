//! Messages and non-blocking calls on a device's buffers.
//!
//! Numbers are read from the device before the mailbox is locked, so that open requests move on meanwhile.

use hlolink_contract::{Collective, Nonblocking};

use super::common::{MpiCall, Taken, expect_number, expect_peers, has_status, status};
use crate::buffer::{Buffer, at};
use crate::comm::Root;
use crate::comm::messages::{Arrival, DeviceTransfer};
use crate::device::{DeviceFrame, Memory, read_numbers};
use crate::error::{Error, Result};
use crate::transport::{DeviceRoute, Request, staging};

pub fn run(root: &Root, located: MpiCall<'_>, frame: &DeviceFrame<'_>) -> Result<Taken> {
    let MpiCall { parameters: call, site } = located;
    let (sends, receives) = (call.tags_sent().len(), call.tags_received().len());
    let has_status = has_status(call, frame.results.len())?;
    let [destinations, sources] = peers(located, frame, [sends, receives])?;
    let send = |index: usize| Ok((Some(destinations[index]), frame.operand(index)?));
    // With any source there are no sources.
    let receive = |index: usize| Ok((sources.get(index).copied(), frame.result(index)?));
    let transfer = DeviceTransfer {
        call,
        site,
        stream: frame.stream,
        sends: (0..sends).map(send).collect::<Result<_>>()?,
        receives: (0..receives).map(receive).collect::<Result<_>>()?,
        collectives_with: &|peer| root.nccl_collectives_with(peer),
    };
    let mut last = None;
    let arrived = |_, arrival| last = Some(arrival);
    let route = root.channel(call.scope)?.transfer_on_device(transfer, arrived)?;
    if has_status {
        set_status(frame, frame.result(1)?, last)?;
    }
    Ok(Taken::Device(route))
}

pub fn run_nonblocking(
    root: &mut Root,
    located: MpiCall<'_>,
    kind: Nonblocking,
    frame: &DeviceFrame<'_>,
) -> Result<Taken> {
    let (MpiCall { parameters: call, site }, stream) = (located, frame.stream);
    let (handle, route) = match kind {
        Nonblocking::Isend => {
            let ([to, _], tensors) = (peers(located, frame, [1, 0])?, tensors(located, frame)?);
            let mut channel = root.channel(call.scope)?;
            let handle = channel.start_sending_from_device((call, site), stream, to[0], tensors)?;
            (handle, DeviceRoute::Staged)
        }
        Nonblocking::Irecv { .. } => {
            let [_, from] = peers(located, frame, [0, 1])?;
            let (mut channel, from) = (root.channel(call.scope)?, from.first().copied());
            (channel.start_receiving_on_device((call, site), stream, from)?, DeviceRoute::Staged)
        }
        Nonblocking::Iallreduce { reduction } => {
            start_reducing(root, located, Collective::Allreduce { reduction }, frame)?
        }
        Nonblocking::Wait => return wait(root, located, frame).map(|()| Taken::Device(None)),
    };
    root.keep_requests_moving()?;
    let result = frame.result(0)?;
    expect_number(result.shape())?;
    stream.set(Memory::of(&result), handle)?;
    Ok(Taken::Device(Some(route)))
}

fn start_reducing(
    root: &mut Root,
    located: MpiCall<'_>,
    collective: Collective,
    frame: &DeviceFrame<'_>,
) -> Result<(i32, DeviceRoute)> {
    let (MpiCall { parameters: call, site }, tensors) = (located, tensors(located, frame)?);
    let request = Request::new(collective, call, site);
    if let Some(communicator) = root.known_communicator(call.scope)?
        && let Some(held) = communicator.start_on_device(&request, frame.stream, tensors)?
    {
        let handle = root.channel(call.scope)?.keep_reduction((call, site), tensors, held);
        return Ok((handle, DeviceRoute::Nccl));
    }
    staging::whole(frame.stream, [tensors, &[]], |copies| {
        let copies: Vec<_> =
            (0..tensors.len()).map(|index| copies.operand(index)).collect::<Result<_>>()?;
        let handle = root.channel(call.scope)?.start_reducing(call, site, &copies)?;
        Ok((handle, DeviceRoute::Staged))
    })
}

fn wait(
    root: &Root,
    MpiCall { parameters: call, .. }: MpiCall<'_>,
    frame: &DeviceFrame<'_>,
) -> Result<()> {
    let request = frame.operand(0)?;
    expect_number(request.shape())?;
    let count = frame.results.len().checked_sub(usize::from(call.gives_status));
    let count = count.ok_or_else(|| Error::Malformed("the call lacks its status".into()))?;
    let (handle, results) = (read_numbers(frame.stream, &[request])?[0], &frame.results[..count]);
    let arrival = root.channel(call.scope)?.wait_on_device(handle, frame.stream, results)?;
    if call.gives_status { set_status(frame, frame.result(count)?, arrival) } else { Ok(()) }
}

/// The operands that a non-blocking call starts on.
fn tensors<'a>(located: MpiCall<'_>, frame: &DeviceFrame<'a>) -> Result<&'a [Buffer<'a>]> {
    let count = located.parameters.tensors;
    at(frame.operands, "operand", count.saturating_sub(1))?;
    Ok(&frame.operands[..count])
}

/// A call's destinations and its sources, of so many each. Only those that its parameters lack cost a wait
/// for the stream.
fn peers(
    MpiCall { parameters: call, .. }: MpiCall<'_>,
    frame: &DeviceFrame<'_>,
    counts: [usize; 2],
) -> Result<[Vec<i32>; 2]> {
    let operands = [call.destination_operand(), call.source_operand()];
    let known = [call.known_destinations, call.known_sources];
    let (mut peers, mut unknown) = ([Vec::new(), Vec::new()], Vec::new());
    for side in 0..2 {
        let Some(index) = operands[side] else { continue };
        let list = frame.operand(index)?;
        expect_peers(call, list.shape(), counts[side])?;
        peers[side] = known[side].iter().map(|&peer| peer as i32).collect();
        if peers[side].is_empty() {
            unknown.push((side, list));
        }
    }
    let lists: Vec<_> = unknown.iter().map(|&(_, list)| list).collect();
    let mut read = read_numbers(frame.stream, &lists)?.into_iter();
    for (side, _) in unknown {
        peers[side] = read.by_ref().take(counts[side]).collect();
    }
    Ok(peers)
}

fn set_status(frame: &DeviceFrame<'_>, buffer: Buffer<'_>, arrival: Option<Arrival>) -> Result<()> {
    let numbers = status(buffer.shape(), arrival)?;
    let set = |(index, number)| frame.stream.set(Memory::of(&buffer).block(index, 2), number);
    numbers.into_iter().enumerate().try_for_each(set)
}
