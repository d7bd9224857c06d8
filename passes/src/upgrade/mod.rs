//! `--hlolink-upgrade`: raises other tools' custom calls to our ops.

#![forbid(unsafe_code)]

mod sums;
mod taichi;

use hlolink_dialect::ir::{Error, Op, structure};

use crate::custom_call;
use crate::rewriter::Rewriter;

pub fn upgrade<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let calls = structure::find_outermost(module, &|op| structure::name(op) == custom_call::NAME);
    let (taichi, others): (Vec<_>, Vec<_>) = calls
        .into_iter()
        .filter_map(|op| Some((op, custom_call::target_name(op)?)))
        .partition(|(_, name)| hlolink_contract::brainpy::platform(name).is_some());
    sums::raise(&others, rewriter)?;
    taichi::raise(module, &taichi, rewriter)
}
