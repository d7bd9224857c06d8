//! Collectives through memory that the ranks of one node share.

mod blocks;
mod direct;
mod in_place;
mod protocol;
mod segment;
mod setup;
mod wait;

use hlolink_contract::Op;
pub use in_place::one_shot_of_all;
pub use segment::{CAPACITY, Exchange, Segment};

use super::Work;
use super::select::OnNode;
use crate::error::Result;
use crate::reduce;

/// A reduce runs as an allreduce, whose other ranks would otherwise only wait.
#[inline]
pub fn run(exchange: Exchange<'_>, algorithm: OnNode, work: &mut Work<'_>) -> Result<()> {
    let (request, op) = (exchange.request, exchange.request.call.op);
    let combine = op
        .reduces()
        .then(|| reduce::select(request.dtype(), request.call.reduction))
        .transpose()?;
    match (work, combine) {
        (work, None) if algorithm == OnNode::SingleCopy => direct::run(exchange, work),
        (Work::Blocks(from, into), _) => blocks::exchange(exchange, from, into, combine),
        (Work::InPlace(data), Some(combine)) if op == Op::Scan => {
            in_place::scan(exchange, data, combine)
        }
        (Work::InPlace(data), Some(combine)) if algorithm == OnNode::TwoShot => {
            in_place::two_shot(exchange, data, combine)
        }
        (Work::InPlace(data), Some(combine)) => in_place::one_shot(exchange, data, combine),
        // A barrier is a broadcast of nothing.
        (Work::InPlace(data), None) => in_place::bcast(exchange, data),
    }
}
