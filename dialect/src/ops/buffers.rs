//! An op's tensors and its token.

#![forbid(unsafe_code)]

use hlolink_contract::{TensorType, limits};
use melior::ir::ValueLike;

use crate::ir::{Error, Op, Val, structure, types};

/// A value of a type that the runtime can take.
#[derive(Clone, Debug)]
pub struct Tensor<'c> {
    pub value: Val<'c>,
    pub r#type: TensorType,
}

/// The operands and results of a call.
#[derive(Debug)]
pub struct Buffers<'c> {
    pub operands: Vec<Tensor<'c>>,
    pub results: Vec<Tensor<'c>>,
    /// The token operand, once tokens are threaded. The op's last result is then a token too.
    pub token: Option<Val<'c>>,
}

impl<'c> Buffers<'c> {
    pub(super) fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let (mut operands, mut results) = (structure::operands(op), structure::results(op));
        let is_token = |value: &mut Val<'c>| types::is_token(value.r#type());
        let token = operands.pop_if(is_token);
        // C4
        if token.is_some() != results.pop_if(is_token).is_some() {
            return Err(Error::new(op, "must both take and return a token, or do neither"));
        }
        if token.is_some() && !super::is_ordered(op) {
            return Err(Error::new(op, "is pure, so it takes no token"));
        }
        // C1, C2
        let tensors = |values: Vec<Val<'c>>, role: &str| {
            let tensor =
                |(index, value): (usize, Val<'c>)| match types::static_tensor(value.r#type()) {
                    Ok(r#type) => Ok(Tensor { value, r#type }),
                    Err(fault) => Err(Error::new(op, format!("{role} {index} {fault}"))),
                };
            values.into_iter().enumerate().map(tensor).collect::<Result<Vec<_>, _>>()
        };
        let (operands, results) = (tensors(operands, "operand")?, tensors(results, "result")?);
        let buffers = Self { operands, results, token };
        buffers.check_limits(op).map(|()| buffers)
    }

    /// Checks C3.
    pub fn check_limits(&self, op: Op<'c>) -> Result<(), Error<'c>> {
        let rank = |tensor: &Tensor<'c>| tensor.r#type.dims.len();
        limits::check_tensors(self.operands.iter().map(rank), self.results.iter().map(rank))
            .map_err(|fault| Error::new(op, fault.to_string()))
    }
}
