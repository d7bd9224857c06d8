//! Writes the few StableHLO ops from which the passes compose others.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::{Op, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, Block, BlockLike, RegionLike, Type, ValueLike};

use crate::build;

/// Inserts ops in front of this one, at its source position.
#[derive(Clone, Copy)]
pub struct Before<'c>(pub Op<'c>);

impl<'c> Before<'c> {
    /// A tensor type of `i32`.
    pub fn integers(self, dims: &[i64]) -> Type<'c> {
        types::tensor(dims, types::integer(self.0.context(), 32))
    }

    /// A tensor of `i32` whose elements are all `number`.
    pub fn filled(self, dims: &[i64], number: i64) -> Val<'c> {
        self.constant(dims, &number.to_string())
    }

    /// A one-dimensional tensor of `i32`.
    pub fn list(self, numbers: &[i64]) -> Val<'c> {
        self.constant(&[numbers.len() as i64], &format!("{numbers:?}"))
    }

    /// An op such as `add`, whose result has its operands' type.
    pub fn binary(self, name: &str, left: Val<'c>, right: Val<'c>) -> Val<'c> {
        self.value(name, &[left, right], left.r#type(), &[])
    }

    /// `direction` is `LT`, `EQ` or the like.
    pub fn compare(self, direction: &str, left: Val<'c>, right: Val<'c>) -> Val<'c> {
        let direction = self.attribute(&format!("#stablehlo<comparison_direction {direction}>"));
        let result = types::tensor(&dims_of(left), types::integer(self.0.context(), 1));
        self.value("compare", &[left, right], result, &[("comparison_direction", direction)])
    }

    pub fn select(self, condition: Val<'c>, if_true: Val<'c>, if_false: Val<'c>) -> Val<'c> {
        self.value("select", &[condition, if_true, if_false], if_true.r#type(), &[])
    }

    /// Repeats a tensor until it has these dimensions, among which its own are at `axes`.
    pub fn broadcast(self, value: Val<'c>, dims: &[i64], axes: &[i64]) -> Val<'c> {
        let axes = [("broadcast_dimensions", attributes::i64_array(self.0.context(), axes))];
        self.value("broadcast_in_dim", &[value], reshaped(value, dims), &axes)
    }

    pub fn reshape(self, value: Val<'c>, dims: &[i64]) -> Val<'c> {
        self.value("reshape", &[value], reshaped(value, dims), &[])
    }

    /// One entry of a one-dimensional tensor, as a scalar.
    pub fn entry(self, list: Val<'c>, index: Val<'c>) -> Val<'c> {
        let sizes = [("slice_sizes", attributes::i64_array(self.0.context(), &[1]))];
        let entry = self.value("dynamic_slice", &[list, index], reshaped(list, &[1]), &sizes);
        self.reshape(entry, &[])
    }

    pub fn convert(self, value: Val<'c>, r#type: Type<'c>) -> Val<'c> {
        if value.r#type() == r#type { value } else { self.value("convert", &[value], r#type, &[]) }
    }

    /// Any op with one result. Its name lacks the dialect's.
    pub fn value(
        self,
        name: &str,
        operands: &[Val<'c>],
        result: Type<'c>,
        named: &[(&str, Attribute<'c>)],
    ) -> Val<'c> {
        build::value(self.0, &format!("stablehlo.{name}"), operands, result, named)
    }

    /// An op of any dialect whose regions are empty, until [`fill_region`] fills them.
    pub fn with_regions(
        self,
        name: &str,
        operands: &[Val<'c>],
        results: &[Type<'c>],
        named: &[(&str, Attribute<'c>)],
        regions: usize,
    ) -> Op<'c> {
        let named = build::identify(self.0, named);
        let op = build::make(self.0, name, operands, results, &named, regions);
        structure::insert_before(self.0, op)
    }

    pub fn attribute(self, text: &str) -> Attribute<'c> {
        attributes::parse(self.0.context(), text).expect("hlolink wrote the attribute")
    }

    fn constant(self, dims: &[i64], elements: &str) -> Val<'c> {
        let dims: Vec<_> = dims.iter().map(|&dim| dim.max(0)).collect();
        let text = format!("dense<{elements}> : {}", self.integers(&dims));
        build::constant(self.0, self.attribute(&text))
    }
}

/// Gives an empty region a block. `write` gets the block's arguments, and gives what it returns.
pub fn fill_region<'c>(
    op: Op<'c>,
    region: usize,
    arguments: &[Type<'c>],
    write: impl FnOnce(Before<'c>, &[Val<'c>]) -> Vec<Val<'c>>,
) {
    let region = op.region(region).expect("the op was made with this region");
    let block = region.append_block(Block::new(&[]));
    let arguments: Vec<_> =
        arguments.iter().map(|&r#type| block.add_argument(r#type, op.location())).collect();
    let end = block.append_operation(build::make(op, "stablehlo.return", &[], &[], &[], 0));
    structure::set_operands(end, &write(Before(end), &arguments));
}

/// A ranked tensor's dimensions. Any other value has none.
pub fn dims_of(value: Val<'_>) -> Vec<i64> {
    types::shape(value.r#type()).map(|(dims, _)| dims).unwrap_or_default()
}

/// The type of a tensor with this one's elements and other dimensions.
pub fn reshaped<'c>(tensor: Val<'c>, dims: &[i64]) -> Type<'c> {
    let (_, element) = types::shape(tensor.r#type()).expect("the caller has checked the tensor");
    types::tensor(dims, element)
}
