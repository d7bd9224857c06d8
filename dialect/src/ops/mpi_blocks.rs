//! Checks the types of an `mpi` op that cuts its tensors into blocks, or joins them.

#![forbid(unsafe_code)]

use hlolink_contract::{Mpi, TensorType, as_blocks};

use super::Tensor;

/// `group_sizes` is empty unless the op has groups.
pub fn check(
    call: &Mpi<'_>,
    operands: &[Tensor<'_>],
    results: &[Tensor<'_>],
    group_sizes: &[i64],
) -> Result<(), String> {
    let pairs = || operands.iter().zip(results).map(|(from, to)| (&from.r#type, &to.r#type));
    let implied = pairs().find_map(|(from, to)| call.implied_ranks(&from.dims, &to.dims));
    for (from, to) in pairs() {
        // C14
        let axis = call.split_axis.max(call.concat_axis);
        if axis as usize >= as_blocks(&from.dims).len() {
            return Err(format!("has axis {axis}, which '{from}' lacks"));
        }
        if call.is_uneven() {
            check_uneven(call, from, to, group_sizes)?;
        } else {
            check_even(call, from, to, implied.unwrap_or(1).max(1), group_sizes)?;
        }
    }
    Ok(())
}

fn check_even(
    call: &Mpi<'_>,
    from: &TensorType,
    to: &TensorType,
    ranks: i64,
    group_sizes: &[i64],
) -> Result<(), String> {
    let fits = |ranks| call.fits(&from.dims, &to.dims, ranks);
    // C15
    let own_ranks = call.implied_ranks(&from.dims, &to.dims).unwrap_or(1).max(1);
    if from.dtype != to.dtype || !fits(own_ranks) {
        return Err(format!("cannot take '{from}' to '{to}' on any number of ranks"));
    }
    if !fits(ranks) {
        return Err(format!(
            "cannot take '{from}' to '{to}' on {ranks} ranks, which an earlier tensor needs"
        ));
    }
    // C19
    match group_sizes.iter().find(|&&size| !fits(size)) {
        Some(size) => Err(format!("cannot take '{from}' to '{to}' in a group of {size} ranks")),
        None => Ok(()),
    }
}

/// Checks C39.
fn check_uneven(
    call: &Mpi<'_>,
    from: &TensorType,
    to: &TensorType,
    group_sizes: &[i64],
) -> Result<(), String> {
    if from.dtype != to.dtype {
        return Err(format!("cannot take '{from}' to '{to}', whose element type differs"));
    }
    let check = |ranks| {
        call.check_uneven(&from.dims, &to.dims, None, ranks).map_err(|misfit| misfit.to_string())
    };
    check(call.split_counts.len().max(call.concat_counts.len()))?;
    group_sizes.iter().try_for_each(|&size| check(size as usize))
}
