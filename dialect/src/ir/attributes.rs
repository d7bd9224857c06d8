//! Reads and makes attributes. A reader gives `None` for an attribute of another kind.

use melior::ContextRef;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::r#type::IntegerType;
use melior::ir::{Attribute, AttributeLike, Identifier, Type, TypeLike};
use mlir_sys as sys;

use super::{Op, bytes, raw_context, string_ref, types};

pub fn get<'c>(op: Op<'c>, name: &str) -> Option<Attribute<'c>> {
    // SAFETY: the op is live, and a missing attribute comes back as null.
    unsafe {
        Attribute::from_option_raw(sys::mlirOperationGetAttributeByName(
            op.to_raw(),
            string_ref(name),
        ))
    }
}

pub fn set<'c>(op: Op<'c>, name: &str, value: Attribute<'c>) {
    // SAFETY: the op is live, and MLIR copies the name.
    unsafe { sys::mlirOperationSetAttributeByName(op.to_raw(), string_ref(name), value.to_raw()) }
}

pub fn remove(op: Op<'_>, name: &str) {
    // SAFETY: the op is live.
    unsafe { sys::mlirOperationRemoveAttributeByName(op.to_raw(), string_ref(name)) };
}

/// The attributes that the op's definition does not know.
pub fn discardable<'c>(op: Op<'c>) -> impl Iterator<Item = (Identifier<'c>, Attribute<'c>)> {
    (0..op.discardable_attribute_count()).flat_map(move |index| op.discardable_attribute_at(index))
}

pub fn as_bytes<'c>(attribute: Attribute<'c>) -> Option<&'c [u8]> {
    // SAFETY: it is a string attribute, whose bytes the context owns.
    attribute.is_string().then(|| unsafe { bytes(sys::mlirStringAttrGetValue(attribute.to_raw())) })
}

pub fn as_str<'c>(attribute: Attribute<'c>) -> Option<&'c str> {
    str::from_utf8(as_bytes(attribute)?).ok()
}

/// The name in a reference such as `@f`.
pub fn as_symbol<'c>(attribute: Attribute<'c>) -> Option<&'c [u8]> {
    // SAFETY: it is a flat symbol reference, whose bytes the context owns.
    let name = || unsafe { bytes(sys::mlirFlatSymbolRefAttrGetValue(attribute.to_raw())) };
    attribute.is_flat_symbol_ref().then(name)
}

pub fn as_bool(attribute: Attribute<'_>) -> Option<bool> {
    // SAFETY: it is a boolean attribute.
    attribute.is_bool().then(|| unsafe { sys::mlirBoolAttrGetValue(attribute.to_raw()) })
}

pub fn as_type(attribute: Attribute<'_>) -> Option<Type<'_>> {
    TypeAttribute::try_from(attribute).ok().map(|attribute| attribute.value())
}

/// A signless integer of the given width.
pub fn as_int(attribute: Attribute<'_>, width: u32) -> Option<i64> {
    let fits =
        attribute.is_integer() && attribute.r#type() == types::integer(attribute.context(), width);
    // SAFETY: it is a signless integer attribute.
    fits.then(|| unsafe { sys::mlirIntegerAttrGetValueInt(attribute.to_raw()) })
}

/// A signless integer of 32 or 64 bits.
pub fn as_number(attribute: Attribute<'_>) -> Option<i64> {
    as_int(attribute, 64).or_else(|| as_int(attribute, 32))
}

/// An integer of any width, or an index, if 64 bits can hold it.
pub fn as_any_int(attribute: Attribute<'_>) -> Option<i64> {
    if !attribute.is_integer() {
        return None;
    }
    let is_plain = |r#type: IntegerType<'_>| r#type.is_signless() && r#type.width() <= 64;
    if attribute.r#type().is_index() || attribute.r#type().try_into().is_ok_and(is_plain) {
        // SAFETY: it is an index, or a signless integer of at most 64 bits.
        return Some(unsafe { sys::mlirIntegerAttrGetValueInt(attribute.to_raw()) });
    }
    attribute.to_string().split(' ').next()?.parse().ok()
}

