//! `--hlolink-upgrade`: raises other tools' custom calls to our ops.

mod sums;
mod taichi;

use hlolink_dialect::ir::{Error, Op, structure};

use crate::custom_call;

pub fn upgrade(module: Op<'_>) -> Result<(), Error<'_>> {
    let mut calls = Vec::new();
    structure::walk(module, &mut |op| {
        calls.extend(custom_call::target_name(op).map(|name| (op, name)))
    });
    let (taichi, others): (Vec<_>, Vec<_>) = calls
        .into_iter()
        .partition(|(_, name)| hlolink_contract::brainpy::platform(name).is_some());
    sums::raise(&others)?;
    taichi::raise(module, &taichi)
}
