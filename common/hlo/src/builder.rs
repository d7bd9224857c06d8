//! Writes the instructions of a computation.

use std::collections::HashMap;

use hlolink_contract::DType;
use protobuf::MessageField;

use crate::proto::{Computation, Instruction, Literal, Metadata, Shape, Signature, Slice};

/// An instruction's id has its computation's id above this many bits.
const LOCAL_ID_BITS: u32 = 32;

/// The id of an instruction, which stands for its result.
pub type Value = i64;

/// The computations that are finished, each after those that it calls.
pub struct Output {
    pub computations: Vec<Computation>,
    next_id: i64,
}

pub struct Builder<'a> {
    output: &'a mut Output,
    computation: Computation,
    /// Where each value's instruction is.
    positions: HashMap<Value, usize>,
    next_value: Value,
    /// What new instructions say of their source.
    pub metadata: MessageField<Metadata>,
}

impl Output {
    /// New computations get ids that none of the old ones has.
    pub fn beside(old: &[Computation]) -> Self {
        let last_id = old.iter().map(|computation| computation.id).max().unwrap_or(0);
        Self { computations: Vec::new(), next_id: last_id + 1 }
    }
}

impl<'a> Builder<'a> {
    /// Starts a computation anew, with no instruction. New values get ids that none of its old ones has.
    pub fn replacing(old: &Computation, output: &'a mut Output) -> Self {
        let last_value = old.instructions.iter().map(|instruction| instruction.id).max();
        let computation = Computation {
            name: old.name.clone(),
            id: old.id,
            is_fusion: old.is_fusion,
            special_fields: old.special_fields.clone(),
            ..Computation::default()
        };
        Self {
            output,
            computation,
            positions: HashMap::new(),
            next_value: last_value.map_or(old.id << LOCAL_ID_BITS, |last| last + 1),
            metadata: MessageField::none(),
        }
    }

    /// Hands the computation to the output, and gives its id.
    pub fn finish(mut self, root: Value) -> i64 {
        let instructions = self.computation.instructions.iter();
        let mut parameters = Vec::from_iter(instructions.filter(|one| one.opcode == "parameter"));
        parameters.sort_by_key(|parameter| parameter.parameter_number);
        let signature = Signature {
            parameters: parameters.iter().map(|one| Shape::clone(&one.shape)).collect(),
            parameter_names: parameters.iter().map(|one| one.name.clone()).collect(),
            result: MessageField::some(self.shape(root)),
            ..Signature::default()
        };
        self.computation.signature = MessageField::some(signature);
        self.computation.root_id = root;
        let id = self.computation.id;
        self.output.computations.push(self.computation);
        id
    }

    pub fn shape(&self, value: Value) -> Shape {
        Shape::clone(&self.computation.instructions[self.positions[&value]].shape)
    }

    /// Adds an instruction that has its id and its name.
    pub fn keep(&mut self, instruction: Instruction) -> Value {
        let value = instruction.id;
        self.positions.insert(value, self.computation.instructions.len());
        self.computation.instructions.push(instruction);
        value
    }

    /// Adds an instruction with the other fields of `rest`. Its name is made of that one's, or else its opcode.
    pub fn add_with(
        &mut self,
        opcode: &str,
        shape: Shape,
        operands: &[Value],
        rest: Instruction,
    ) -> Value {
        // XLA's profiler shows the name.
        let label = if rest.name.is_empty() { opcode } else { &rest.name };
        let id = self.next_value;
        self.next_value += 1;
        let local_id = id & ((1 << LOCAL_ID_BITS) - 1);
        self.keep(Instruction {
            id,
            name: format!("hlolink_{label}_{}.{local_id}", self.computation.id),
            opcode: opcode.into(),
            shape: MessageField::some(shape),
            operand_ids: operands.to_vec(),
            metadata: self.metadata.clone(),
            ..rest
        })
    }

    pub fn add(&mut self, opcode: &str, shape: Shape, operands: &[Value]) -> Value {
        self.add_with(opcode, shape, operands, Instruction::default())
    }

    /// Adds an op that has a list of dimensions.
    pub fn add_along(
        &mut self,
        opcode: &str,
        shape: Shape,
        operands: &[Value],
        dimensions: &[i64],
    ) -> Value {
        let rest = Instruction { dimensions: dimensions.to_vec(), ..Instruction::default() };
        self.add_with(opcode, shape, operands, rest)
    }

