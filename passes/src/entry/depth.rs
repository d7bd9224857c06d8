//! Keeps a program shallow enough for XLA, whose compiler recurses on each call and each region.
//!
//! jaxlib compiles on a thread with a small stack of a fixed size, so a host cannot give it more.

use std::collections::{HashMap, HashSet};

use hlolink_dialect::ir::{Error, Id, Op, structure};
use melior::ir::operation::OperationLike;

use super::graph::{Call, CallGraph};
use crate::rewriter::Rewriter;

/// The longest chain of calls.
const MOST_CALLS: usize = 4096;
/// How deep the regions and calls that XLA gets may nest.
const MOST_LEVELS: usize = 128;

/// Leaves a shallow program as it is. In a deep one it inlines each function that has one caller,
/// which adds no code. It is an error if that is not enough.
pub fn make_shallow<'c>(graph: CallGraph<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    check_chains(&graph)?;
    if first_too_deep(&graph, &HashSet::new()).is_none() {
        return Ok(());
    }
    let inlined = inlinable_functions(&graph);
    if let Some(op) = first_too_deep(&graph, &inlined) {
        let what = "regions, and calls of functions that cannot be inlined,";
        return Err(Error::new(op, format!("nests {what} past the limit of {MOST_LEVELS}")));
    }
    // Callers come first, so each op moves only once.
    let calls: Vec<_> =
        graph.calls().filter(|call| inlined.contains(&structure::id(call.callee))).collect();
    for call in calls {
        inline(call, rewriter);
    }
    Ok(())
}

fn check_chains<'c>(graph: &CallGraph<'c>) -> Result<(), Error<'c>> {
    // For each function, the most calls on a way to it.
    let mut chains: HashMap<Id, usize> = HashMap::new();
    for function in &graph.functions {
        let length = 1 + chains.get(&structure::id(function.op)).unwrap_or(&0);
        for call in &function.calls {
            if length > MOST_CALLS {
                let fault = format!("in a chain of {length} calls, past the limit of {MOST_CALLS}");
                return Err(call.error(&fault));
            }
            raise(&mut chains, call.callee, length);
        }
    }
    Ok(())
}

/// The first op whose regions or callee would lie too deep, once these functions are inlined.
fn first_too_deep<'c>(graph: &CallGraph<'c>, inlined: &HashSet<Id>) -> Option<Op<'c>> {
    // For each function, the deepest level of its body.
    let mut levels: HashMap<Id, usize> = HashMap::new();
    for function in &graph.functions {
        let body = levels.get(&structure::id(function.op)).copied().unwrap_or(0);
        let level_of = |op| body + regions_around(op);
        for op in structure::descendants(function.op) {
            if op.region_count() > 0 && level_of(op) >= MOST_LEVELS {
                return Some(op);
            }
        }
        for call in &function.calls {
            let mut level = level_of(call.op);
            if !inlined.contains(&structure::id(call.callee)) {
                level += 1;
            }
            if level > MOST_LEVELS {
                return Some(call.op);
            }
            raise(&mut levels, call.callee, level);
        }
    }
    None
}

/// How many regions lie between an op and the body of its function.
fn regions_around(op: Op<'_>) -> usize {
    structure::ancestors(op).take_while(|&outer| structure::name(outer) != "func.func").count()
}

fn raise(highest: &mut HashMap<Id, usize>, function: Op<'_>, to: usize) {
    let known = highest.entry(structure::id(function)).or_default();
    *known = to.max(*known);
}

/// The functions of one block that only one `func.call` names.
fn inlinable_functions(graph: &CallGraph<'_>) -> HashSet<Id> {
    let mut uses: HashMap<Id, usize> = HashMap::new();
    for call in graph.calls() {
        *uses.entry(structure::id(call.callee)).or_default() += 1;
    }
    let is_inlinable = |call: &Call<'_>| {
        uses[&structure::id(call.callee)] == 1 && is_plain_call(*call) && returns_once(call.callee)
    };
    graph.calls().filter(is_inlinable).map(|call| structure::id(call.callee)).collect()
}

fn is_plain_call(call: Call<'_>) -> bool {
    crate::calls::callee(call.op) == crate::calls::symbol_name(call.callee)
}

fn returns_once(function: Op<'_>) -> bool {
    let last = structure::blocks(function).flat_map(structure::ops).last();
    structure::blocks(function).count() == 1
        && last.is_some_and(|last| structure::name(last) == "func.return")
}

/// Moves an inlinable callee's ops to where the call is, and erases both.
fn inline(call: Call<'_>, rewriter: &Rewriter) {
    let body = structure::blocks(call.callee).next().expect("the callee has a block");
    let operands = structure::operands(call.op);
    for (argument, operand) in structure::arguments(body).into_iter().zip(operands) {
        structure::replace_uses(argument, operand);
    }
    let mut ops: Vec<_> = structure::ops(body).collect();
    let returned = structure::operands(ops.pop().expect("the block ends in a return"));
    for op in ops {
        structure::move_before(op, call.op);
    }
    rewriter.replace(call.op, &returned);
    rewriter.erase(call.callee);
}
