//! `--hlolink-upgrade`: raises other tools' custom calls to our ops.

mod sums;
mod taichi;

use hlolink_dialect::ir::{Error, Op, structure};

use crate::custom_call;

pub fn upgrade(module: Op<'_>) -> Result<(), Error<'_>> {
    let calls = structure::find_outermost(module, &|op| structure::name(op) == custom_call::NAME);
    let (taichi, others): (Vec<_>, Vec<_>) = calls
        .into_iter()
        .filter_map(|op| Some((op, custom_call::target_name(op)?)))
        .partition(|(_, name)| hlolink_contract::brainpy::platform(name).is_some());
    // SAFETY: each call is in one of the lists, once, and none holds another.
    unsafe {
        sums::raise(&others)?;
        taichi::raise(module, &taichi)
    }
}
