//! A `linalg.generic` of static shape, as loops and a body.

use hlolink_dialect::ir::{Op, affine, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use super::body::{self, Body};
use super::space::{Access, Index, Loop, Offset, Space};
use crate::build;
use crate::kernel::func::memory;
use crate::kernel::func::unit::{Unit, parameters};

#[derive(Clone)]
pub struct Nest<'c> {
    pub space: Space<'c>,
    pub body: Body<'c>,
}

impl<'c> Nest<'c> {
    /// The op must stay until the last copy of its body is made. The error says why it is no nest.
    pub fn read(op: Op<'c>) -> Result<Self, &'static str> {
        let list =
            |name| attributes::get(op, name).and_then(attributes::as_list).unwrap_or_default();
        let is_reduction =
            |kind: &melior::ir::Attribute<'_>| kind.to_string().contains("reduction");
        let mut loops: Vec<_> = list("iterator_types")
            .iter()
            .map(|kind| Loop {
                size: -1,
                is_reduction: is_reduction(kind),
                first: Offset::default(),
            })
            .collect();
        let mut body = read_body(op)?;
        let input_count = op.operand_count() - body.results.len();
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        let operands =
            structure::operands(op).into_iter().zip(parameters(op)).zip(list("indexing_maps"));
        for (at, ((operand, argument), map)) in operands.enumerate() {
            if !memory::is_memref(operand) {
                structure::replace_uses(argument, operand);
                body.results
                    .iter_mut()
                    .filter(|result| **result == argument)
                    .for_each(|result| *result = operand);
                continue;
            }
            let map = affine::as_linear_map(map).ok_or("an index is not linear")?;
            let (dims, _) = types::memref_shape(operand.r#type()).ok_or("a memref has no rank")?;
            for (index, &size) in map.iter().zip(&dims).filter(|&(_, &size)| size >= 0) {
                if let Some(dim) = plain_dim(index) {
                    loops[dim].size = size;
                }
            }
            let index = |index: affine::Linear| Index {
                start: Offset::fixed(index.constant),
                factors: index.factors,
            };
            let indices: Vec<_> = map.into_iter().map(index).collect();
            let access = Access::of(op, operand, &indices, loops.len())
                .ok_or("its strides are not static")?;
            if at < input_count {
                inputs.push(access);
                body.inputs.push(argument);
            } else {
                body.olds.push((argument, outputs.len()));
                outputs.push(access);
            }
        }
        if loops.iter().any(|one| one.size < 0) {
            return Err("its shape is not static");
        }
        if loops.iter().any(|one| one.size == 0) {
            return Err("it is empty");
        }
        let space = Space { loops, inputs, outputs, location: op.location() };
        match space.is_regular() {
            true => Ok(Self { space, body }),
            false => Err("an output may overlap another operand, or itself"),
        }
    }

    /// All its work, in simple operations.
    pub fn cost(&self) -> i64 {
        self.space.trips(&self.space.real_loops()).saturating_mul(self.body.cost())
    }

    pub fn slice(&self, dim: usize, first: &Offset<'c>, size: i64) -> Self {
        Self { space: self.space.slice(dim, first, size), body: self.body.clone() }
    }

    pub fn emit(&self, unit: &Unit<'c>, anchor: Op<'c>) -> Op<'c> {
        self.emit_in_order(unit, anchor, &self.space.real_loops())
    }

    /// `order` lists the real loops.
    pub fn emit_in_order(&self, unit: &Unit<'c>, anchor: Op<'c>, order: &[usize]) -> Op<'c> {
        self.space.emit(unit, anchor, order, |end, arguments| {
            self.body.copy(end, arguments, |dim| {
                let first = self.space.loops[dim].first.value(unit, end);
                let Some(place) = order.iter().position(|&real| real == dim) else { return first };
                let named = [("dim", attributes::int(end.context(), 64, place as i64))];
                let trip = build::value(end, "linalg.index", &[], first.r#type(), &named);
                unit.apply(end, "arith.addi", &[first, trip])
            })
        })
    }
}

/// All of the body but what the operands give it.
fn read_body(op: Op<'_>) -> Result<Body<'_>, &'static str> {
    let mut body = Body::default();
    for inner in structure::blocks(op).flat_map(structure::ops) {
        match structure::name(inner) {
            "linalg.yield" => body.results = structure::operands(inner),
            "linalg.index" => {
                let dim =
                    attributes::get(inner, "dim").and_then(attributes::as_number).unwrap_or(0);
                body.indices.push((structure::results(inner)[0], dim as usize));
            }
            _ if body::is_pure(inner) => body.ops.push(inner),
            _ => return Err("its body reaches memory, or branches"),
        }
    }
    Ok(body)
}

/// The loop whose index this is, with nothing added.
fn plain_dim(index: &affine::Linear) -> Option<usize> {
    let dim = index.factors.iter().position(|&factor| factor == 1)?;
    let is_alone = index.factors.iter().filter(|&&factor| factor != 0).count() == 1;
    (is_alone && index.constant == 0).then_some(dim)
}
