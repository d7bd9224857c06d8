//! Finds the nests that hand rows on to one another, so that each tile of rows can go through all of them.
//!
//! A group stays open while it has nothing to do with the ops that follow. So it can run at the place of the
//! first op that does.

use hlolink_dialect::ir::{Op, Val, structure};
use melior::ir::operation::OperationLike;

use super::group::{Group, Member};
use super::schedule::Machine;
use crate::kernel::func::memory;
use crate::kernel::func::unit::{MAIN, Unit};

/// The buffers that some ops touch.
#[derive(Default)]
struct Effects<'c> {
    reads: Vec<Val<'c>>,
    writes: Vec<Val<'c>>,
    /// Whether they touch memory that could be any buffer.
    are_unknown: bool,
}

pub fn within<'c>(unit: &Unit<'c>, parent: Op<'c>, machine: Machine) {
    let main = unit.function(MAIN);
    for block in structure::blocks(parent) {
        let mut open: Vec<(Group<'c>, Effects<'c>)> = Vec::new();
        for op in structure::ops(block).collect::<Vec<_>>() {
            let member = Member::of(op, machine);
            if member.is_none() {
                within(unit, op, machine);
            }
            let mut effects = Effects::of(main, op);
            let (mut related, others): (Vec<_>, Vec<_>) =
                open.into_iter().partition(|(_, earlier)| earlier.conflict_with(&effects));
            open = others;
            if let ("memref.dealloc", [(group, _)]) = (structure::name(op), &mut related[..])
                && !effects.are_unknown
            {
                group.frees.push(op);
                open.append(&mut related);
                continue;
            }
            let mut own = member.filter(|_| !effects.are_unknown).map(Group::of);
            for (group, earlier) in related {
                match own.as_ref().and_then(|own| group.followed_by(own)) {
                    Some(joined) => {
                        own = Some(joined);
                        effects.reads.extend(earlier.reads);
                        effects.writes.extend(earlier.writes);
                    }
                    None => group.close(unit, op),
                }
            }
            open.extend(own.map(|group| (group, effects)));
        }
    }
}

impl<'c> Effects<'c> {
    fn of(main: Op<'c>, op: Op<'c>) -> Self {
        let mut effects = Self { are_unknown: op.next_in_block().is_none(), ..Self::default() };
        for op in [vec![op], structure::descendants(op)].concat() {
            let operands = structure::operands(op);
            let read_count = match structure::name(op) {
                name if memory::VIEWS.contains(&name) => continue,
                "memref.dim" | "memref.extract_strided_metadata" => continue,
                "memref.load" => operands.len(),
                "linalg.generic" => {
                    let end = structure::blocks(op).flat_map(structure::ops).last();
                    operands.len() - end.map_or(0, |end| end.operand_count())
                }
                _ => 0,
            };
            for (at, &operand) in
                operands.iter().enumerate().filter(|&(_, &one)| memory::is_memref(one))
            {
                let (root, is_read) = (memory::root(operand), at < read_count);
                effects.are_unknown |=
                    !(memory::is_buffer(main, root) || memory::is_global(root) && is_read);
                if is_read { effects.reads.push(root) } else { effects.writes.push(root) }
            }
        }
        effects
    }

    fn conflict_with(&self, later: &Self) -> bool {
        let touches = |effects: &Self, root: &Val<'c>| {
            effects.reads.contains(root) || effects.writes.contains(root)
        };
        later.are_unknown
            || self.writes.iter().any(|root| touches(later, root))
            || later.writes.iter().any(|root| touches(self, root))
    }
}
