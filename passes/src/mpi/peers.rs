//! Finds the peers of a message op that are constants.

use std::iter::successors;

use hlolink_contract::DType;
use hlolink_dialect::ir::{Val, attributes, numbers, structure, types};
use hlolink_dialect::ops::MpiCall;
use melior::ir::ValueLike;

/// Each list has an entry for each message, or is empty if any of its peers is computed.
#[derive(Default)]
pub struct KnownPeers {
    pub destinations: Vec<i64>,
    pub sources: Vec<i64>,
}

/// A module's own region may hold a cycle of ops, so the search must end by itself.
const MOST_RESHAPES: usize = 8;

impl KnownPeers {
    pub fn of(read: &MpiCall<'_>) -> Self {
        let call = read.parameters();
        let known = |operand: Option<usize>, count: usize| {
            let peers = operand.and_then(|index| list(read.buffers.operands[index].value, count));
            // All the tensors of an `isend` or an `irecv` have its one peer.
            peers.unwrap_or_default().repeat(call.tensors)
        };
        Self {
            destinations: known(call.destination_operand(), call.tags_sent().len()),
            sources: known(call.source_operand(), call.tags_received().len()),
        }
    }
}

/// The `count` elements of a constant, or of constants that are joined as a batch's peers are.
fn list(value: Val<'_>, count: usize) -> Option<Vec<i64>> {
    let parts = match structure::definition(value) {
        Some(op) if structure::name(op) == "stablehlo.concatenate" => structure::operands(op),
        _ => vec![value],
    };
    let mut peers = Vec::new();
    for part in parts {
        peers.extend(constant(part, count - peers.len())?);
    }
    (peers.len() == count).then_some(peers)
}

/// The elements of a constant of `i32`, if it has no more than `most`.
fn constant(value: Val<'_>, most: usize) -> Option<Vec<i64>> {
    let r#type = types::static_tensor(value.r#type()).ok()?;
    let count = r#type.bytes() / size_of::<i32>();
    if r#type.dtype != DType::I32 || count > most {
        return None;
    }
    let origin = successors(Some(value), |&value| reshaped(value)).take(MOST_RESHAPES).last()?;
    let op = structure::definition(origin)?;
    if !["stablehlo.constant", "arith.constant"].contains(&structure::name(op)) {
        return None;
    }
    match numbers::as_integers(attributes::get(op, "value")?)? {
        alike if alike.len() == 1 => Some(alike.repeat(count)),
        each if each.len() == count => Some(each),
        _ => None,
    }
}

/// The operand of an op that only gives it another shape, or repeats it.
fn reshaped(value: Val<'_>) -> Option<Val<'_>> {
    let op = structure::definition(value)?;
    match structure::name(op) {
        "stablehlo.reshape" | "stablehlo.broadcast_in_dim" => {
            structure::operands(op).first().copied()
        }
        _ => None,
    }
}
