//! The `mpi` ops on a device's buffers.

use hlolink_contract::{Collective, Operation};

use super::common::{
    MpiCall, Taken, check_blocks, check_cotangents, check_results, check_root, expect_number,
    expect_peers, has_status, status, with_root,
};
use super::host;
use crate::buffer::Buffer;
use crate::comm::messages::Channel;
use crate::comm::{Communicator, process};
use crate::device::{DeviceFrame, Memory, Stream, with_slots};
use crate::error::Result;
use crate::reduce;
use crate::transport::{DeviceRoute, Request, Work, staging};

pub fn run(call: MpiCall<'_>, frame: &DeviceFrame<'_>) -> Result<Taken> {
    let scope = call.parameters.scope;
    match call.operation()? {
        Operation::Query(query) => {
            let result = frame.result(0)?;
            expect_number(result.shape())?;
            frame.stream.set(Memory::of(&result), call.query(query)?)?;
            Ok(Taken::Device(None))
        }
        Operation::Message(_) => {
            process::call(&call, scope, |root| run_messages(root.channel(scope)?, call, frame))
        }
        Operation::Nonblocking(_) => run_staged(call, frame),
        Operation::Collective(_) if call.parameters.is_uneven() || call.parameters.tensors > 1 => {
            run_staged(call, frame)
        }
        Operation::Collective(_) if call.parameters.takes_root_operand() => {
            let root = frame.operand(1)?;
            expect_number(root.shape())?;
            let parameters = &with_root(call.parameters, read_numbers(frame.stream, &[root])?[0])?;
            run(MpiCall { parameters, ..call }, frame)
        }
        Operation::Collective(collective) => process::call(&call, scope, |root| {
            let taken = run_collective(root.communicator(scope)?, collective, call, frame)?;
            if call.parameters.checks_cotangents {
                let count = frame.result(0)?;
                expect_number(count.shape())?;
                check_cotangents(read_numbers(frame.stream, &[count])?[0])?;
            }
            Ok(taken)
        }),
    }
}

/// Runs the host's handler on copies of all that the call reads and writes.
fn run_staged(call: MpiCall<'_>, frame: &DeviceFrame<'_>) -> Result<Taken> {
    // A wait's other operands are not read.
    let read = if call.parameters.op.waits() { &[frame.operand(0)?] } else { frame.operands };
    staging::whole(frame.stream, [read, frame.results], |copies| host::run(call, copies))?;
    Ok(Taken::Device(Some(DeviceRoute::Staged)))
}

fn run_collective(
    communicator: &mut Communicator,
    collective: Collective,
    MpiCall { parameters: call, site }: MpiCall<'_>,
    frame: &DeviceFrame<'_>,
) -> Result<Taken> {
    let (_, size) = communicator.place();
    check_root(call, size)?;
    let mut request = Request::new(collective, call, site);
    if !call.op.takes_tensor() {
        // The ranks meet once their devices have got this far too.
        if size > 1 {
            frame.stream.drain()?;
        }
        communicator.run(&mut request, Work::in_place(&mut []))?;
        return Ok(Taken::Host(request.route));
    }
    check_results(call, frame.results.len())?;
    if call.op.works_in_place() {
        for index in 0..frame.results.len() {
            frame.in_place(index, index)?;
        }
    } else {
        check_blocks(call, frame.operand(0)?.shape(), frame.result(0)?.shape(), size)?;
    }
    if let Some(reduction) = collective.reduction() {
        for result in frame.results {
            reduce::select(result.shape().dtype, reduction)?;
        }
    }
    communicator.run_on_device(request, frame).map(Taken::Device)
}

fn run_messages(
    mut channel: Channel<'_>,
    MpiCall { parameters: call, site }: MpiCall<'_>,
    frame: &DeviceFrame<'_>,
) -> Result<Taken> {
    let (sends, receives) = (call.tags_sent().len(), call.tags_received().len());
    let mut lists = Vec::new();
    for (index, count) in [(call.destination_operand(), sends), (call.source_operand(), receives)] {
        if let Some(list) = index.map(|index| frame.operand(index)).transpose()? {
            expect_peers(call, list.shape(), count)?;
            lists.push(list);
        }
    }
    let has_status = has_status(call, frame.results.len())?;
    let peers = read_numbers(frame.stream, &lists)?;
    // With any source there are no sources.
    let (destinations, sources) = peers.split_at(sends);
    let send = |index: usize| Ok((destinations[index], frame.operand(index)?));
    let receive = |index: usize| Ok((sources.get(index).copied(), frame.result(index)?));
    let sends = (0..sends).map(send).collect::<Result<Vec<_>>>()?;
    let receives = (0..receives).map(receive).collect::<Result<Vec<_>>>()?;

    let mut last = None;
    let arrived = |_, arrival| last = Some(arrival);
    let route = channel.transfer_on_device(call, site, frame.stream, &sends, &receives, arrived)?;
    if has_status {
        let buffer = frame.result(1)?;
        for (index, number) in status(buffer.shape(), last)?.into_iter().enumerate() {
            frame.stream.set(Memory::of(&buffer).block(index, 2), number)?;
        }
    }
    Ok(Taken::Device(route))
}

/// All the `i32` of some buffers. The device computes them, so this waits for it, unless there are none.
fn read_numbers(stream: &Stream, buffers: &[Buffer<'_>]) -> Result<Vec<i32>> {
    let mut pieces = Vec::new();
    let mut bytes = 0;
    for memory in buffers.iter().map(Memory::of) {
        pieces.push((bytes, memory));
        bytes += memory.bytes;
    }
    if pieces.is_empty() {
        return Ok(Vec::new());
    }
    with_slots(stream, |[slot, _]| {
        slot.reserve(stream, bytes)?;
        slot.download(stream, pieces)?;
        let (numbers, _) = slot.bytes(bytes)?.as_chunks();
        Ok(numbers.iter().map(|&number| i32::from_ne_bytes(number)).collect())
    })
}
