//! Follows a request through loops, branches and calls, to the ops that wait for it.

use std::collections::{HashMap, HashSet};

use hlolink_dialect::ir::{Id, Op, Val, attributes, structure};
use melior::ir::operation::OperationLike;

use crate::calls;
use crate::symbols::Symbols;

/// Past this many calls, a request is left to the runtime's checks.
const DEEPEST: usize = 64;

/// The uses of a module's values, and the calls of its functions.
pub struct Flow<'c> {
    symbols: Symbols<'c>,
    /// By value: each op that has it as an operand, and at which index. They are in the module's order.
    uses: HashMap<Id, Vec<(Op<'c>, usize)>>,
    /// By function.
    callers: HashMap<Id, Vec<Op<'c>>>,
}

/// An op that waits for a request whenever it runs.
#[derive(Clone, Copy)]
pub struct SureWait<'c> {
    /// The wait, or a call that leads to it.
    pub user: Op<'c>,
    pub wait: Op<'c>,
}

impl<'c> Flow<'c> {
    pub fn of(module: Op<'c>) -> Self {
        let mut flow =
            Self { symbols: Symbols::of(module), uses: HashMap::new(), callers: HashMap::new() };
        structure::walk(module, &mut |op| {
            for (index, operand) in op.operands().enumerate() {
                flow.uses.entry(structure::value_id(operand)).or_default().push((op, index));
            }
            if let Some(function) = flow.callee(op) {
                flow.callers.entry(structure::id(function)).or_default().push(op);
            }
        });
        flow
    }

    /// Every wait that the request may reach. Gives nothing if it goes where it cannot be followed, such
    /// as into a larger tensor or out of the module.
    pub fn possible_waits(&self, request: Val<'c>) -> Option<Vec<Op<'c>>> {
        let mut waits = Vec::new();
        let mut pending = vec![request];
        let mut seen = HashSet::new();
        while let Some(value) = pending.pop() {
            if !seen.insert(structure::value_id(value)) {
                continue;
            }
            for &(user, index) in self.uses_of(value) {
                match (structure::name(user), index) {
                    ("mpi.wait", 0) => waits.push(user),
                    ("mpi.wait", _) => {}
                    _ => pending.extend(self.next_values(user, index)?),
                }
            }
        }
        Some(waits)
    }

    /// The ops of the request's own function that are sure to wait for it, if they run.
    pub fn sure_waits(&self, request: Val<'c>) -> Vec<SureWait<'c>> {
        self.sure_waits_within(request, 0, &mut HashMap::new())
    }

    /// `known` has, for each argument of a function, the waits that each call makes for it.
    fn sure_waits_within(
        &self,
        request: Val<'c>,
        depth: usize,
        known: &mut HashMap<Id, Vec<Op<'c>>>,
    ) -> Vec<SureWait<'c>> {
        let mut found = Vec::new();
        for &(user, index) in self.uses_of(request) {
            if structure::name(user) == "mpi.wait" && index == 0 {
                found.push(SureWait { user, wait: user });
            } else if let Some(argument) = self.argument(user, index).filter(|_| depth < DEEPEST) {
                let id = structure::value_id(argument);
                if !known.contains_key(&id) {
                    // This also ends a recursion.
                    known.insert(id, Vec::new());
                    let inner = self.sure_waits_within(argument, depth + 1, known).into_iter();
                    let always = inner.filter(|sure| is_in_function_body(sure.user));
                    // Two are already an error.
                    known.insert(id, always.map(|sure| sure.wait).take(2).collect());
                }
                found.extend(known[&id].iter().map(|&wait| SureWait { user, wait }));
            }
        }
        found
    }

    /// The values that an operand of `user` may become, if the op only passes it on.
    fn next_values(&self, user: Op<'c>, index: usize) -> Option<Vec<Val<'c>>> {
        let result = |op: Op<'c>| structure::results(op).get(index).copied();
        let carried = |r#loop: Op<'c>| {
            let arguments = structure::blocks(r#loop).map(structure::arguments);
            arguments.map(|list| list.get(index).copied()).chain([result(r#loop)]).collect()
        };
        let parent = user.parent_operation()?;
        match (structure::name(user), structure::name(parent)) {
            ("stablehlo.optimization_barrier", _) => Some(vec![result(user)?]),
            ("stablehlo.while", _) => carried(user),
            ("stablehlo.return", "stablehlo.while") => carried(parent),
            ("stablehlo.return", "stablehlo.if" | "stablehlo.case") => Some(vec![result(parent)?]),
            ("func.call", _) => Some(vec![self.argument(user, index)?]),
            ("func.return", "func.func") if is_private(parent) => {
                self.callers.get(&structure::id(parent))?.iter().map(|&call| result(call)).collect()
            }
            _ => None,
        }
    }

    /// What a call's operand is within its callee.
    fn argument(&self, call: Op<'c>, index: usize) -> Option<Val<'c>> {
        let entry = structure::blocks(self.callee(call)?).next()?;
        structure::arguments(entry).get(index).copied()
    }

    fn callee(&self, call: Op<'c>) -> Option<Op<'c>> {
        self.symbols.find(call, calls::callee(call)?)
    }

    fn uses_of(&self, value: Val<'c>) -> &[(Op<'c>, usize)] {
        self.uses.get(&structure::value_id(value)).map_or(&[], Vec::as_slice)
    }
}

fn is_in_function_body(op: Op<'_>) -> bool {
    op.parent_operation().is_some_and(|parent| structure::name(parent) == "func.func")
}

fn is_private(function: Op<'_>) -> bool {
    attributes::get(function, "sym_visibility").and_then(attributes::as_str) == Some("private")
}