/// Whether it is an affine map that keeps the last dimensions as they are, and drops any others.
pub fn is_minor_identity(attribute: Attribute<'_>) -> bool {
    // SAFETY: the read follows the check that it is an affine map.
    attribute.is_affine_map()
        && unsafe {
            sys::mlirAffineMapIsMinorIdentity(sys::mlirAffineMapAttrGetValue(attribute.to_raw()))
        }
}

pub fn as_list<'c>(attribute: Attribute<'c>) -> Option<Vec<Attribute<'c>>> {
    let raw = attribute.to_raw();
    // SAFETY: it is an array attribute, and the indices are within it.
    attribute.is_array().then(|| unsafe {
        (0..sys::mlirArrayAttrGetNumElements(raw))
            .map(|index| Attribute::from_raw(sys::mlirArrayAttrGetElement(raw, index)))
            .collect()
    })
}

/// A dictionary whose names are UTF-8.
pub fn as_dictionary<'c>(attribute: Attribute<'c>) -> Option<Vec<(&'c str, Attribute<'c>)>> {
    let raw = attribute.is_dictionary().then(|| attribute.to_raw())?;
    // SAFETY: it is a dictionary, the indices are within it, and the context owns the names.
    unsafe {
        let entry = |index| {
            let entry = sys::mlirDictionaryAttrGetElement(raw, index);
            Some((
                str::from_utf8(bytes(sys::mlirIdentifierStr(entry.name))).ok()?,
                Attribute::from_raw(entry.attribute),
            ))
        };
        (0..sys::mlirDictionaryAttrGetNumElements(raw)).map(entry).collect()
    }
}

/// One entry of a dictionary.
pub fn entry<'c>(dictionary: Attribute<'c>, name: &str) -> Option<Attribute<'c>> {
    dictionary.is_dictionary().then_some(())?;
    // SAFETY: it is a dictionary, and a missing entry comes back as null.
    unsafe {
        Attribute::from_option_raw(sys::mlirDictionaryAttrGetElementByName(
            dictionary.to_raw(),
            string_ref(name),
        ))
    }
}

/// An `array<i64: ...>`.
pub fn as_i64_array(attribute: Attribute<'_>) -> Option<Vec<i64>> {
    dense_array(attribute, sys::mlirAttributeIsADenseI64Array, sys::mlirDenseI64ArrayGetElement)
}

/// An `array<i32: ...>`.
pub fn as_i32_array(attribute: Attribute<'_>) -> Option<Vec<i32>> {
    dense_array(attribute, sys::mlirAttributeIsADenseI32Array, sys::mlirDenseI32ArrayGetElement)
}

/// An `array<i1: ...>`.
pub fn as_bool_array(attribute: Attribute<'_>) -> Option<Vec<bool>> {
    dense_array(attribute, sys::mlirAttributeIsADenseBoolArray, sys::mlirDenseBoolArrayGetElement)
}

