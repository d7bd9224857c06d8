//! Finds the all-reduces that can work in the buffer of a loop's state.
//!
//! XLA's own all-reduce cannot overwrite its operand, so in `x = psum(x)` XLA copies the result back to `x`.

use std::collections::{HashMap, HashSet};

use crate::builder::Value;
use crate::proto::{Computation, Instruction};

#[derive(Default)]
pub struct Carries {
    pub all_reduces: HashSet<Value>,
    /// The copies of their results, which need no longer move anything.
    pub copies: HashSet<Value>,
}

impl Carries {
    /// Looks for an element of the state that goes to one all-reduce, and from there only to its own place.
    pub fn in_body(body: &Computation) -> Self {
        let instructions: HashMap<Value, &Instruction> =
            body.instructions.iter().map(|one| (one.id, one)).collect();
        let mut uses = HashMap::<Value, usize>::new();
        for &operand in body.instructions.iter().flat_map(|one| &one.operand_ids) {
            *uses.entry(operand).or_default() += 1;
        }
        // The only operand of an instruction with this opcode, which has only one use.
        let through = |value: Value, opcode: &str| {
            let instruction = instructions[&value];
            let &[operand] = &instruction.operand_ids[..] else { return None };
            (instruction.opcode == opcode && uses[&value] == 1).then_some(operand)
        };

        let mut carries = Self::default();
        let root = instructions[&body.root_id];
        if root.opcode != "tuple" {
            return carries;
        }
        for (index, &copy) in root.operand_ids.iter().enumerate() {
            let Some(all_reduce) = through(copy, "copy") else { continue };
            let Some(element) = through(all_reduce, "all-reduce") else { continue };
            let Some(state) = through(element, "get-tuple-element") else { continue };
            let can_read_element = |user: &&Instruction| {
                user.operand_ids.contains(&state)
                    && (user.opcode != "get-tuple-element" || user.tuple_index == index as i64)
            };
            let readers = body.instructions.iter().filter(can_read_element).map(|user| user.id);
            if instructions[&state].opcode == "parameter"
                && readers.eq([element])
                && instructions[&element].shape.widened().is_none()
                && instructions[&copy].shape.is_laid_out_as(&instructions[&element].shape)
            {
                carries.all_reduces.insert(all_reduce);
                carries.copies.insert(copy);
            }
        }
        carries
    }
}
