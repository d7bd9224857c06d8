//! The loops of a nest, and the place in memory that each operand has on each trip.

use hlolink_dialect::ir::{Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Location, Type, TypeLike, ValueLike};

use crate::build;
use crate::kernel::func::memory;
use crate::kernel::func::unit::Unit;

#[derive(Clone)]
pub struct Space<'c> {
    /// From the outside in.
    pub loops: Vec<Loop<'c>>,
    pub inputs: Vec<Access<'c>>,
    pub outputs: Vec<Access<'c>>,
    pub location: Location<'c>,
}

#[derive(Clone)]
pub struct Loop<'c> {
    pub size: i64,
    pub is_reduction: bool,
    /// The index that the body sees on the first trip.
    pub first: Offset<'c>,
}

#[derive(Clone, PartialEq)]
pub struct Access<'c> {
    /// Only its memory and its element type count.
    pub view: Val<'c>,
    /// From the start of that memory, in elements.
    pub offset: Offset<'c>,
    /// How far a trip of each loop moves it.
    pub strides: Vec<i64>,
}

/// A constant, plus multiples of indices that are known only when the kernel runs.
#[derive(Clone, Default, PartialEq)]
pub struct Offset<'c> {
    pub fixed: i64,
    pub terms: Vec<(Val<'c>, i64)>,
}

/// An index into one dimension of a memref: where it starts, and how far each loop moves it.
#[derive(Clone)]
pub struct Index<'c> {
    pub start: Offset<'c>,
    pub factors: Vec<i64>,
}

impl<'c> Space<'c> {
    pub fn accesses(&self) -> impl Iterator<Item = &Access<'c>> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access<'c>> {
        self.inputs.iter_mut().chain(&mut self.outputs)
    }

    /// The loops that have more than one trip.
    pub fn real_loops(&self) -> Vec<usize> {
        (0..self.loops.len()).filter(|&dim| self.loops[dim].size > 1).collect()
    }

    pub fn parallel_loops(&self) -> Vec<usize> {
        self.real_loops().into_iter().filter(|&dim| !self.loops[dim].is_reduction).collect()
    }

    pub fn reductions(&self) -> Vec<usize> {
        self.real_loops().into_iter().filter(|&dim| self.loops[dim].is_reduction).collect()
    }

    pub fn trips(&self, dims: &[usize]) -> i64 {
        dims.iter().fold(1, |trips, &dim| self.loops[dim].size.saturating_mul(trips))
    }

    /// The loops that move an access, the one with the longest stride first.
    pub fn loops_of(&self, access: &Access<'c>) -> Vec<usize> {
        let mut dims = self.real_loops();
        dims.retain(|&dim| access.strides[dim] != 0);
        dims.sort_by_key(|&dim| -access.strides[dim]);
        dims
    }

    /// The distance from an access's first element to just past its last, along these loops.
    pub fn span(&self, access: &Access<'c>, dims: &[usize]) -> i64 {
        let reach = |&dim: &usize| access.strides[dim].saturating_mul(self.loops[dim].size - 1);
        dims.iter().map(reach).fold(1, i64::saturating_add)
    }

    /// Whether its parallel loops may run in any order, and a `linalg` op can say what it does.
    pub fn is_regular(&self) -> bool {
        let is_written_once = |output: &Access<'c>| {
            let dims = self.loops_of(output);
            dims.len() == self.parallel_loops().len()
                && dims.iter().enumerate().all(|(at, &dim)| {
                    !self.loops[dim].is_reduction
                        && output.strides[dim] >= self.span(output, &dims[at + 1..])
                })
        };
        let is_apart = |(at, output): (usize, &Access<'c>)| {
            let is_in_place = |input: &Access<'c>| input == output && self.reductions().is_empty();
            self.outputs[..at].iter().all(|other| other.root() != output.root())
                && self
                    .inputs
                    .iter()
                    .all(|input| input.root() != output.root() || is_in_place(input))
        };
        let is_moved = |&dim: &usize| self.accesses().any(|access| access.strides[dim] != 0);
        !self.outputs.is_empty()
            && self.loops.iter().all(|one| one.size > 0)
            && self.accesses().all(|access| access.strides.iter().all(|&stride| stride >= 0))
            && self.real_loops().iter().all(is_moved)
            && self.outputs.iter().all(is_written_once)
            && self.outputs.iter().enumerate().all(is_apart)
    }

    /// Keeps only `size` trips of one loop.
    pub fn slice(&self, dim: usize, first: &Offset<'c>, size: i64) -> Self {
        let mut slice = self.clone();
        slice.loops[dim].size = size;
        slice.loops[dim].first.add(first, 1);
        slice.accesses_mut().for_each(|access| access.offset.add(first, access.strides[dim]));
        slice
    }

    /// Makes a `linalg.generic` whose loops are the real ones, in this order. `body` gets its terminator and
    /// an argument for each access, and gives the results.
    pub fn emit(
        &self,
        unit: &Unit<'c>,
        anchor: Op<'c>,
        order: &[usize],
        body: impl FnOnce(Op<'c>, &[Val<'c>]) -> Vec<Val<'c>>,
    ) -> Op<'c> {
        let names = |dims: &[usize]| {
            dims.iter().map(|dim| format!("d{dim}")).collect::<Vec<_>>().join(", ")
        };
        let (mut operands, mut maps) = (Vec::new(), Vec::new());
        for access in self.accesses() {
            let dims: Vec<_> =
                order.iter().copied().filter(|&dim| access.strides[dim] != 0).collect();
            let shape: Vec<_> =
                dims.iter().map(|&dim| (self.loops[dim].size, access.strides[dim])).collect();
            operands.push(access.window(unit, anchor, &shape));
            maps.push(format!("affine_map<({}) -> ({})>", names(order), names(&dims)));
        }
        let kind = |&dim: &usize| match self.loops[dim].is_reduction {
            true => "#linalg.iterator_type<reduction>",
            false => "#linalg.iterator_type<parallel>",
        };
        let kinds: Vec<_> = order.iter().map(kind).collect();
        let counts = [self.inputs.len() as i32, self.outputs.len() as i32];
        let named = [
            ("indexing_maps", unit.attribute(&format!("[{}]", maps.join(", ")))),
            ("iterator_types", unit.attribute(&format!("[{}]", kinds.join(", ")))),
            ("operandSegmentSizes", attributes::i32_array(anchor.context(), &counts)),
        ];
        let (op, end) =
            build::with_body(anchor, "linalg.generic", &operands, &[], &named, "linalg.yield");
        [op, end].into_iter().for_each(|made| structure::set_location(made, self.location));
        let block = end.block().expect("it was made in a block");
        let arguments: Vec<_> = self
            .accesses()
            .map(|access| block.add_argument(access.element(), self.location))
            .collect();
        structure::set_operands(end, &body(end, &arguments));
        op
    }
}

