//! The `mpi` ops on the host's buffers.

use hlolink_contract::{Collective, Message, Operation};

use super::common::{MpiCall, check_blocks, check_cotangents, check_root, expect_number, status};
use crate::buffer::{Frame, Shape};
use crate::comm::messages::{Channel, Incoming, Outgoing, Peers};
use crate::comm::{Communicator, process};
use crate::error::Result;
use crate::memory::ask_for_huge_pages;
use crate::transport::{Blocks, Request, Route, Work};

#[inline]
pub fn run(call: MpiCall<'_>, frame: &mut Frame<'_>) -> Result<Option<Route>> {
    let scope = call.parameters.scope;
    match call.operation()? {
        Operation::Query(query) => {
            let number = call.query(query)?;
            let (shape, bytes) = frame.result(0)?;
            expect_number(shape)?;
            bytes.copy_from_slice(&number.to_ne_bytes());
            Ok(None)
        }
        Operation::Message(message) => process::call(&call, scope, |root| {
            run_message(root.channel(scope)?, message, call, frame)?;
            Ok(Some(Route::Mpi))
        }),
        Operation::Collective(collective) => process::call(&call, scope, |root| {
            let route = run_collective(root.communicator(scope)?, collective, call, frame)?;
            if call.parameters.checks_cotangents {
                let (shape, bytes) = frame.result(0)?;
                check_cotangents(read_number((shape, bytes))?)?;
            }
            Ok(route)
        }),
    }
}

#[inline]
fn run_collective(
    communicator: &mut Communicator,
    collective: Collective,
    MpiCall { parameters: call, site }: MpiCall<'_>,
    frame: &mut Frame<'_>,
) -> Result<Option<Route>> {
    let (_, size) = communicator.place();
    check_root(call, size)?;
    let request = Request::new(collective, call, site);
    if !call.op.takes_tensor() {
        return communicator.run(request, Work::in_place(&mut []));
    }
    if matches!(collective, Collective::Allreduce { .. }) && frame.results.len() > 1 {
        for index in 0..frame.results.len() {
            frame.in_place(index, index)?;
        }
        return communicator.allreduce_all(request, frame);
    }
    if call.op.works_in_place() {
        let (shape, data) = frame.in_place(0, 0)?;
        return communicator.run(request.on(shape), Work::in_place(data));
    }

    let ((operand, from), (result, into)) = frame.apart(0, 0)?;
    check_blocks(call, operand, result, size)?;
    ask_for_huge_pages(into);
    let from = if call.op.splits() {
        Blocks::cut(from, operand.dims, call.split_axis as usize, size)
    } else {
        Blocks::whole(from)
    };
    let into = if call.op.joins() {
        Blocks::cut(into, result.dims, call.concat_axis as usize, size)
    } else {
        Blocks::whole(into)
    };
    communicator.run(request.on(operand), Work { from, into })
}

fn run_message(
    channel: Channel<'_>,
    message: Message,
    call: MpiCall<'_>,
    frame: &mut Frame<'_>,
) -> Result<()> {
    let peer = |index| read_number(frame.operand(index)?);
    let peers = Peers {
        to: message.destination_operand().map(peer).transpose()?,
        from: message.source_operand().map(peer).transpose()?,
    };
    let (send, receive) = match message {
        Message::Send => (Some(frame.operand(0)?), None),
        Message::Recv { .. } => (None, Some(frame.result(0)?)),
        Message::Sendrecv { .. } => {
            let (operand, result) = frame.apart(0, 0)?;
            (Some(operand), Some(result))
        }
    };
    let send = send.map(|(shape, data)| Outgoing { shape, data, device: None });
    let receive = receive.map(|(shape, data)| Incoming { shape, data, device: None });
    let arrival = channel.transfer(call.parameters, call.site, peers, send, receive)?;
    if frame.results.len() > 1 {
        let (shape, bytes) = frame.result(1)?;
        bytes.copy_from_slice(bytemuck::bytes_of(&status(shape, arrival)?));
    }
    Ok(())
}

#[inline]
fn read_number((shape, bytes): (Shape<'_>, &[u8])) -> Result<i32> {
    expect_number(shape)?;
    Ok(bytemuck::pod_read_unaligned(bytes))
}
