//! The `mpi` ops: from a call's buffers to the work that it asks of a communicator.

use std::fmt;

use hlolink_contract::{Call, DType, Mpi, Op, Scope};

use super::Located;
use crate::collectives::{Blocks, Communicator, Request, Work};
use crate::error::{Error, Result};
use crate::frame::{Frame, Shape};
use crate::mailbox::{Arrival, Channel, Incoming, Outgoing};
use crate::session::SESSION;

const NUMBER: Shape<'static> = Shape { dtype: DType::I32, dims: &[] };

/// A call, with whatever could be keeping it from its peers' calls.
pub struct Waiting<'a>(pub &'a Call<'a>, pub &'a Mpi<'a>);

/// Gives the name of the plan that ran, or `-`.
#[inline]
pub fn run(call: &Call<'_>, parameters: &Mpi<'_>, frame: &mut Frame<'_>) -> Result<&'static str> {
    let Mpi { op, scope, .. } = *parameters;
    if !op.communicates() {
        let number = query(call, parameters)?;
        let (shape, bytes) = frame.result(0)?;
        expect_number(shape)?;
        bytes.copy_from_slice(&number.to_ne_bytes());
        return Ok("-");
    }
    SESSION.call(&Waiting(call, parameters), scope, |job, root| {
        if op.sends() || op.receives() {
            return transfer(root.channel(job, scope)?, parameters, call.site, frame)
                .map(|()| "mpi");
        }
        let plan = collective(root.communicator(job, scope)?, parameters, call.site, frame)?;
        if parameters.checks_cotangents {
            let (shape, bytes) = frame.result(0)?;
            expect_number(shape)?;
            check_cotangents(bytemuck::pod_read_unaligned(bytes))?;
        }
        Ok(plan.unwrap_or("-"))
    })
}

/// Fails unless no rank's cotangent differs from the first rank's.
pub fn check_cotangents(differing_ranks: i32) -> Result<()> {
    if differing_ranks == 0 {
        return Ok(());
    }
    Err(Error::Mismatch(
        "a replicated result's cotangent differs between ranks, so the gradient would be wrong. The \
         ranks use this result in different ways; pass it through hlolink.varying first"
            .into(),
    ))
}

#[inline]
fn collective(
    communicator: &mut Communicator,
    call: &Mpi<'_>,
    site: &str,
    frame: &mut Frame<'_>,
) -> Result<Option<&'static str>> {
    let (_, size) = communicator.place();
    check_root(call, size)?;
    if call.op == Op::Barrier {
        return communicator.run(&mut Request::new(call, site, None), Work::InPlace(&mut []));
    }
    if call.op == Op::Allreduce && frame.results.len() > 1 {
        (0..frame.results.len()).try_for_each(|index| frame.in_place(index, index).map(drop))?;
        return communicator.allreduce_all(call, site, frame);
    }
    if call.op.works_in_place() {
        let (shape, data) = frame.in_place(0, 0)?;
        return communicator.run(&mut Request::new(call, site, Some(shape)), Work::InPlace(data));
    }

    let ((operand, from), (result, into)) = frame.apart(0, 0)?;
    check_blocks(call, operand, result, size)?;
    crate::memory::ask_for_huge_pages(into);
    let cut = |is_cut: bool, axis: i64| is_cut.then_some((axis as usize, size));
    let from = Blocks::new(from, operand.dims, cut(call.op.splits(), call.split_axis));
    let into = Blocks::new(into, result.dims, cut(call.op.joins(), call.concat_axis));
    communicator.run(&mut Request::new(call, site, Some(operand)), Work::Blocks(from, into))
}

