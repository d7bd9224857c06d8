//! The memory that outlasts a launch: a body's own buffers, and the values that launches hand on.

use hlolink_dialect::ir::{Error, Op, Val, structure, types};
use melior::ir::{Type, ValueLike};

use super::code;
use crate::build;
use crate::kernel::func::allocations::bytes;
use crate::kernel::func::unit::{Outcome, Unit, parameters};

pub const TYPE: &str = "memref<?xi8>";
/// As for XLA's own buffers.
const ALIGNMENT: i64 = 256;

#[derive(Default)]
pub struct Scratch {
    pub bytes: i64,
}

/// Part of the scratch memory.
#[derive(Clone, Copy)]
pub struct Place<'c> {
    offset: i64,
    memref: Type<'c>,
}

impl Scratch {
    /// Sets room aside for `op`, as a memref of static shape.
    pub fn reserve<'c>(&mut self, op: Op<'c>, memref: Type<'c>) -> Outcome<'c, Place<'c>> {
        let offset = self.bytes;
        let room = bytes(memref).and_then(|bytes| {
            i64::try_from(bytes.max(1).checked_next_multiple_of(ALIGNMENT as usize)?).ok()
        });
        self.bytes = room
            .and_then(|room| offset.checked_add(room))
            .ok_or_else(|| Error::new(op, "needs more memory than there can be"))?;
        Ok(Place { offset, memref })
    }

    /// Sets room aside for one value like this.
    pub fn slot<'c>(&mut self, op: Op<'c>, like: Val<'c>) -> Outcome<'c, Place<'c>> {
        self.reserve(op, types::scalar_memref(like.r#type()))
    }
}

impl<'c> Place<'c> {
    /// The memref, in front of an op in a launch's function.
    pub fn view(self, unit: &Unit<'c>, anchor: Op<'c>) -> Val<'c> {
        let function = structure::ancestors(anchor).find(|&op| structure::name(op) == "func.func");
        let parameters = parameters(function.expect("all code is in functions"));
        let operands = [parameters[parameters.len() - 2], unit.index(anchor, self.offset)];
        build::value(anchor, "memref.view", &operands, self.memref, &[])
    }

    /// The value in a slot.
    pub fn load(self, unit: &Unit<'c>, anchor: Op<'c>) -> Val<'c> {
        code::load(anchor, self.view(unit, anchor), &[])
    }

    pub fn store(self, unit: &Unit<'c>, anchor: Op<'c>, value: Val<'c>) {
        code::store(anchor, value, self.view(unit, anchor), &[]);
    }
}
