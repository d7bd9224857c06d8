//! The ops that list pairs of a source and a target.
//!
//! A rank that no pair sends to gets zeros, as it does from the peer -1.

use hlolink_dialect::ir::{Error, Val, attributes, structure, types};
use hlolink_grid::{PERMUTE_TAG, Peers};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use super::grid;
use super::site::{Named, Site};
use crate::build;

/// Channels have the tags below that of permutations, far from those that a program names itself.
const MOST_CHANNELS: i64 = 1 << 30;

pub fn permute<'c>(site: &Site<'_, 'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
    let (tensors, peers) = (site.tensors()?, peers(site)?);
    let mut named = site.world();
    let tag = attributes::int(site.op.context(), 64, PERMUTE_TAG);
    named.extend([("send_tag", tag), ("recv_tag", tag)]);
    let [to, from] = [peers.destinations, peers.sources].map(|table| site.own_entry(&table));
    let permute =
        |tensor: Val<'c>| site.make("mpi.sendrecv", &[tensor, to, from], tensor.r#type(), &named);
    Ok(tensors.into_iter().map(permute).collect())
}

/// Every rank of a ring sends before it receives, so a send that blocked would deadlock. It is waited
/// for at the end of its block.
pub fn send<'c>(site: &Site<'_, 'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
    let mut operands = structure::operands(site.op);
    let token = operands.pop_if(|last| types::is_token(last.r#type()));
    let end = site.op.block().and_then(|block| structure::ops(block).last());
    let end = end.filter(|&end| structure::id(end) != structure::id(site.op));
    let (Some(token), Some(end)) = (token, end) else {
        return Err(Error::new(site.op, "must take a token last, and stand before a return"));
    };
    if site.result_types() != [token.r#type()] {
        return Err(Error::new(site.op, "must give only a token"));
    }
    let named = channel(site)?;
    if !operands.is_empty() {
        operands.push(site.own_entry(&peers(site)?.destinations));
        let request = site.make("mpi.isend", &operands, site.at().integers(&[]), &named);
        structure::insert_before(end, build::make(site.op, "mpi.wait", &[request], &[], &[], 0));
    }
    Ok(vec![token])
}

pub fn recv<'c>(site: &Site<'_, 'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
    let (operands, mut results) = (structure::operands(site.op), site.result_types());
    let last = results.pop_if(|last| types::is_token(*last));
    let token = match operands[..] {
        [token] if Some(token.r#type()) == last => token,
        _ => return Err(Error::new(site.op, "must take only a token, and give one last")),
    };
    let named = channel(site)?;
    let source = site.own_entry(&peers(site)?.sources);
    let received =
        results.into_iter().map(|result| site.make("mpi.recv", &[source], result, &named));
    Ok(received.chain([token]).collect())
}

fn peers<'c>(site: &Site<'_, 'c>) -> Result<Peers, Error<'c>> {
    let pairs = site.listed()?.unwrap_or_default();
    Peers::of(&pairs, site.grid.ranks().unwrap_or(1) as usize)
        .map_err(|fault| Error::new(site.op, fault.to_string()))
}

/// The attributes that pair a send with the receives of its channel.
fn channel<'c>(site: &Site<'_, 'c>) -> Result<Named<'c>, Error<'c>> {
    if attributes::get(site.op, "source_target_pairs").is_none() {
        return Err(Error::new(site.op, "lacks 'source_target_pairs', so its peers are unknown"));
    }
    let channel = grid::channel(site.op).max(0);
    if channel >= MOST_CHANNELS {
        let fault = format!("has the channel {channel}, but one must be below {MOST_CHANNELS}");
        return Err(Error::new(site.op, fault));
    }
    let mut named = site.world();
    named.push(("tag", attributes::int(site.op.context(), 64, PERMUTE_TAG - 1 - channel)));
    Ok(named)
}
