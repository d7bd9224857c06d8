//! `--mpi-fuse-allreduce`: merges independent allreduces of one block into one call.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use hlolink_contract::SUM_IN_PLACE;
use hlolink_contract::limits::MOST_TENSORS;
use hlolink_dialect::ir::{Error, Id, Op, Val, attributes, structure, types};
use hlolink_dialect::{is_known_pure, ops};
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, BlockLike, Identifier, ValueLike};

use super::merge::Merger;
use crate::rewriter::Rewriter;
use crate::symbols::{self, Symbols};
use crate::{Options, build, calls, custom_call};

const ALLREDUCE: &str = "mpi.allreduce";

/// Past this many calls and regions, an op counts as not pure.
const DEEPEST: usize = 64;

pub fn fuse<'c>(module: Op<'c>, rewriter: &Rewriter, options: &Options) -> Result<(), Error<'c>> {
    let (all, calls): (Vec<_>, Vec<_>) = structure::find_all(module, &[ALLREDUCE, "func.call"])
        .into_iter()
        .partition(|&op| structure::name(op) == ALLREDUCE);
    let (mut firsts, mut seen) = (Vec::new(), HashMap::new());
    for op in all {
        let (first, count) =
            seen.entry(op.block().map(|block| block.to_raw().ptr)).or_insert((op, 0));
        *count += 1;
        firsts.extend((*count == 2).then_some(*first));
    }
    if firsts.is_empty() {
        return Ok(());
    }
    let mut fuser = Fuser {
        symbols: Symbols::of(module),
        pure: HashMap::new(),
        limit: options.fuse_bytes.into(),
    };
    let conditional = fuser.conditional_functions(&calls);
    firsts.retain(|&op| {
        !structure::ancestors(op)
            .any(|outer| is_branch(outer) || conditional.contains(&structure::id(outer)))
    });
    firsts.into_iter().for_each(|first| fuser.block_from(first, rewriter));
    Ok(())
}

/// Ranks may take different branches, whose calls must still pair up one by one.
fn is_branch(op: Op<'_>) -> bool {
    matches!(structure::name(op), "stablehlo.if" | "stablehlo.case")
}

struct Fuser<'c> {
    symbols: Symbols<'c>,
    /// By function.
    pure: HashMap<Id, bool>,
    limit: u64,
}

/// Allreduces that can be made as one.
#[derive(Default)]
struct Group<'c> {
    merger: Merger<'c>,
    attributes: Vec<(Identifier<'c>, Attribute<'c>)>,
    bytes: u64,
    tensors: usize,
}

impl<'c> Fuser<'c> {
    fn callee(&self, call: Op<'c>) -> Option<Op<'c>> {
        self.symbols.find(call, calls::callee(call)?)
    }

    fn conditional_functions(&self, calls: &[Op<'c>]) -> HashSet<Id> {
        let mut pending: Vec<_> = calls
            .iter()
            .copied()
            .filter(|&call| structure::ancestors(call).any(is_branch))
            .collect();
        let mut found = HashSet::new();
        while let Some(call) = pending.pop() {
            if let Some(function) =
                self.callee(call).filter(|&function| found.insert(structure::id(function)))
            {
                pending.extend(structure::find_all(function, &["func.call"]));
            }
        }
        found
    }

    fn block_from(&mut self, first: Op<'c>, rewriter: &Rewriter) {
        let mut group = Group::default();
        for op in successors(Some(first), |op| op.next_in_block()) {
            if let Some(bytes) = self.bytes_if_fusable(op) {
                let attributes: Vec<_> = op.attributes().collect();
                if group.attributes != attributes
                    || group.bytes + bytes > self.limit
                    || group.tensors + op.operand_count() > MOST_TENSORS
                    || group.merger.is_needed_by(op)
                {
                    std::mem::replace(&mut group, Group { attributes, ..Group::default() })
                        .merge(rewriter);
                }
                group.bytes += bytes;
                group.tensors += op.operand_count();
                group.merger.add(op);
            } else if group.merger.members().is_empty() {
                continue;
            } else if !self.is_pure(op, 0) {
                std::mem::take(&mut group).merge(rewriter);
            } else {
                group.merger.pass(op);
            }
        }
        group.merge(rewriter);
    }

    /// An op that has a token is left alone, since its type is no tensor's. So is one that names
    /// a plan, which a larger call might not fit, and one that has a reducer.
    fn bytes_if_fusable(&self, op: Op<'c>) -> Option<u64> {
        let is_plain = attributes::get(op, "plan").is_none() && op.region_count() == 0;
        (structure::name(op) == ALLREDUCE && is_plain).then_some(())?;
        let add = |sum: u64, operand: Val<'c>| {
            sum.checked_add(types::static_tensor(operand.r#type()).ok()?.bytes() as u64)
        };
        op.operands().try_fold(0, add).filter(|&bytes| bytes <= self.limit)
    }

    /// Whether an allreduce may be moved past it. What is not known to be pure is not.
    fn is_pure(&mut self, op: Op<'c>, depth: usize) -> bool {
        let has_token = || op.operands().any(|operand| types::is_token(operand.r#type()));
        let is_pure_itself = match structure::name(op) {
            custom_call::NAME => self.is_pure_custom_call(op, depth),
            "func.call" => {
                self.callee(op).is_some_and(|function| self.has_pure_body(function, depth))
            }
            "func.return" | "arith.constant" => true,
            name if name.starts_with("kernel.") || name.starts_with("mpi.") => !ops::is_ordered(op),
            name => is_known_pure(name),
        };
        is_pure_itself
            && depth < DEEPEST
            && !has_token()
            && structure::blocks(op)
                .flat_map(structure::ops)
                .all(|nested| self.is_pure(nested, depth + 1))
    }

    /// StableHLO defines a custom call as pure unless it says otherwise. Some that communicate do not say.
    fn is_pure_custom_call(&mut self, op: Op<'c>, depth: usize) -> bool {
        let has_side_effect = attributes::get(op, "has_side_effect")
            .is_some_and(|flag| attributes::as_bool(flag) != Some(false));
        let name = custom_call::target_name(op).unwrap_or_default();
        let communicates = SUM_IN_PLACE.iter().any(|sum| sum.0 == name)
            || custom_call::target(op).is_some_and(|target| target.op.communicates());
        if has_side_effect || communicates {
            return false;
        }
        symbols::named_by(op).into_iter().all(|name| {
            self.symbols.find(op, name).is_some_and(|function| self.has_pure_body(function, depth))
        })
    }

    fn has_pure_body(&mut self, function: Op<'c>, depth: usize) -> bool {
        let id = structure::id(function);
        if let Some(&known) = self.pure.get(&id) {
            return known;
        }
        // This also ends a recursion.
        self.pure.insert(id, false);
        let mut body = structure::blocks(function).flat_map(structure::ops).peekable();
        let is_pure =
            depth < DEEPEST && body.peek().is_some() && body.all(|op| self.is_pure(op, depth + 1));
        self.pure.insert(id, is_pure);
        is_pure
    }
}

impl Group<'_> {
    fn merge(self, rewriter: &Rewriter) {
        let members = self.merger.members();
        let [first, .., last] = members[..] else { return };
        let operands: Vec<_> = members.iter().flat_map(|&op| structure::operands(op)).collect();
        let types = structure::types(&operands);
        let fused = build::make(first, ALLREDUCE, &operands, &types, &self.attributes, 0);
        self.merger.replace_by(structure::insert_before(last, fused), rewriter);
    }
}
