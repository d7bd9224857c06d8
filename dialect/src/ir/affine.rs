//! Reads affine maps.

use melior::ir::{Attribute, AttributeLike};
use mlir_sys as sys;

/// A constant plus a multiple of each of a map's dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linear {
    pub constant: i64,
    pub factors: Vec<i64>,
}

/// The results of a map, if each is linear in its dimensions.
pub fn as_linear_map(attribute: Attribute<'_>) -> Option<Vec<Linear>> {
    if !attribute.is_affine_map() {
        return None;
    }
    // SAFETY: it is an affine map, which the context owns, and the indices are within its results.
    unsafe {
        let map = sys::mlirAffineMapAttrGetValue(attribute.to_raw());
        let dims = sys::mlirAffineMapGetNumDims(map) as usize;
        let read = |index| {
            let mut sum = Linear { constant: 0, factors: vec![0; dims] };
            add(sys::mlirAffineMapGetResult(map, index), 1, &mut sum)?;
            Some(sum)
        };
        (0..sys::mlirAffineMapGetNumResults(map)).map(read).collect()
    }
}

/// Adds a multiple of an expression to a sum.
///
/// # Safety
/// The expression must be live.
unsafe fn add(expression: sys::MlirAffineExpr, factor: i64, sum: &mut Linear) -> Option<()> {
    // SAFETY: the caller's promise. Each accessor follows the check of the expression's kind.
    unsafe {
        if sys::mlirAffineExprIsAConstant(expression) {
            let term = sys::mlirAffineConstantExprGetValue(expression).checked_mul(factor)?;
            sum.constant = sum.constant.checked_add(term)?;
        } else if sys::mlirAffineExprIsADim(expression) {
            let dim = sum.factors.get_mut(sys::mlirAffineDimExprGetPosition(expression) as usize)?;
            *dim = dim.checked_add(factor)?;
        } else if sys::mlirAffineExprIsAAdd(expression) {
            add(sys::mlirAffineBinaryOpExprGetLHS(expression), factor, sum)?;
            add(sys::mlirAffineBinaryOpExprGetRHS(expression), factor, sum)?;
        } else if sys::mlirAffineExprIsAMul(expression)
            && let right = sys::mlirAffineBinaryOpExprGetRHS(expression)
            && sys::mlirAffineExprIsAConstant(right)
        {
            let factor = sys::mlirAffineConstantExprGetValue(right).checked_mul(factor)?;
            add(sys::mlirAffineBinaryOpExprGetLHS(expression), factor, sum)?;
        } else {
            return None;
        }
    }
    Some(())
}