    /// Has the last instruction take over an old one's id, and with it that one's users.
    pub fn hand_over(&mut self, last: Value, old: &Instruction) {
        let position = self.positions[&last];
        assert_eq!(position + 1, self.computation.instructions.len(), "nothing uses it yet");
        self.computation.instructions[position].id = old.id;
        self.positions.insert(old.id, position);
    }

    pub fn parameter(&mut self, number: usize, shape: Shape) -> Value {
        let rest = Instruction { parameter_number: number as i64, ..Instruction::default() };
        self.add_with("parameter", shape, &[], rest)
    }

    pub fn tuple(&mut self, elements: &[Value]) -> Value {
        let shape = Shape::tuple(elements.iter().map(|&element| self.shape(element)).collect());
        self.add("tuple", shape, elements)
    }

    pub fn element(&mut self, tuple: Value, index: usize, shape: Shape) -> Value {
        let rest = Instruction { tuple_index: index as i64, ..Instruction::default() };
        self.add_with("get-tuple-element", shape, &[tuple], rest)
    }

    /// The same bytes as an array of another shape.
    pub fn view(&mut self, array: Value, shape: Shape) -> Value {
        if self.shape(array).is_laid_out_as(&shape) {
            return array;
        }
        self.add("bitcast", shape, &[array])
    }

    /// The same values as another type of element, in the same layout.
    pub fn convert(&mut self, array: Value, shape: Shape) -> Value {
        self.fusion(&[array], |inner, arrays| inner.add("convert", shape, arrays))
    }

    /// The same elements in another layout.
    pub fn lay_out(&mut self, array: Value, shape: Shape) -> Value {
        if self.shape(array).is_laid_out_as(&shape) {
            return array;
        }
        self.fusion(&[array], |inner, arrays| inner.add("copy", shape, arrays))
    }

    /// A constant array of `i32`.
    pub fn integers(&mut self, dimensions: &[i64], values: &[i64]) -> Value {
        let shape = Shape::array(DType::I32 as i32, dimensions);
        let literal = Literal {
            shape: MessageField::some(shape.clone()),
            s32s: values.iter().map(|&value| value as i32).collect(),
            ..Literal::default()
        };
        let rest = Instruction { literal: MessageField::some(literal), ..Instruction::default() };
        self.add_with("constant", shape, &[], rest)
    }

    /// One of an array's equal blocks along its first axis. This is for use within a fusion.
    pub fn block(&mut self, array: Value, index: i64, count: i64) -> Value {
        let shape = self.shape(array);
        let whole = |&limit: &i64| Slice { limit, stride: 1, ..Slice::default() };
        let mut slices = Vec::from_iter(shape.dimensions.iter().map(whole));
        let rows = shape.dimensions[0] / count;
        slices[0].start = index * rows;
        slices[0].limit = (index + 1) * rows;
        let rest = Instruction { slices, ..Instruction::default() };
        self.add_with("slice", shape.resized(0, rows), &[array], rest)
    }

    /// A loop over the elements of the array that `body` makes of the operands.
    pub fn fusion(
        &mut self,
        operands: &[Value],
        body: impl FnOnce(&mut Builder<'_>, &[Value]) -> Value,
    ) -> Value {
        let shapes = operands.iter().map(|&operand| self.shape(operand)).collect();
        let (callee, shape) = self.computation_of(shapes, true, body);
        let rest = Instruction {
            fusion_kind: "kLoop".into(),
            callee_ids: vec![callee],
            ..Instruction::default()
        };
        self.add_with("fusion", shape, operands, rest)
    }

    /// The id of a new computation that applies a binary op to two scalars.
    pub fn reducer(&mut self, opcode: &str, dtype: DType) -> i64 {
        let scalar = Shape::array(dtype as i32, &[]);
        let parameters = vec![scalar.clone(); 2];
        self.computation_of(parameters, false, |inner, pair| inner.add(opcode, scalar, pair)).0
    }

    /// A new computation's id, and the shape of its result.
    fn computation_of(
        &mut self,
        parameters: Vec<Shape>,
        is_fusion: bool,
        body: impl FnOnce(&mut Builder<'_>, &[Value]) -> Value,
    ) -> (i64, Shape) {
        let id = self.output.next_id;
        self.output.next_id += 1;
        let name = format!("hlolink_computation_{id}");
        let empty = Computation { id, name, is_fusion, ..Computation::default() };
        let mut inner = Builder::replacing(&empty, self.output);
        let numbered = parameters.into_iter().enumerate();
        let parameters = Vec::from_iter(numbered.map(|(number, one)| inner.parameter(number, one)));
        let root = body(&mut inner, &parameters);
        let shape = inner.shape(root);
        (inner.finish(root), shape)
    }
}