fn transfer(channel: Channel<'_>, call: &Mpi<'_>, site: &str, frame: &mut Frame<'_>) -> Result<()> {
    let peer = |index: usize| {
        let (shape, bytes) = frame.operand(index)?;
        expect_number(shape).map(|()| bytemuck::pod_read_unaligned::<i32>(bytes))
    };
    let [to, from] = peer_operands(call).map(|index| index.map(peer).transpose());
    let (to, from) = (to?, from?);
    let (send, receive) = match call.op {
        Op::Send => (Some(frame.operand(0)?), None),
        Op::Recv => (None, Some(frame.result(0)?)),
        _ => frame.apart(0, 0).map(|(send, receive)| (Some(send), Some(receive)))?,
    };
    let send = to.zip(send).map(|(to, (shape, data))| Outgoing { to, shape, data, device: None });
    let arrival = channel.transfer(
        call,
        site,
        send,
        receive.map(|(shape, data)| Incoming { from, shape, data, device: None }),
    )?;
    if frame.results.len() > 1 {
        let (shape, bytes) = frame.result(1)?;
        bytes.copy_from_slice(bytemuck::bytes_of(&status(shape, arrival)?));
    }
    Ok(())
}

/// The result of a `comm_rank` or a `comm_size`.
#[inline]
pub fn query(call: &Call<'_>, parameters: &Mpi<'_>) -> Result<i32> {
    let (rank, size) = SESSION.place(&Waiting(call, parameters), parameters.scope)?;
    Ok(if parameters.op == Op::CommRank { rank } else { size } as i32)
}

/// The value of a receive's second result.
pub fn status(shape: Shape<'_>, arrival: Option<Arrival>) -> Result<[i32; 2]> {
    const STATUS: Shape<'static> = Shape { dtype: DType::I32, dims: &[2] };
    match shape == STATUS {
        true => Ok(arrival.map_or([-1; 2], |arrival| [arrival.from as i32, arrival.tag as i32])),
        false => Err(Error::Malformed(format!("a status must be {STATUS}, not {shape}"))),
    }
}

/// Which operands are the destination and the source.
#[inline]
pub fn peer_operands(call: &Mpi<'_>) -> [Option<usize>; 2] {
    let has_source = call.op.receives() && !call.any_source;
    [call.op.sends().then_some(1), has_source.then_some(2 * usize::from(call.op.sends()))]
}

#[inline]
pub fn check_root(call: &Mpi<'_>, size: usize) -> Result<()> {
    match call.root {
        root if (0..size as i64).contains(&root) => Ok(()),
        root => Err(Error::Mismatch(format!(
            "its root is {root}, but the communicator has {size} ranks"
        ))),
    }
}

/// Checks the types of an op that splits or joins.
#[inline]
pub fn check_blocks(
    call: &Mpi<'_>,
    operand: Shape<'_>,
    result: Shape<'_>,
    size: usize,
) -> Result<()> {
    if operand.dtype == result.dtype && call.fits(operand.dims, result.dims, size as i64) {
        return Ok(());
    }
    let meant = call
        .implied_ranks(operand.dims, result.dims)
        .map(|ranks| format!(", which needs {ranks} ranks"));
    let meant = meant.unwrap_or(", which needs a number of ranks that divides its axis".into());
    Err(Error::Mismatch(format!(
        "it takes {operand} to {result}{meant}, but the communicator has {size}"
    )))
}

pub fn expect_number(shape: Shape<'_>) -> Result<()> {
    if shape == NUMBER {
        Ok(())
    } else {
        Err(Error::Malformed(format!("a rank or a size must be {NUMBER}, not {shape}")))
    }
}

impl fmt::Display for Waiting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Mpi { scope, send_tag, recv_tag, .. } = *self.1;
        write!(f, "{}", Located(self.0))?;
        for (verb, tag) in
            [("sending", send_tag), ("receiving", recv_tag)].into_iter().filter(|&(_, tag)| tag > 0)
        {
            write!(f, " {verb} tag {tag}")?;
        }
        match scope {
            Scope::World => Ok(()),
            Scope::Named(name) => write!(f, " on '{name}'"),
            Scope::Groups { mut ranks, sizes } => {
                write!(
                    f,
                    " in groups {:?}",
                    Vec::from_iter(
                        sizes.iter().map_while(|&size| ranks.split_off(..size as usize))
                    )
                )
            }
        }
    }
}
