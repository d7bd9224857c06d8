//! The `mpi` ops on a device's buffers.

use hlolink_contract::{Collective, Message, Operation};

use super::common::{
    MpiCall, Taken, check_blocks, check_cotangents, check_root, expect_number, status,
};
use crate::buffer::Buffer;
use crate::comm::messages::{Channel, Peers};
use crate::comm::{Communicator, process};
use crate::device::{DeviceFrame, Memory, Stream, with_slots};
use crate::error::{Error, Result};
use crate::reduce;
use crate::transport::{Request, Work};

pub fn run(call: MpiCall<'_>, frame: &DeviceFrame<'_>) -> Result<Taken> {
    let scope = call.parameters.scope;
    match call.operation()? {
        Operation::Query(query) => {
            let result = frame.result(0)?;
            expect_number(result.shape())?;
            frame.stream.set(Memory::of(&result), call.query(query)?)?;
            Ok(Taken::Device(None))
        }
        Operation::Message(message) => process::call(&call, scope, |root| {
            run_message(root.channel(scope)?, message, call, frame)
        }),
        Operation::Collective(collective) => process::call(&call, scope, |root| {
            let taken = run_collective(root.communicator(scope)?, collective, call, frame)?;
            if call.parameters.checks_cotangents {
                let [count] = read_numbers(frame.stream, [Some(frame.result(0)?)])?;
                count.map_or(Ok(()), check_cotangents)?;
            }
            Ok(taken)
        }),
    }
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
    if frame.results.len() > 1 && !matches!(collective, Collective::Allreduce { .. }) {
        return Err(Error::Malformed("the call has more than one result".into()));
    }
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

fn run_message(
    channel: Channel<'_>,
    message: Message,
    MpiCall { parameters: call, site }: MpiCall<'_>,
    frame: &DeviceFrame<'_>,
) -> Result<Taken> {
    let operand = |index| frame.operand(index);
    let destination = message.destination_operand().map(operand).transpose()?;
    let source = message.source_operand().map(operand).transpose()?;
    let [to, from] = read_numbers(frame.stream, [destination, source])?;
    let send = if call.op.sends() { Some(frame.operand(0)?) } else { None };
    let receive = if call.op.receives() { Some(frame.result(0)?) } else { None };
    let (route, arrival) =
        channel.transfer_on_device(call, site, frame.stream, Peers { to, from }, send, receive)?;
    if let Some(buffer) = frame.results.get(1) {
        for (index, number) in status(buffer.shape(), arrival)?.into_iter().enumerate() {
            frame.stream.set(Memory::of(buffer).block(index, 2), number)?;
        }
    }
    Ok(Taken::Device(route))
}

/// The numbers are computed on the device, so this waits for it, unless there are none.
fn read_numbers<const COUNT: usize>(
    stream: &Stream,
    buffers: [Option<Buffer<'_>>; COUNT],
) -> Result<[Option<i32>; COUNT]> {
    const SIZE: usize = size_of::<i32>();
    let mut pieces = Vec::new();
    for (index, buffer) in buffers.iter().enumerate() {
        if let Some(buffer) = buffer {
            expect_number(buffer.shape())?;
            pieces.push((index * SIZE, Memory::of(buffer)));
        }
    }
    if pieces.is_empty() {
        return Ok([None; COUNT]);
    }
    with_slots(stream, |[slot, _]| {
        slot.reserve(stream, COUNT * SIZE)?;
        slot.download(stream, pieces)?;
        let (numbers, _) = slot.bytes(COUNT * SIZE)?.as_chunks();
        Ok(std::array::from_fn(|index| buffers[index].map(|_| i32::from_ne_bytes(numbers[index]))))
    })
}
