//! The non-blocking ops on the host's buffers.

use hlolink_contract::{Mpi, Nonblocking};
use smallvec::SmallVec;

use super::common::{MpiCall, read_number, status, write_number};
use crate::buffer::{Frame, Shape};
use crate::comm::messages::Channel;
use crate::comm::process;
use crate::error::{Error, Result};

type Several<T> = SmallVec<[T; 8]>;

pub fn run(call: MpiCall<'_>, kind: Nonblocking, frame: &mut Frame<'_>) -> Result<()> {
    let MpiCall { parameters, site } = call;
    process::call(&call, parameters.scope, |root| {
        let mut channel = root.channel(parameters.scope)?;
        let peer = |index: usize| read_number(frame.operand(index)?);
        let handle = match kind {
            Nonblocking::Isend => {
                let (to, tensors) = (peer(parameters.tensors)?, tensors(parameters, frame)?);
                channel.start_sending(parameters, site, to, &tensors)?
            }
            Nonblocking::Irecv { .. } => {
                let from = parameters.source_operand().map(peer).transpose()?;
                channel.start_receiving(parameters, site, from)?
            }
            Nonblocking::Iallreduce { .. } => {
                channel.start_reducing(parameters, site, &tensors(parameters, frame)?)?
            }
            Nonblocking::Wait => return wait(channel, parameters, frame),
        };
        drop(channel);
        root.keep_requests_moving()?;
        write_number(frame.result(0)?, handle)
    })
}

fn tensors<'f>(call: &Mpi<'_>, frame: &'f Frame<'_>) -> Result<Several<(Shape<'f>, &'f [u8])>> {
    (0..call.tensors).map(|index| frame.operand(index)).collect()
}

fn wait(mut channel: Channel<'_>, call: &Mpi<'_>, frame: &mut Frame<'_>) -> Result<()> {
    let handle = read_number(frame.operand(0)?)?;
    let count = frame.results.len().checked_sub(usize::from(call.gives_status));
    let count = count.ok_or_else(|| Error::Malformed("the call lacks its status".into()))?;
    let mut results: Several<_> = frame.all_apart(0, count)?.1.collect();
    let arrival = channel.wait(handle, &mut results)?;
    drop(results);
    if call.gives_status {
        let (shape, bytes) = frame.result(count)?;
        bytes.copy_from_slice(bytemuck::bytes_of(&status(shape, arrival)?));
    }
    Ok(())
}