/// The dimensions and elements of a small `dense<...>` of `i64` or `index`.
pub fn as_i64_tensor(attribute: Attribute<'_>) -> Option<(Vec<i64>, Vec<i64>)> {
    // A splat can claim any size in a few bytes.
    const MOST: i64 = 1 << 20;
    if !attribute.is_dense_int_elements() {
        return None;
    }
    let (dims, element) = types::shape(attribute.r#type())?;
    let count = dims.iter().try_fold(1i64, |count, &dim| count.checked_mul(dim))?;
    if count > MOST || !(element.is_index() || element == types::integer(attribute.context(), 64)) {
        return None;
    }
    // SAFETY: it holds `count` elements, each stored in 64 bits.
    let at = |index| unsafe { sys::mlirDenseElementsAttrGetInt64Value(attribute.to_raw(), index) };
    Some((dims, (0..count as isize).map(at).collect()))
}

/// The bytes of a one-dimensional `dense<...>` of `ui8`, unless they are all alike.
pub fn as_byte_tensor<'c>(attribute: Attribute<'c>) -> Option<&'c [u8]> {
    attribute.is_dense_int_elements().then_some(())?;
    let (raw, (dims, element)) = (attribute.to_raw(), types::shape(attribute.r#type())?);
    // SAFETY: it is dense, and unless it is a splat the context owns a byte for each element.
    unsafe {
        let &[length @ (1..)] = &dims[..] else { return None };
        (element == types::unsigned(attribute.context(), 8)
            && !sys::mlirDenseElementsAttrIsSplat(raw))
        .then(|| {
            std::slice::from_raw_parts(
                sys::mlirDenseElementsAttrGetRawData(raw).cast(),
                length as usize,
            )
        })
    }
}

/// A list of integers in any spelling: `[1, 2]`, `array<i64: 1, 2>` or a one-dimensional `dense`.
pub fn as_numbers(attribute: Attribute<'_>) -> Option<Vec<i64>> {
    match as_list(attribute) {
        Some(list) => list.into_iter().map(as_number).collect(),
        None => as_i64_array(attribute).or_else(|| {
            as_i64_tensor(attribute).filter(|(dims, _)| dims.len() == 1).map(|(_, values)| values)
        }),
    }
}

/// The body of an attribute that a syntax-only `dialect` keeps as text.
pub fn as_opaque<'c>(attribute: Attribute<'c>, dialect: &str) -> Option<&'c [u8]> {
    let raw = attribute.to_raw();
    // SAFETY: both reads follow the check that it is opaque, and the context owns the bytes.
    unsafe {
        (attribute.is_opaque()
            && bytes(sys::mlirOpaqueAttrGetDialectNamespace(raw)) == dialect.as_bytes())
        .then(|| bytes(sys::mlirOpaqueAttrGetData(raw)))
    }
}

pub fn string<'c>(context: ContextRef<'c>, text: &(impl AsRef<[u8]> + ?Sized)) -> Attribute<'c> {
    // SAFETY: the context is live, and copies the text.
    unsafe { Attribute::from_raw(sys::mlirStringAttrGet(raw_context(context), string_ref(text))) }
}

pub fn symbol<'c>(context: ContextRef<'c>, name: &[u8]) -> Attribute<'c> {
    // SAFETY: the context is live, and copies the name.
    unsafe {
        Attribute::from_raw(sys::mlirFlatSymbolRefAttrGet(raw_context(context), string_ref(name)))
    }
}

pub fn boolean(context: ContextRef<'_>, value: bool) -> Attribute<'_> {
    // SAFETY: the context is live.
    unsafe { Attribute::from_raw(sys::mlirBoolAttrGet(raw_context(context), value.into())) }
}

pub fn int(context: ContextRef<'_>, width: u32, value: i64) -> Attribute<'_> {
    melior::ir::attribute::IntegerAttribute::new(types::integer(context, width), value).into()
}

pub fn list<'c>(context: ContextRef<'c>, items: &[Attribute<'c>]) -> Attribute<'c> {
    let raw: Vec<_> = items.iter().map(AttributeLike::to_raw).collect();
    array(context, &raw, sys::mlirArrayAttrGet)
}

pub fn dictionary<'c>(context: ContextRef<'c>, entries: &[(&str, Attribute<'c>)]) -> Attribute<'c> {
    let entry = |(name, value): &(&str, Attribute<'c>)| sys::MlirNamedAttribute {
        name: identifier(context, name).to_raw(),
        attribute: value.to_raw(),
    };
    array(context, &entries.iter().map(entry).collect::<Vec<_>>(), sys::mlirDictionaryAttrGet)
}

pub fn i64_array<'c>(context: ContextRef<'c>, values: &[i64]) -> Attribute<'c> {
    array(context, values, sys::mlirDenseI64ArrayGet)
}

pub fn i32_array<'c>(context: ContextRef<'c>, values: &[i32]) -> Attribute<'c> {
    array(context, values, sys::mlirDenseI32ArrayGet)
}

pub fn bool_array<'c>(context: ContextRef<'c>, values: &[bool]) -> Attribute<'c> {
    let values: Vec<_> = values.iter().map(|&value| i32::from(value)).collect();
    array(context, &values, sys::mlirDenseBoolArrayGet)
}

