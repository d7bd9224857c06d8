//! Puts one op in the place of several, where the last of them is.

use std::collections::HashSet;

use hlolink_dialect::ir::{Id, Op, structure};
use melior::ir::operation::OperationLike;

use crate::rewriter::Rewriter;

/// It is shown the ops of a block in order, from its first member on.
#[derive(Default)]
pub struct Merger<'c> {
    members: Vec<Op<'c>>,
    /// The members' results, and all that is computed from them.
    results: HashSet<Id>,
    /// The ops that compute those, and how many of them come before the last member.
    dependents: Vec<Op<'c>>,
    to_delay: usize,
}

impl<'c> Merger<'c> {
    pub fn members(&self) -> &[Op<'c>] {
        &self.members
    }

    /// Whether an op uses a member's result, directly or not.
    pub fn is_needed_by(&self, op: Op<'c>) -> bool {
        op.operands().any(|operand| self.results.contains(&structure::value_id(operand)))
            || structure::blocks(op)
                .flat_map(structure::ops)
                .any(|nested| self.is_needed_by(nested))
    }

    /// The new member must need no other.
    pub fn add(&mut self, member: Op<'c>) {
        self.to_delay = self.dependents.len();
        self.members.push(member);
        self.note_results(member);
    }

    /// Takes note of a pure op that the members may have to move past.
    pub fn pass(&mut self, op: Op<'c>) {
        if self.is_needed_by(op) {
            self.dependents.push(op);
            self.note_results(op);
        }
    }

    /// `merged` stands in front of the last member, and has all the members' results in turn.
    pub fn replace_by(self, merged: Op<'c>, rewriter: &Rewriter) {
        let Some(&last) = self.members.last() else { return };
        self.dependents[..self.to_delay].iter().for_each(|&op| structure::move_before(op, last));
        let mut results = &structure::results(merged)[..];
        for member in self.members {
            let own = results.split_off(..member.result_count()).unwrap_or_default();
            rewriter.replace(member, own);
        }
    }

    fn note_results(&mut self, op: Op<'c>) {
        self.results.extend(structure::results(op).into_iter().map(structure::value_id));
    }
}