impl<'c> Access<'c> {
    /// Gives `None` unless the memref holds plain numbers, at static strides. It may add an op before `anchor`.
    pub fn of(anchor: Op<'c>, view: Val<'c>, indices: &[Index<'c>], loops: usize) -> Option<Self> {
        let (strides, fixed) = types::strides(view.r#type())?;
        let element = types::element(view.r#type());
        if types::dtype(element).is_none() && !element.is_index()
            || types::has_memory_space(view.r#type())
        {
            return None;
        }
        let offset = match fixed {
            Some(fixed) => Offset::fixed(fixed),
            None => Offset::of(offset_at_run_time(anchor, view, strides.len())?),
        };
        let mut access = Self { view, offset, strides: vec![0; loops] };
        for (index, stride) in indices.iter().zip(strides) {
            access.offset.add(&index.start, stride);
            for (sum, factor) in access.strides.iter_mut().zip(&index.factors) {
                *sum = sum.checked_add(factor.checked_mul(stride)?)?;
            }
        }
        Some(access)
    }

    pub fn root(&self) -> Val<'c> {
        memory::root(self.view)
    }

    pub fn element(&self) -> Type<'c> {
        types::element(self.view.r#type())
    }

    pub fn element_bytes(&self) -> i64 {
        types::dtype(self.element()).map_or(8, |dtype| dtype.size() as i64)
    }

    /// A memref that starts at its offset, and has these sizes and strides.
    pub fn window(&self, unit: &Unit<'c>, anchor: Op<'c>, shape: &[(i64, i64)]) -> Val<'c> {
        let (sizes, strides): (Vec<_>, Vec<_>) = shape.iter().copied().unzip();
        let (mut operands, mut offset) = (vec![self.view], self.offset.fixed);
        let mut offset_text = offset.to_string();
        if !self.offset.terms.is_empty() {
            operands.push(self.offset.value(unit, anchor));
            (offset, offset_text) = (types::DYNAMIC, "?".into());
        }
        let dims: String = sizes.iter().map(|size| format!("{size}x")).collect();
        let text = format!(
            "memref<{dims}{}, strided<{strides:?}, offset: {offset_text}>>",
            self.element()
        );
        let context = anchor.context();
        let named = [
            ("static_offsets", attributes::i64_array(context, &[offset])),
            ("static_sizes", attributes::i64_array(context, &sizes)),
            ("static_strides", attributes::i64_array(context, &strides)),
            (
                "operandSegmentSizes",
                attributes::i32_array(context, &[1, operands.len() as i32 - 1, 0, 0]),
            ),
        ];
        build::value(anchor, "memref.reinterpret_cast", &operands, unit.r#type(&text), &named)
    }
}

impl<'c> Offset<'c> {
    pub fn fixed(fixed: i64) -> Self {
        Self { fixed, terms: Vec::new() }
    }

    pub fn of(index: Val<'c>) -> Self {
        Self { fixed: 0, terms: vec![(index, 1)] }
    }

    /// It wraps, as the kernel's own arithmetic does.
    pub fn add(&mut self, other: &Self, factor: i64) {
        self.fixed = self.fixed.wrapping_add(other.fixed.wrapping_mul(factor));
        for &(index, own) in other.terms.iter().filter(|_| factor != 0) {
            match self.terms.iter_mut().find(|term| term.0 == index) {
                Some(term) => term.1 = term.1.wrapping_add(own.wrapping_mul(factor)),
                None => self.terms.push((index, own.wrapping_mul(factor))),
            }
        }
    }

    pub fn value(&self, unit: &Unit<'c>, anchor: Op<'c>) -> Val<'c> {
        self.terms.iter().fold(unit.index(anchor, self.fixed), |sum, &(index, factor)| {
            let term = unit.apply(anchor, "arith.muli", &[index, unit.index(anchor, factor)]);
            unit.apply(anchor, "arith.addi", &[sum, term])
        })
    }
}

fn offset_at_run_time<'c>(anchor: Op<'c>, view: Val<'c>, rank: usize) -> Option<Val<'c>> {
    let mut results = vec![types::index(anchor.context()); 2 + 2 * rank];
    results[0] = types::scalar_memref(types::element(view.r#type()));
    let parts = build::insert(anchor, "memref.extract_strided_metadata", &[view], &results, &[]);
    structure::results(parts).get(1).copied()
}