/// A `dense<...>` from all of its elements' bytes.
pub fn tensor<'c>(dims: &[i64], element: Type<'c>, data: &[u8]) -> Attribute<'c> {
    let part = types::complex_part(element).unwrap_or(element);
    assert!(part.is_integer() || part.is_index() || part.is_float(), "elements are numbers");
    let shaped = types::tensor(dims, element).to_raw();
    // SAFETY: the elements have a width. MLIR copies the bytes, and gives null if they do not fit.
    unsafe {
        let raw = sys::mlirDenseElementsAttrRawBufferGet(shaped, data.len(), data.as_ptr().cast());
        Attribute::from_option_raw(raw).expect("the bytes fit the type")
    }
}

/// A one-dimensional `dense<...>` of `ui8`.
pub fn byte_tensor<'c>(context: ContextRef<'c>, bytes: &[u8]) -> Attribute<'c> {
    tensor(&[bytes.len() as i64], types::unsigned(context, 8), bytes)
}

/// A `dense<...>` of `i64` or `index`.
pub fn i64_tensor<'c>(dims: &[i64], element: Type<'c>, values: &[i64]) -> Attribute<'c> {
    tensor(dims, element, &values.iter().flat_map(|value| value.to_ne_bytes()).collect::<Vec<_>>())
}

/// An attribute that a syntax-only `dialect` keeps as text.
pub fn opaque<'c>(context: ContextRef<'c>, dialect: &str, body: &[u8]) -> Attribute<'c> {
    let (context, length) = (raw_context(context), body.len() as isize);
    // SAFETY: the context is live, and copies both strings.
    unsafe {
        let none = sys::mlirNoneTypeGet(context);
        Attribute::from_raw(sys::mlirOpaqueAttrGet(
            context,
            string_ref(dialect),
            length,
            body.as_ptr().cast(),
            none,
        ))
    }
}

/// Parses text that hlolink itself wrote. This works for a real dialect as for a syntax-only one.
pub fn parse<'c>(context: ContextRef<'c>, text: &str) -> Option<Attribute<'c>> {
    // SAFETY: the reference does not outlive `context`, which is on this frame.
    Attribute::parse(unsafe { context.to_ref() }, text)
}

pub fn identifier<'c>(context: ContextRef<'c>, name: &str) -> Identifier<'c> {
    // SAFETY: the context is live, and copies the name.
    unsafe { Identifier::from_raw(sys::mlirIdentifierGet(raw_context(context), string_ref(name))) }
}

pub fn identifier_bytes<'c>(identifier: Identifier<'c>) -> &'c [u8] {
    // SAFETY: the context owns an identifier's bytes.
    unsafe { bytes(sys::mlirIdentifierStr(identifier.to_raw())) }
}

fn array<'c, T>(
    context: ContextRef<'c>,
    values: &[T],
    make: unsafe extern "C" fn(sys::MlirContext, isize, *const T) -> sys::MlirAttribute,
) -> Attribute<'c> {
    // SAFETY: each caller passes a constructor that copies `values` into the live context.
    unsafe {
        Attribute::from_raw(make(raw_context(context), values.len() as isize, values.as_ptr()))
    }
}

fn dense_array<T>(
    attribute: Attribute<'_>,
    is_a: unsafe extern "C" fn(sys::MlirAttribute) -> bool,
    element: unsafe extern "C" fn(sys::MlirAttribute, isize) -> T,
) -> Option<Vec<T>> {
    let raw = attribute.to_raw();
    // SAFETY: each caller passes the reader that goes with `is_a`, and the indices are in range.
    unsafe {
        is_a(raw)
            .then(|| (0..sys::mlirDenseArrayGetNumElements(raw)).map(|i| element(raw, i)).collect())
    }
}
