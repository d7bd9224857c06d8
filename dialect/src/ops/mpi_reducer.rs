//! Checks the region that an `mpi` op has in place of a named reduction.

#![forbid(unsafe_code)]

use melior::ir::operation::OperationLike;
use melior::ir::{Type, ValueLike};

use super::Tensor;
use crate::ir::{Block, Error, Op, attributes, structure, types};

/// A block that takes the lower ranks' values and then the higher ranks', and returns their combination.
#[derive(Clone, Copy, Debug)]
pub struct Reducer<'c> {
    pub block: Block<'c>,
    /// Whether it takes one element of each tensor, and not the tensors themselves.
    pub is_elementwise: bool,
}

impl<'c> Reducer<'c> {
    /// The reducer of a collective that reduces these tensors, if it has one.
    pub(super) fn read(op: Op<'c>, tensors: &[Tensor<'c>]) -> Result<Option<Self>, Error<'c>> {
        // C42
        let has = |name| attributes::get(op, name).is_some();
        let fault = match op.region_count() {
            0 if has("reduction") => return Ok(None),
            0 => "requires attribute 'reduction', or a reducer",
            1 if has("reduction") => "can have a 'reduction' or a reducer, but not both",
            1 if has("plan") => "can have a 'plan' or a reducer, but not both",
            1 => return Self::check(op, tensors).map(Some).map_err(|fault| Error::new(op, fault)),
            _ => "can have only one reducer",
        };
        Err(Error::new(op, fault))
    }

    /// Checks C43.
    fn check(op: Op<'c>, tensors: &[Tensor<'c>]) -> Result<Self, String> {
        let block = op.regions().next().and_then(structure::only_block);
        let end = block.and_then(|block| structure::ops(block).last());
        let end = end.filter(|&end| structure::name(end) == "stablehlo.return");
        let (Some(block), Some(end)) = (block, end) else {
            return Err(
                "expects its reducer to be one block that ends in 'stablehlo.return'".into()
            );
        };

        let whole: Vec<_> = tensors.iter().map(|tensor| tensor.value.r#type()).collect();
        let elements = whole.iter().filter_map(|&tensor| types::shape(tensor));
        let scalars: Vec<_> = elements.map(|(_, element)| types::tensor(&[], element)).collect();
        let taken = structure::types(&structure::arguments(block));
        let is_elementwise = taken != whole.repeat(2);
        if is_elementwise && taken != scalars.repeat(2) {
            let (scalars, whole) = (list(&scalars.repeat(2)), list(&whole.repeat(2)));
            let taken = list(&taken);
            return Err(format!("expects its reducer to take {scalars} or {whole}, got {taken}"));
        }
        let (expected, returned) =
            (&taken[..tensors.len()], structure::types(&structure::operands(end)));
        if returned != expected {
            let (expected, returned) = (list(expected), list(&returned));
            return Err(format!("expects its reducer to return {expected}, got {returned}"));
        }
        if is_elementwise && tensors.iter().any(|one| one.r#type.dims != tensors[0].r#type.dims) {
            let whole = list(&whole);
            return Err(format!(
                "expects tensors of one shape for a reducer of scalars, got {whole}"
            ));
        }
        Ok(Self { block, is_elementwise })
    }
}

fn list(types: &[Type<'_>]) -> String {
    let names: Vec<_> = types.iter().map(Type::to_string).collect();
    format!("({})", names.join(", "))
}
