//! The `mpi` ops on a device's buffers.

use hlolink_contract::{Collective, Operation};

use super::common::{
    MpiCall, Taken, check_blocks, check_cotangents, check_results, check_root, expect_number,
    with_root,
};
use super::{device_messages, host};
use crate::comm::{Communicator, process};
use crate::device::{DeviceFrame, Memory, read_numbers};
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
            process::call(&call, scope, |root| device_messages::run(root, call, frame))
        }
        Operation::Nonblocking(kind) => process::call(&call, scope, |root| {
            device_messages::run_nonblocking(root, call, kind, frame)
        }),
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
    let buffers = [frame.operands, frame.results];
    staging::whole(frame.stream, buffers, |copies| host::run(call, copies))?;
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
