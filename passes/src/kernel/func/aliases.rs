//! Follows a buffer through all that can hand it on: views, selections, branches, loops and other memory.

#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet};

use hlolink_dialect::ir::{Id, Op, Val, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{TypeLike, ValueLike};

use super::memory::is_memref;

/// For each memref of a function, those that may get their memory straight from it.
pub struct Aliases(HashMap<Id, Vec<Id>>);

impl Aliases {
    pub fn of(function: Op<'_>) -> Self {
        let mut aliases = Self(HashMap::new());
        let (mut stored, mut loaded) = (Vec::new(), Vec::new());
        for op in structure::descendants(function) {
            let (operands, results) = (structure::operands(op), structure::results(op));
            let holds_memrefs = |value: &Val<'_>| {
                let element = types::element(value.r#type());
                value.r#type().is_mem_ref()
                    && (element.is_mem_ref() || element.is_unranked_mem_ref())
            };
            match structure::name(op) {
                "memref.store" if holds_memrefs(&operands[1]) => stored.push(operands[0]),
                "memref.load" if holds_memrefs(&operands[0]) => loaded.push(results[0]),
                // The other operand only gives the shape.
                "memref.reshape" => aliases.add(operands[0], results[0]),
                "memref.realloc" | "bufferization.clone" => {}
                _ => match destinations(op) {
                    Some(lists) => {
                        lists.iter().for_each(|list| aliases.add_in_order(&operands, list))
                    }
                    None => aliases.add_all(&operands, &results),
                },
            }
        }
        aliases.add_all(&stored, &loaded);
        aliases
    }

    /// Every memref that may be this buffer, or a part of it.
    pub fn reached_from(&self, buffer: Val<'_>) -> HashSet<Id> {
        let (mut reached, mut pending) = (HashSet::new(), vec![structure::value_id(buffer)]);
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                pending.extend(self.0.get(&id).into_iter().flatten());
            }
        }
        reached
    }

    fn add(&mut self, from: Val<'_>, to: Val<'_>) {
        if is_memref(from) && is_memref(to) {
            self.0.entry(structure::value_id(from)).or_default().push(structure::value_id(to));
        }
    }

    fn add_all(&mut self, from: &[Val<'_>], to: &[Val<'_>]) {
        for &from in from {
            to.iter().for_each(|&to| self.add(from, to));
        }
    }

    /// Pairs them from the end, since bounds, conditions and indices come first.
    fn add_in_order(&mut self, from: &[Val<'_>], to: &[Val<'_>]) {
        from.iter().rev().zip(to.iter().rev()).for_each(|(&from, &to)| self.add(from, to));
    }
}

/// For an op of control flow, each list of values that its last operands may become.
fn destinations<'c>(op: Op<'c>) -> Option<Vec<Vec<Val<'c>>>> {
    let arguments = |op: Op<'c>, region: usize| {
        structure::blocks(op).nth(region).map(structure::arguments).unwrap_or_default()
    };
    let parent = op.parent_operation()?;
    Some(match (structure::name(op), structure::name(parent)) {
        ("scf.for", _) => vec![arguments(op, 0), structure::results(op)],
        ("scf.while", _) => vec![arguments(op, 0)],
        ("scf.yield", "scf.for") => vec![arguments(parent, 0), structure::results(parent)],
        ("scf.yield", "scf.while") => vec![arguments(parent, 0)],
        ("scf.condition", _) => vec![arguments(parent, 1), structure::results(parent)],
        ("scf.yield" | "memref.alloca_scope.return", _) => vec![structure::results(parent)],
        ("scf.reduce", _) => vec![structure::results(parent)],
        ("cf.br" | "cf.cond_br" | "cf.switch", _) => {
            vec![op.successors().flat_map(structure::arguments).collect()]
        }
        _ => return None,
    })
}
