//! The functions that `@main` reaches.

use std::collections::{HashMap, HashSet};

use hlolink_dialect::ir::{Error, Id, Op, structure};

use crate::calls::symbol_name;
use crate::rewriter::Rewriter;
use crate::symbols;

/// Functions that all have a body, and of which none reaches itself.
pub struct CallGraph<'c> {
    /// `@main` is the first, and each comes after all that call it.
    pub functions: Vec<Function<'c>>,
}

pub struct Function<'c> {
    pub op: Op<'c>,
    pub calls: Vec<Call<'c>>,
}

/// An op that names a function: a `func.call`, a composite, or a custom call with a computation.
#[derive(Clone, Copy)]
pub struct Call<'c> {
    pub op: Op<'c>,
    pub callee: Op<'c>,
}

impl<'c> CallGraph<'c> {
    /// Searches depth first, with a stack of its own, since a chain of calls may be of any length.
    pub fn of(module: Op<'c>, main: Op<'c>) -> Result<Self, Error<'c>> {
        let by_name: HashMap<_, _> = functions_in(module)
            .filter_map(|function| Some((symbol_name(function)?, function)))
            .collect();
        let mut finished = Vec::new();
        // Each function on the way from `@main`, with how many of its calls have been followed.
        let mut path = vec![(Function::read(main, &by_name), 0)];
        let mut on_path = HashSet::from([structure::id(main)]);
        let mut seen = on_path.clone();
        while let Some((function, followed)) = path.pop() {
            let Some(&call) = function.calls.get(followed) else {
                on_path.remove(&structure::id(function.op));
                finished.push(function);
                continue;
            };
            path.push((function, followed + 1));
            let callee = structure::id(call.callee);
            if on_path.contains(&callee) {
                return Err(call.error("and so recurses, which XLA cannot do"));
            }
            if structure::blocks(call.callee).next().is_none() {
                return Err(call.error("which has no body"));
            }
            if seen.insert(callee) {
                on_path.insert(callee);
                path.push((Function::read(call.callee, &by_name), 0));
            }
        }
        finished.reverse();
        Ok(Self { functions: finished })
    }

    /// Every call, each after those that lead to it.
    pub fn calls(&self) -> impl Iterator<Item = Call<'c>> {
        self.functions.iter().flat_map(|function| &function.calls).copied()
    }

    /// Erases the module's other functions. XLA reads even those that never run, and crashes on
    /// one that recurses.
    pub fn erase_unreached(&self, module: Op<'c>, rewriter: &Rewriter) {
        let reached: HashSet<Id> =
            self.functions.iter().map(|function| structure::id(function.op)).collect();
        for function in functions_in(module) {
            if !reached.contains(&structure::id(function)) {
                rewriter.erase(function);
            }
        }
    }
}

impl<'c> Function<'c> {
    fn read(function: Op<'c>, by_name: &HashMap<&'c [u8], Op<'c>>) -> Self {
        let calls = symbols::references(function)
            .into_iter()
            .filter_map(|(op, name)| Some(Call { op, callee: *by_name.get(name)? }));
        Self { op: function, calls: calls.collect() }
    }
}

impl<'c> Call<'c> {
    /// An error that reads `calls @callee, {fault}`.
    pub fn error(self, fault: &str) -> Error<'c> {
        let name = String::from_utf8_lossy(symbol_name(self.callee).unwrap_or_default());
        Error::new(self.op, format!("calls @{name}, {fault}"))
    }
}

pub fn functions_in(module: Op<'_>) -> impl Iterator<Item = Op<'_>> {
    structure::blocks(module)
        .flat_map(structure::ops)
        .filter(|&op| structure::name(op) == "func.func")
}
