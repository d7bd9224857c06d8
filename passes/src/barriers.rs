//! Keeps XLA's CUDA compiler from fusing a call with the slices around it.
//!
//! From JAX 0.11 on, XLA lets a custom call read a slice in place, and write straight into the array that
//! its result updates. The result can then lie on an operand, and with a token XLA aborts. It does neither
//! through a barrier, which it removes later. Each tensor gets its own, since XLA can look through a
//! barrier on several.

#![forbid(unsafe_code)]

use std::collections::HashMap;

use hlolink_contract::{Platform, brainpy};
use hlolink_dialect::ir::{Id, Op, Val, structure, types};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use crate::{build, custom_call};

const BARRIER: &str = "stablehlo.optimization_barrier";

/// Puts a barrier between each call for CUDA and every op that it shares a tensor with, unless one is there.
/// That mends a module that was lowered without them too.
pub fn isolate_calls(module: Op<'_>) {
    let mut calls = structure::find_all(module, &[custom_call::NAME]);
    calls.retain(|&op| is_cuda_call(op));
    if calls.is_empty() {
        return;
    }
    // The results first, so that one barrier serves between two calls.
    let mut behind_barriers = HashMap::new();
    for user in structure::descendants(module).into_iter().filter(|&op| !is_barrier(op)) {
        divert(user, &mut behind_barriers, |operand| {
            let call = structure::definition(operand).filter(|&op| is_cuda_call(op))?;
            call.next_in_block()
        });
    }
    for call in calls {
        divert(call, &mut HashMap::new(), |operand| {
            if structure::definition(operand).is_some_and(is_barrier) { None } else { Some(call) }
        });
    }
}

/// Has `user` take a tensor from a barrier, if `place` gives the op in front of which that belongs.
fn divert<'c>(
    user: Op<'c>,
    behind_barriers: &mut HashMap<Id, Val<'c>>,
    place: impl Fn(Val<'c>) -> Option<Op<'c>>,
) {
    let mut operands = structure::operands(user);
    let mut has_changed = false;
    for operand in operands.iter_mut().filter(|operand| types::shape(operand.r#type()).is_some()) {
        let Some(anchor) = place(*operand) else { continue };
        let make = || barrier(anchor, *operand);
        *operand = *behind_barriers.entry(structure::value_id(*operand)).or_insert_with(make);
        has_changed = true;
    }
    if has_changed {
        structure::set_operands(user, &operands);
    }
}

fn barrier<'c>(anchor: Op<'c>, tensor: Val<'c>) -> Val<'c> {
    build::value(anchor, BARRIER, &[tensor], tensor.r#type(), &[])
}

fn is_barrier(op: Op<'_>) -> bool {
    structure::name(op) == BARRIER && op.operand_count() == 1
}

fn is_cuda_call(op: Op<'_>) -> bool {
    custom_call::target_name(op) == Some(brainpy::GPU_TARGET)
        || custom_call::target(op).is_some_and(|target| target.platform == Platform::Cuda)
}
