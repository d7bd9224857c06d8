//! The contract's table of ops, as the package reads it.

use hlolink_contract::{Family, Op};
use pyo3::prelude::*;

use crate::invalid;

/// An op's row of the table. The contract's `Op` says what each entry means.
#[pyclass(frozen, get_all)]
pub struct Facts {
    is_message: bool,
    is_batch: bool,
    is_query: bool,
    starts: bool,
    waits: bool,
    has_root: bool,
    works_in_place: bool,
    reduces: bool,
    splits: bool,
    joins: bool,
    sends: bool,
    receives: bool,
    replicates: bool,
}

/// The row of the op with this name.
#[pyfunction]
pub fn facts(name: &str) -> PyResult<Facts> {
    let op: Op = name.parse().map_err(|_| invalid(format!("the table has no op '{name}'")))?;
    Ok(Facts {
        is_message: op.facts().family == Family::Message,
        is_batch: op.is_batch(),
        is_query: op.facts().family == Family::Query,
        starts: op.starts(),
        waits: op.waits(),
        has_root: op.has_root(),
        works_in_place: op.works_in_place(),
        reduces: op.reduces(),
        splits: op.splits(),
        joins: op.joins(),
        sends: op.sends(),
        receives: op.receives(),
        replicates: op.facts().replicates,
    })
}
