//! Reads and makes constants of numbers: a scalar, or the dense elements of a vector or a tensor.
//!
//! Where all elements are alike, one number stands for them.

use melior::ir::{Attribute, AttributeLike, Type, TypeLike};
use mlir_sys as sys;

use super::{attributes, raw_context, types};

/// Those of type `f32` or `f64`.
pub fn as_floats(constant: Attribute<'_>) -> Option<Vec<f64>> {
    let raw = constant.to_raw();
    if constant.is_float() {
        // SAFETY: it is a float attribute.
        return Some(vec![unsafe { sys::mlirFloatAttrGetValueDouble(raw) }]);
    }
    let (count, element) = dense(constant)?;
    // SAFETY: each reader follows the check of the elements' type, and the indices are below their count.
    let read = |index| unsafe {
        if element.is_f32() {
            Some(sys::mlirDenseElementsAttrGetFloatValue(raw, index).into())
        } else if element.is_f64() {
            Some(sys::mlirDenseElementsAttrGetDoubleValue(raw, index))
        } else {
            None
        }
    };
    (0..count).map(read).collect()
}

/// Those of type `i32` or `i64`.
pub fn as_integers(constant: Attribute<'_>) -> Option<Vec<i64>> {
    let raw = constant.to_raw();
    if constant.is_integer() {
        return Some(vec![attributes::as_number(constant)?]);
    }
    let (count, element) = dense(constant)?;
    // SAFETY: as in `as_floats`.
    let read = |index| unsafe {
        if element == types::integer(element.context(), 32) {
            Some(sys::mlirDenseElementsAttrGetInt32Value(raw, index).into())
        } else if element == types::integer(element.context(), 64) {
            Some(sys::mlirDenseElementsAttrGetInt64Value(raw, index))
        } else {
            None
        }
    };
    (0..count).map(read).collect()
}

/// A constant of this type, which must be of floats. Each is rounded to it.
pub fn floats<'c>(r#type: Type<'c>, values: &[f64]) -> Attribute<'c> {
    let element = types::element(r#type);
    assert!(element.is_float(), "'{type}' is not of floats");
    // SAFETY: the type is a live float type.
    let make = |&value| unsafe {
        sys::mlirFloatAttrDoubleGet(raw_context(element.context()), element.to_raw(), value)
    };
    constant(r#type, &values.iter().map(make).collect::<Vec<_>>())
}

/// A constant of this type, which must be of integers. Each keeps its low bits.
pub fn integers<'c>(r#type: Type<'c>, values: &[i64]) -> Attribute<'c> {
    let element = types::element(r#type);
    assert!(element.is_integer(), "'{type}' is not of integers");
    // SAFETY: the type is a live integer type.
    let make = |&value| unsafe { sys::mlirIntegerAttrGet(element.to_raw(), value) };
    constant(r#type, &values.iter().map(make).collect::<Vec<_>>())
}

/// How many elements must be read, and their type.
fn dense(constant: Attribute<'_>) -> Option<(isize, Type<'_>)> {
    if !constant.is_dense_elements() {
        return None;
    }
    // SAFETY: it is a dense elements attribute.
    let count = unsafe {
        match sys::mlirDenseElementsAttrIsSplat(constant.to_raw()) {
            true => 1,
            false => sys::mlirElementsAttrGetNumElements(constant.to_raw()),
        }
    };
    Some((count as isize, types::element(constant.r#type())))
}

fn constant<'c>(r#type: Type<'c>, elements: &[sys::MlirAttribute]) -> Attribute<'c> {
    let dims = types::vector_dims(r#type).or(types::shape(r#type).map(|(dims, _)| dims));
    let count = dims.as_ref().map_or(1, |dims| dims.iter().product());
    assert!(elements.len() == 1 || elements.len() as i64 == count, "'{type}' has other elements");
    // SAFETY: the elements are live and of the type's element type, and there is one or one for each.
    unsafe {
        Attribute::from_raw(match dims {
            Some(_) => sys::mlirDenseElementsAttrGet(
                r#type.to_raw(),
                elements.len() as isize,
                elements.as_ptr(),
            ),
            None => elements[0],
        })
    }
}
