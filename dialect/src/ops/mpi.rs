//! Checks the ops of the `mpi` dialect.

use hlolink_contract::{self as contract, Action, DType, Reduction, TensorType};

use super::{Buffers, text};
use crate::ir::{Error, Op, structure};

/// A valid `mpi` op.
#[derive(Debug)]
pub struct MpiCall<'c> {
    pub action: Action<'static>,
    pub buffers: Buffers<'c>,
}

/// What the MLIR op of this name does, if it is in our `mpi` dialect.
pub fn mpi_op(name: &str) -> Option<contract::Op> {
    name.strip_prefix("mpi.")?.parse().ok().filter(|&op| op != contract::Op::Kernel)
}

impl<'c> MpiCall<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let buffers = Buffers::read(op)?;
        let action = match mpi_op(structure::name(op)) {
            Some(contract::Op::Allreduce) => {
                same_types(op, &buffers)?;
                Action::Allreduce(reduction(op, &buffers)?)
            }
            Some(contract::Op::CommRank) => query(op, &buffers, Action::CommRank)?,
            Some(contract::Op::CommSize) => query(op, &buffers, Action::CommSize)?,
            Some(contract::Op::Kernel) | None => return Err(Error::new(op, "has no lowering")),
        };
        Ok(Self { action, buffers })
    }
}

fn reduction<'c>(op: Op<'c>, buffers: &Buffers<'c>) -> Result<Reduction, Error<'c>> {
    let name = text(op, "reduction")?.unwrap_or_default();
    let reduction: Reduction = name.parse().map_err(|_| {
        let known: Vec<_> = Reduction::ALL.iter().map(Reduction::to_string).collect();
        Error::new(
            op,
            format!("has the unknown reduction '{name}'; expected one of {}", known.join(", ")),
        )
    })?;
    match buffers.operands.iter().find(|tensor| !reduction.applies_to(tensor.r#type.dtype)) {
        Some(tensor) => {
            Err(Error::new(op, format!("cannot reduce {} with '{reduction}'", tensor.r#type.dtype)))
        }
        None => Ok(reduction),
    }
}

fn same_types<'c>(op: Op<'c>, buffers: &Buffers<'c>) -> Result<(), Error<'c>> {
    if buffers.operands.is_empty() {
        return Err(Error::new(op, "expects at least one tensor"));
    }
    let [operands, results] =
        [&buffers.operands, &buffers.results].map(|side| side.iter().map(|t| &t.r#type));
    if !operands.eq(results) {
        return Err(Error::new(op, "expects its results to have its operands' types"));
    }
    Ok(())
}

fn query<'c>(
    op: Op<'c>,
    buffers: &Buffers<'c>,
    action: Action<'static>,
) -> Result<Action<'static>, Error<'c>> {
    let scalar = TensorType { dtype: DType::I32, dims: vec![] };
    match buffers.results.iter().find(|tensor| tensor.r#type != scalar) {
        Some(tensor) => Err(Error::new(op, format!("returns '{scalar}', not '{}'", tensor.r#type))),
        None => Ok(action),
    }
}
