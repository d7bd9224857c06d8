//! The `mpi` ops on the host's buffers.

use hlolink_contract::{Collective, DType, Message, Operation};

use super::common::{MpiCall, check_blocks, check_cotangents, check_root, expect_number, status};
use crate::buffer::{Frame, Shape};
use crate::comm::messages::{Channel, Incoming, Outgoing, Peers};
use crate::comm::{Communicator, process};
use crate::error::Result;
use crate::memory::ask_for_huge_pages;
use crate::transport::{Blocks, Request, Route, Work};

#[inline]
pub fn run(call: MpiCall<'_>, frame: &mut Frame<'_>) -> Result<Option<Route>> {
    match call.operation()? {
        Operation::Query(query) => {
            let number = call.query(query)?;
            let (shape, bytes) = frame.result(0)?;
            expect_number(shape)?;
            bytes.copy_from_slice(&number.to_ne_bytes());
            Ok(None)
        }
        Operation::Message(message) => {
            process::call(&call, call.parameters.scope, |root| {
                run_message(root.channel(call.parameters.scope)?, message, call, frame)
            })?;
            Ok(Some(Route::Mpi))
        }
        Operation::Collective(collective) => {
            let mut request = Request::new(collective, call.parameters, call.site);
            let frame = &mut Frame::new(frame.operands, frame.results);
            process::call(&call, call.parameters.scope, |root| {
                run_collective(root.communicator(call.parameters.scope)?, &mut request, frame)?;
                if call.parameters.checks_cotangents {
                    let (shape, bytes) = frame.result(0)?;
                    check_cotangents(read_number((shape, bytes))?)?;
                }
                Ok(())
            })?;
            Ok(request.route)
        }
    }
}

#[inline]
fn run_collective<'a>(
    communicator: &mut Communicator,
    request: &mut Request<'a>,
    frame: &mut Frame<'a>,
) -> Result<()> {
    let (call, (_, size)) = (request.call, communicator.place());
    check_root(call, size)?;
    if !call.op.takes_tensor() {
        return communicator.run(request, Work::in_place(&mut []));
    }
    if matches!(request.collective, Collective::Allreduce { .. }) {
        if frame.results.len() > 1 {
            return communicator.allreduce_all(request, frame);
        }
        let ((shape, result), operand) = frame.result_and_source(0)?;
        if !operand.is_empty() {
            ask_for_huge_pages(result);
        }
        request.shape = Some(shape);
        return communicator.run(request, Work::reducing(operand, result));
    }
    if call.op.works_in_place() {
        let (shape, data) = frame.in_place(0, 0)?;
        request.shape = Some(shape);
        return communicator.run(request, Work::in_place(data));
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
    request.shape = Some(operand);
    communicator.run(request, Work { from, into })
}

fn run_message(
    channel: Channel<'_>,
    message: Message,
    call: MpiCall<'_>,
    frame: &mut Frame<'_>,
) -> Result<()> {
    let peer = |index| read_peer(frame.operand(index)?, channel.place());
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

/// A peer is a number, or a table that has one for each rank of the communicator.
#[inline]
fn read_peer((shape, bytes): (Shape<'_>, &[u8]), (rank, size): (usize, usize)) -> Result<i32> {
    if shape != (Shape { dtype: DType::I32, dims: &[size as i64] }) {
        return read_number((shape, bytes));
    }
    Ok(bytemuck::pod_read_unaligned(&bytes[rank * size_of::<i32>()..][..size_of::<i32>()]))
}

#[inline]
fn read_number((shape, bytes): (Shape<'_>, &[u8])) -> Result<i32> {
    expect_number(shape)?;
    Ok(bytemuck::pod_read_unaligned(bytes))
}
