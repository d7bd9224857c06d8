//! Collectives through memory that the ranks of one node share.

mod blocks;
mod in_place;
mod segment;
mod setup;
mod wait;

use hlolink_contract::Op;
use segment::Exchange;
pub use segment::Segment;

use super::{Plan, Work};
use crate::error::Result;
use crate::reduce;

/// A reduce runs as an allreduce, whose other ranks would otherwise only wait.
#[inline]
pub fn run(exchange: Exchange<'_>, plan: Plan, work: &mut Work<'_>) -> Result<()> {
    let (request, op) = (exchange.request, exchange.request.call.op);
    let combine = op
        .reduces()
        .then(|| reduce::select(request.dtype(), request.call.reduction))
        .transpose()?;
    match (work, combine) {
        (Work::Blocks(from, into), _) => blocks::exchange(exchange, from, into, combine),
        (Work::InPlace(data), Some(combine)) if op == Op::Scan => {
            in_place::scan(exchange, data, combine)
        }
        (Work::InPlace(data), Some(combine)) if plan == Plan::TwoShot => {
            in_place::two_shot(exchange, data, combine)
        }
        (Work::InPlace(data), Some(combine)) => in_place::one_shot(exchange, data, combine),
        // A barrier is a broadcast of nothing.
        (Work::InPlace(data), None) => in_place::bcast(exchange, data),
    }
}
