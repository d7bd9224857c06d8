//! The calls that each of HLO's collectives becomes.

use hlolink_contract::{DType, Reduction, limits};
use memchr::memmem;

use crate::builder::{Builder, Value};
use crate::calls::Calls;
use crate::groups::{Partition, Placement};
use crate::proto::{Computation, Instruction, Shape};
use crate::{Fault, ragged};

/// One collective of the old module, and what is known around it.
pub struct Collective<'a> {
    pub instruction: &'a Instruction,
    pub reducer: Option<&'a Computation>,
    pub placement: &'a Placement,
    /// Whether it may overwrite its operand.
    pub in_place: bool,
}

/// How the opcodes of collectives begin, and the opcodes of messages.
const PREFIXES: [&str; 4] = ["all-", "collective-", "ragged-all-", "reduce-scatter"];
const MESSAGES: [&str; 2] = ["send", "recv"];

/// Whether an instruction talks to other devices. Each such is replaced or refused, since XLA has no
/// collectives of its own to run it with.
pub fn is_collective(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode.as_str();
    PREFIXES.iter().any(|prefix| opcode.starts_with(prefix))
        || (MESSAGES.contains(&opcode) && !instruction.is_host_transfer)
}

/// A quick look at a serialized module, which spares most of those with no collective their parsing.
pub fn may_be_in(module: &[u8]) -> bool {
    PREFIXES.iter().chain(&MESSAGES).any(|text| memmem::find(module, text.as_bytes()).is_some())
}

impl Collective<'_> {
    /// Writes the calls, and gives the last instruction, whose value is the collective's.
    pub fn replace(&self, calls: &mut Calls<'_, '_>) -> Result<Value, Fault> {
        // XLA has widened most elements that are shorter than a byte, but not all.
        let mut widened = self.instruction.clone();
        for operand in &mut widened.operand_ids {
            if let Some(wide) = calls.builder.shape(*operand).widened() {
                *operand = calls.builder.convert(*operand, wide);
            }
        }
        let arrays = Collective { instruction: &widened, ..*self }.arrays(calls)?;

        let shape: &Shape = &self.instruction.shape;
        if !shape.is_tuple() {
            return Ok(conform(calls.builder, arrays[0], shape));
        }
        let pairs = arrays.into_iter().zip(&shape.elements);
        let arrays =
            Vec::from_iter(pairs.map(|(array, shape)| conform(calls.builder, array, shape)));
        Ok(calls.builder.tuple(&arrays))
    }

    /// Its results, in any layout.
    fn arrays(&self, calls: &mut Calls<'_, '_>) -> Result<Vec<Value>, Fault> {
        let Instruction { opcode, operand_ids: operands, dimensions, .. } = self.instruction;
        let axis = dimensions.first().map(|&axis| axis as usize);
        Ok(match (&**opcode, axis) {
            ("all-reduce", _) => self.all_reduce(calls)?,
            ("reduce-scatter", Some(axis)) => self.reduce_scatter(calls, axis)?,
            ("all-gather", Some(axis)) => {
                let groups = self.even_groups(calls)?;
                operands.iter().map(|&array| calls.allgather(array, axis, &groups)).collect()
            }
            ("all-to-all", Some(axis)) => {
                let groups = self.even_groups(calls)?;
                operands.iter().map(|&array| calls.alltoall(array, axis, &groups)).collect()
            }
            ("all-to-all", None) => {
                let groups = self.even_groups(calls)?;
                exchange_blocks(calls, operands, &groups)
            }
            ("ragged-all-to-all", _) => {
                let groups = self.even_groups(calls)?;
                vec![ragged::all_to_all(calls, operands, &groups)?]
            }
            ("collective-permute", _) => {
                self.dtypes(calls)?;
                let peers = self.placement.peers(self.instruction)?;
                operands.iter().map(|&array| calls.permute(array, &peers)).collect()
            }
            ("collective-broadcast", _) => self.broadcast(calls)?,
            _ => return Err("is no collective that hlolink knows".into()),
        })
    }

    fn all_reduce(&self, calls: &mut Calls<'_, '_>) -> Result<Vec<Value>, Fault> {
        let operands = &self.instruction.operand_ids;
        if let Some(reduction) = self.reduction(calls)? {
            let groups = self.groups()?;
            let batches = operands.chunks(limits::MOST_TENSORS);
            let reduce = |arrays| calls.allreduce(arrays, reduction, &groups, self.in_place);
            return Ok(batches.flat_map(reduce).collect());
        }
        let groups = self.even_groups(calls)?;
        let mut results = Vec::new();
        for &array in operands {
            let shape = calls.builder.shape(array);
            let list = calls.builder.view(array, as_list(&shape));
            let all = calls.allgather(list, 0, &groups);
            let folded = self.fold(calls.builder, all, groups.size());
            results.push(calls.builder.view(folded, shape));
        }
        Ok(results)
    }

    fn reduce_scatter(&self, calls: &mut Calls<'_, '_>, axis: usize) -> Result<Vec<Value>, Fault> {
        let groups = self.even_groups(calls)?;
        let reduction = self.reduction(calls)?;
        let mut results = Vec::new();
        for &array in &self.instruction.operand_ids {
            if let Some(reduction) = reduction {
                results.push(calls.reduce_scatter(array, axis, reduction, &groups));
                continue;
            }
            // With the split axis the most major, each rank's block lies in one piece.
            let mut shape = calls.builder.shape(array);
            let order = &mut shape.layout.mut_or_insert_default().minor_to_major;
            order.sort_by_key(|&other| other == axis as i64);
            let array = calls.builder.lay_out(array, shape.clone());
            let list = calls.builder.view(array, as_list(&shape));
            let all = calls.alltoall(list, 0, &groups);
            let folded = self.fold(calls.builder, all, groups.size());
            let block = shape.resized(axis, shape.dimensions[axis] / groups.size());
            results.push(calls.builder.view(folded, block));
        }
        Ok(results)
    }

    /// A device in none of its groups gets zeros.
    fn broadcast(&self, calls: &mut Calls<'_, '_>) -> Result<Vec<Value>, Fault> {
        let Instruction { operand_ids: operands, shape, .. } = self.instruction;
        if operands.len() > shape.elements.len().max(1) {
            return Err("has a root that is chosen at run time".into());
        }
        self.dtypes(calls)?;
        let groups = self.placement.groups(self.instruction)?;
        let mut results = Vec::from_iter(operands.iter().map(|&array| calls.bcast(array, &groups)));
        if groups.leaves_out_a_device() {
            let peers = groups.members_to_themselves();
            results = results.iter().map(|&array| calls.permute(array, &peers)).collect();
        }
        Ok(results)
    }

    /// Applies the reducer to so many equal blocks of a list, in rank order.
    fn fold(&self, builder: &mut Builder<'_>, list: Value, blocks: i64) -> Value {
        builder.fusion(&[list], |inner, lists| {
            let mut folded = inner.block(lists[0], 0, blocks);
            for index in 1..blocks {
                let next = inner.block(lists[0], index, blocks);
                let rest = Instruction {
                    callee_ids: self.instruction.callee_ids.clone(),
                    dimensions: vec![0],
                    ..Instruction::default()
                };
                folded = inner.add_with("map", inner.shape(next), &[folded, next], rest);
            }
            folded
        })
    }

    /// The runtime's reduction that does what the reducer does, if there is one.
    fn reduction(&self, calls: &Calls<'_, '_>) -> Result<Option<Reduction>, Fault> {
        let reducer = self.reducer.ok_or("has no reducer")?;
        let dtypes = self.dtypes(calls)?;
        let applies = |one: &Reduction| dtypes.iter().all(|&dtype| one.applies_to(dtype));
        Ok(plain_reduction(reducer).filter(applies))
    }

    fn dtypes(&self, calls: &Calls<'_, '_>) -> Result<Vec<DType>, Fault> {
        let operands = self.instruction.operand_ids.iter();
        operands.map(|&array| calls.builder.shape(array).dtype()).collect()
    }

    fn groups(&self) -> Result<Partition, Fault> {
        let groups = self.placement.groups(self.instruction)?;
        if groups.leaves_out_a_device() {
            return Err("has a device in none of its groups".into());
        }
        Ok(groups)
    }

    /// The groups of a collective whose shapes depend on their size. It checks the operands too.
    fn even_groups(&self, calls: &Calls<'_, '_>) -> Result<Partition, Fault> {
        self.dtypes(calls)?;
        let groups = self.groups()?;
        if !groups.is_even() {
            return Err("has groups of different sizes".into());
        }
        Ok(groups)
    }
}

