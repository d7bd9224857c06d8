//! The `min` and `max` of floats. NCCL's own may drop a NaN, so it gets integers that have the floats' order.

#![forbid(unsafe_code)]

use hlolink_contract::{Collective, DType, Kind, Reduction};

use super::tensor::Tensor;
use crate::device::{Pair, Stream, room};
use crate::error::Result;

/// The integers that stand in for this type, if any must.
pub fn key_type(collective: Collective, dtype: DType) -> Option<DType> {
    let is_extreme = matches!(collective.reduction(), Some(Reduction::Min | Reduction::Max));
    if !is_extreme || dtype.kind() != Kind::Float {
        return None;
    }
    Some(if dtype == DType::F64 { DType::I64 } else { DType::I32 })
}

/// Has `reduce` work on keys in place of the tensors that need them.
pub fn with_keys(
    stream: &Stream,
    collective: Collective,
    rank: usize,
    tensors: &[Tensor<'_>],
    reduce: impl FnOnce(&[Tensor<'_>]) -> Result<()>,
) -> Result<()> {
    let key_of =
        |tensor: &Tensor<'_>| key_type(collective, tensor.dtype).filter(|_| tensor.from.bytes > 0);
    let key_bytes = |tensor: &Tensor<'_>| {
        key_of(tensor).map_or(0, |key| tensor.from.bytes / tensor.dtype.size() * key.size())
    };
    let total = tensors.iter().map(|tensor| room(key_bytes(tensor))).sum();
    if total == 0 {
        return reduce(tensors);
    }
    let nan_is_least = collective.reduction() == Some(Reduction::Min);
    stream.with_temporary(total, |all_keys| {
        let (mut keyed, mut offset) = (tensors.to_vec(), 0);
        for tensor in &mut keyed {
            let Some(dtype) = key_of(tensor) else { continue };
            let keys = all_keys.at(offset, key_bytes(tensor));
            offset += room(keys.bytes);
            stream.floats_to_keys(
                Pair { from: tensor.from, to: keys },
                tensor.dtype,
                nan_is_least,
            )?;
            // NCCL lets a reduce-scatter write the rank's own block of its operand.
            let blocks = tensor.from.bytes / tensor.into.bytes;
            *tensor = Tensor { dtype, from: keys, into: keys.block(rank % blocks, blocks) };
        }
        reduce(&keyed)?;
        let mut pairs = tensors.iter().zip(&keyed).filter(|(tensor, _)| key_of(tensor).is_some());
        pairs.try_for_each(|(tensor, keys)| {
            stream.keys_to_floats(Pair { from: keys.into, to: tensor.into }, tensor.dtype)
        })
    })
}
