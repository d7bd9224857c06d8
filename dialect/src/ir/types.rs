//! Reads and makes types.

use hlolink_contract::{DType, TensorType};
use melior::ContextRef;
use melior::ir::{Type, TypeLike};
use mlir_sys as sys;

use super::{bytes, raw_context};

const TOKEN: &str = "!stablehlo.token";

/// The dimensions and element type of a ranked tensor. A dynamic dimension is negative.
pub fn shape(tensor: Type<'_>) -> Option<(Vec<i64>, Type<'_>)> {
    tensor.is_ranked_tensor().then(|| ranked_shape(tensor))
}

/// The same for a ranked memref.
pub fn memref_shape(memref: Type<'_>) -> Option<(Vec<i64>, Type<'_>)> {
    memref.is_mem_ref().then(|| ranked_shape(memref))
}

/// The dimensions of a vector.
pub fn vector_dims(vector: Type<'_>) -> Option<Vec<i64>> {
    vector.is_vector().then(|| ranked_shape(vector).0)
}

/// The element type of a vector, a ranked tensor or a ranked memref. Any other type is its own.
pub fn element(whole: Type<'_>) -> Type<'_> {
    let is_ranked = whole.is_vector() || whole.is_ranked_tensor() || whole.is_mem_ref();
    if is_ranked { ranked_shape(whole).1 } else { whole }
}

/// MLIR's mark for a stride or an offset that is known only at run time.
pub const DYNAMIC: i64 = i64::MIN;

/// A ranked memref's strides, if they are static, and its offset, if that is too. All are in elements.
pub fn strides(memref: Type<'_>) -> Option<(Vec<i64>, Option<i64>)> {
    let (mut strides, mut offset) = (vec![0; memref_shape(memref)?.0.len()], 0);
    // SAFETY: it is a ranked memref, and there is room for a stride of each dimension.
    let found = unsafe {
        sys::mlirMemRefTypeGetStridesAndOffset(memref.to_raw(), strides.as_mut_ptr(), &mut offset)
    };
    let offset = (offset != DYNAMIC).then_some(offset);
    (found.value != 0 && !strides.contains(&DYNAMIC)).then_some((strides, offset))
}

pub fn is_scalable_vector(candidate: Type<'_>) -> bool {
    // SAFETY: the read follows the check that it is a vector.
    candidate.is_vector() && unsafe { sys::mlirVectorTypeIsScalable(candidate.to_raw()) }
}

/// Whether it is a ranked memref in other than the default memory space.
pub fn has_memory_space(candidate: Type<'_>) -> bool {
    // SAFETY: the read follows the check that it is a memref.
    candidate.is_mem_ref()
        && unsafe { !sys::mlirMemRefTypeGetMemorySpace(candidate.to_raw()).ptr.is_null() }
}

fn ranked_shape(ranked: Type<'_>) -> (Vec<i64>, Type<'_>) {
    let raw = ranked.to_raw();
    // SAFETY: each caller has checked that it is ranked, and the indices are below its rank.
    unsafe {
        let dims = (0..sys::mlirShapedTypeGetRank(raw) as isize)
            .map(|i| sys::mlirShapedTypeGetDimSize(raw, i));
        (dims.collect(), Type::from_raw(sys::mlirShapedTypeGetElementType(raw)))
    }
}

/// Checks that the runtime can take a value of this type. The error follows "operand 0 ".
pub fn static_tensor(tensor: Type<'_>) -> Result<TensorType, String> {
    let (dims, element) = shape(tensor)
        .filter(|(dims, _)| dims.iter().all(|&dim| dim >= 0))
        .ok_or_else(|| format!("must be a tensor of static shape, got '{tensor}'"))?;
    let dtype =
        dtype(element).ok_or_else(|| format!("has the unsupported element type '{element}'"))?;
    if encoding(tensor).is_some() {
        return Err(format!("must be a tensor with no encoding, got '{tensor}'"));
    }
    dtype.bytes(&dims).ok_or_else(|| format!("is too large for any memory: '{tensor}'"))?;
    Ok(TensorType { dtype, dims })
}

pub fn is_token(candidate: Type<'_>) -> bool {
    let raw = candidate.to_raw();
    // SAFETY: both reads follow the check that it is opaque, and the context owns the bytes.
    unsafe {
        if sys::mlirTypeIsAOpaque(raw) {
            return bytes(sys::mlirOpaqueTypeGetData(raw)) == b"token"
                && bytes(sys::mlirOpaqueTypeGetDialectNamespace(raw)) == b"stablehlo";
        }
    }
    // The host has the real dialect.
    !candidate.is_tensor() && candidate.to_string() == TOKEN
}

/// `!stablehlo.token`. Parsing it works for the real dialect as for the syntax-only one.
pub fn token(context: ContextRef<'_>) -> Type<'_> {
    // SAFETY: the reference does not outlive `context`, which is on this frame.
    Type::parse(unsafe { context.to_ref() }, TOKEN).expect("registration loads stablehlo")
}

/// A signless integer type.
pub fn integer(context: ContextRef<'_>, width: u32) -> Type<'_> {
    // SAFETY: the context is live.
    unsafe { Type::from_raw(sys::mlirIntegerTypeGet(raw_context(context), width)) }
}

pub fn unsigned(context: ContextRef<'_>, width: u32) -> Type<'_> {
    // SAFETY: the context is live.
    unsafe { Type::from_raw(sys::mlirIntegerTypeUnsignedGet(raw_context(context), width)) }
}

pub fn index(context: ContextRef<'_>) -> Type<'_> {
    // SAFETY: the context is live.
    unsafe { Type::from_raw(sys::mlirIndexTypeGet(raw_context(context))) }
}

/// A memref with no dimensions.
pub fn scalar_memref(element: Type<'_>) -> Type<'_> {
    melior::ir::r#type::MemRefType::new(element, &[], None, None).into()
}

pub fn tensor<'c>(dims: &[i64], element: Type<'c>) -> Type<'c> {
    ranked(dims, element, None)
}

/// A tensor with the shape and encoding of `like`, and another element type.
pub fn with_element<'c>(like: Type<'c>, element: Type<'c>) -> Option<Type<'c>> {
    Some(ranked(&shape(like)?.0, element, encoding(like)))
}

/// The type of each part of a complex number.
pub fn complex_part(complex: Type<'_>) -> Option<Type<'_>> {
    let raw = complex.to_raw();
    // SAFETY: the read follows the check that it is complex.
    unsafe {
        sys::mlirTypeIsAComplex(raw)
            .then(|| Type::from_raw(sys::mlirComplexTypeGetElementType(raw)))
    }
}

pub fn tuple_members(tuple: Type<'_>) -> Option<Vec<Type<'_>>> {
    tuple
        .is_tuple()
        .then(|| members(tuple, sys::mlirTupleTypeGetNumTypes, sys::mlirTupleTypeGetType))
}

/// The inputs and results of a function type.
pub fn signature(function: Type<'_>) -> Option<(Vec<Type<'_>>, Vec<Type<'_>>)> {
    function.is_function().then(|| {
        (
            members(function, sys::mlirFunctionTypeGetNumInputs, sys::mlirFunctionTypeGetInput),
            members(function, sys::mlirFunctionTypeGetNumResults, sys::mlirFunctionTypeGetResult),
        )
    })
}

pub fn function<'c>(
    context: ContextRef<'c>,
    inputs: &[Type<'c>],
    results: &[Type<'c>],
) -> Type<'c> {
    // SAFETY: the reference does not outlive `context`, which is on this frame.
    melior::ir::r#type::FunctionType::new(unsafe { context.to_ref() }, inputs, results).into()
}

/// The element type, if the runtime can take it.
pub fn dtype(element: Type<'_>) -> Option<DType> {
    // Printing a type is slow, so the usual ones skip it.
    match () {
        () if element.is_f32() => Some(DType::F32),
        () if element.is_f64() => Some(DType::F64),
        () if element == integer(element.context(), 32) => Some(DType::I32),
        () => element.to_string().parse().ok(),
    }
}

fn encoding(ranked: Type<'_>) -> Option<sys::MlirAttribute> {
    // SAFETY: each caller has read the type's shape, so it is a ranked tensor.
    Some(unsafe { sys::mlirRankedTensorTypeGetEncoding(ranked.to_raw()) })
        .filter(|raw| !raw.ptr.is_null())
}

fn ranked<'c>(dims: &[i64], element: Type<'c>, encoding: Option<sys::MlirAttribute>) -> Type<'c> {
    let encoding = encoding.unwrap_or(sys::MlirAttribute { ptr: std::ptr::null() });
    // SAFETY: MLIR copies the dimensions.
    unsafe {
        Type::from_raw(sys::mlirRankedTensorTypeGet(
            dims.len() as isize,
            dims.as_ptr(),
            element.to_raw(),
            encoding,
        ))
    }
}

fn members(
    of: Type<'_>,
    count: unsafe extern "C" fn(sys::MlirType) -> isize,
    at: unsafe extern "C" fn(sys::MlirType, isize) -> sys::MlirType,
) -> Vec<Type<'_>> {
    // SAFETY: each caller has checked the kind of type that `count` and `at` read.
    unsafe { (0..count(of.to_raw())).map(|index| Type::from_raw(at(of.to_raw(), index))).collect() }
}