/// Gives a result the layout and the element type that XLA expects of it.
fn conform(builder: &mut Builder<'_>, array: Value, shape: &Shape) -> Value {
    let Some(wide) = shape.widened() else { return builder.lay_out(array, shape.clone()) };
    let array = builder.lay_out(array, wide);
    builder.convert(array, shape.clone())
}

/// The form of all-to-all with an operand and a result for each rank of a group.
fn exchange_blocks(calls: &mut Calls<'_, '_>, blocks: &[Value], groups: &Partition) -> Vec<Value> {
    let shape = calls.builder.shape(blocks[0]);
    let list = as_list(&shape);
    let mut lists = Vec::new();
    for &block in blocks {
        let block = calls.builder.lay_out(block, shape.clone());
        lists.push(calls.builder.view(block, list.clone()));
    }
    let count = groups.size();
    let joined = list.resized(0, list.dimensions[0] * count);
    let sent = calls
        .builder
        .fusion(&lists, |inner, lists| inner.add_along("concatenate", joined, lists, &[0]));
    let received = calls.alltoall(sent, 0, groups);
    let block = |index| {
        let list =
            calls.builder.fusion(&[received], |inner, all| inner.block(all[0], index, count));
        calls.builder.view(list, shape.clone())
    };
    (0..count).map(block).collect()
}

/// Recognises a reducer that is one op on its two parameters.
fn plain_reduction(reducer: &Computation) -> Option<Reduction> {
    let [first, second, op] = &reducer.instructions[..] else { return None };
    let are_parameters = first.opcode == "parameter" && second.opcode == "parameter";
    let takes_both = op.operand_ids.contains(&first.id) && op.operand_ids.contains(&second.id);
    if are_parameters && takes_both && op.id == reducer.root_id {
        hlolink_grid::reduction_of(&op.opcode)
    } else {
        None
    }
}

/// An array's elements in one dimension, in the order in which they are stored.
fn as_list(shape: &Shape) -> Shape {
    Shape::array(shape.element_type, &[shape.dimensions.iter().product()])
}
