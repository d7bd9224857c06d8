//! The functions through which C++ reaches the grammar.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use melior::ContextRef;
use melior::ir::operation::OperationResult;
use melior::ir::{AttributeLike, TypeLike, ValueLike};
use mlir_sys::{MlirAttribute, MlirContext, MlirOperation, MlirStringRef, MlirType, MlirValue};

use super::grammar::{DIALECTS, Row};
use super::parser::{Parsed, Parser};
use super::printer::Printer;
use super::{format, mpi, text};
use crate::ir::{Op, Val, attributes, bytes, string_ref, structure, types};
use crate::ops::mpi_op;

/// One op of the grammar.
struct Entry {
    name: String,
    attributes: Vec<&'static str>,
    dialect: &'static str,
    row: &'static Row,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let mut entries = Vec::new();
    for (dialect, rows) in DIALECTS {
        for row in rows {
            let mut attributes = format::spelled(row.format);
            attributes.extend(row.attributes.split_whitespace());
            entries.extend(row.ops.split_whitespace().map(|op| Entry {
                name: format!("{dialect}.{op}"),
                attributes: attributes.clone(),
                dialect,
                row,
            }));
        }
    }
    entries
});

const WHILE: &str = "stablehlo.while";

/// Mirrors `Declaration` in cpp/Syntax.cpp.
#[repr(C)]
struct Declaration {
    entry: &'static Entry,
    name: MlirStringRef,
    attributes: *const MlirStringRef,
    attribute_count: usize,
    is_terminator: bool,
    names_values: bool,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_syntax_declare(
    dialect: MlirStringRef,
    add: unsafe extern "C" fn(*mut c_void, *const Declaration),
    to: *mut c_void,
) {
    // SAFETY: C++ passes a string literal.
    let dialect = unsafe { bytes(dialect) };
    for entry in ENTRIES.iter().filter(|entry| entry.dialect.as_bytes() == dialect) {
        let attributes: Vec<_> = entry.attributes.iter().map(string_ref).collect();
        let declaration = Declaration {
            entry,
            name: string_ref(&entry.name),
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len(),
            is_terminator: entry.name.ends_with(".return"),
            names_values: !entry.row.results.is_empty() || entry.name == WHILE,
        };
        // SAFETY: `add` came with `to`, and copies the names before it returns.
        unsafe { add(to, &declaration) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_syntax_parse(
    entry: &'static Entry,
    parser: *mut c_void,
    state: *mut c_void,
    context: MlirContext,
) -> bool {
    // SAFETY: MLIR's parse hook passes its parser, the op's state and their context.
    let parser =
        unsafe { Parser::new(parser, state, ContextRef::from_raw(context), entry.dialect) };
    if entry.row.format.is_empty() {
        parser.error(&format!("has only the generic form, \"{}\"(...)", entry.name));
        return false;
    }
    parse_with(parser, |parser| format::parse(entry.row.format, parser))
}

/// Prints nothing, and returns false, unless the custom form says all that the op holds.
#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_syntax_print(
    entry: &'static Entry,
    to: *mut c_void,
    op: MlirOperation,
) -> bool {
    if entry.row.format.is_empty() {
        return false;
    }
    // SAFETY: MLIR's print hook passes a live op.
    let mut printer = Printer::new(unsafe { Op::from_raw(op) }, entry.dialect);
    printer.text(&entry.name);
    // SAFETY: `to` is the hook's printer.
    unsafe { print_with(printer, to, |printer| format::print(entry.row.format, printer)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_mpi_parse(
    name: MlirStringRef,
    parser: *mut c_void,
    state: *mut c_void,
    context: MlirContext,
) -> bool {
    // SAFETY: MLIR's parse hook passes the op's name, its parser, the op's state and their context.
    let (name, parser) =
        unsafe { (bytes(name), Parser::new(parser, state, ContextRef::from_raw(context), "mpi")) };
    let op = str::from_utf8(name).ok().and_then(mpi_op);
    op.is_some_and(|op| parse_with(parser, |parser| mpi::parse(op, parser)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_mpi_print(to: *mut c_void, op: MlirOperation) -> bool {
    // SAFETY: MLIR's print hook passes its printer and a live op.
    unsafe {
        print_with(Printer::new(Op::from_raw(op), "mpi"), to, |printer| {
            mpi::print(mpi_op(structure::name(printer.op))?, printer)
        })
    }
}

fn parse_with<'c>(
    mut parser: Parser<'c>,
    parse: impl FnOnce(&mut Parser<'c>) -> Parsed<()>,
) -> bool {
    catch_unwind(AssertUnwindSafe(|| parse(&mut parser)))
        .unwrap_or_else(|_| Err(parser.error("met a bug in hlolink; please report it")))
        .and_then(|()| parser.finish())
        .is_ok()
}

/// # Safety
/// `to` must be the `OpAsmPrinter` that is printing the op.
unsafe fn print_with<'c>(
    mut printer: Printer<'c>,
    to: *mut c_void,
    print: impl FnOnce(&mut Printer<'c>) -> Option<()>,
) -> bool {
    let fits = catch_unwind(AssertUnwindSafe(|| print(&mut printer)));
    // SAFETY: the caller's promise.
    matches!(fits, Ok(Some(()))) && unsafe { printer.finish(to) }
}

/// The name of a result or region argument, as the real dialects choose it, or nothing for a number.
#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_syntax_value_name(
    op: MlirOperation,
    value: MlirValue,
) -> MlirStringRef {
    static NAMED: LazyLock<Vec<&Entry>> =
        LazyLock::new(|| ENTRIES.iter().filter(|entry| !entry.row.results.is_empty()).collect());
    // SAFETY: MLIR's printer passes a live op and one of its values.
    let (op, value) = unsafe { (structure::name(Op::from_raw(op)), Val::from_raw(value)) };
    let is_integer =
        || types::shape(value.r#type()).is_some_and(|(_, element)| element.is_integer());
    string_ref(match OperationResult::try_from(value) {
        Ok(_) if op == "stablehlo.constant" && is_integer() => "c",
        Ok(result) => {
            let entry = NAMED.iter().find(|entry| entry.name == op);
            entry
                .and_then(|entry| entry.row.results.get(result.result_number()))
                .copied()
                .unwrap_or_default()
        }
        Err(_) if op == WHILE => "iterArg",
        Err(_) => "",
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_syntax_attribute(
    context: MlirContext,
    dialect: MlirStringRef,
    body: MlirStringRef,
) -> MlirAttribute {
    // SAFETY: MLIR's parser passes its context, and strings that outlive this call.
    let (context, dialect, body) =
        unsafe { (ContextRef::from_raw(context), bytes(dialect), bytes(body)) };
    let mut body = text::normalize(body);
    // Bounds are part of a tensor's type, so their two spellings must give one attribute.
    if let Some(bounds) = text::between(&body, "type_extensions<bounds", "]>")
        && let Some(bounds) = bounds
            .trim_ascii()
            .strip_prefix(b"=")
            .and_then(|list| list.trim_ascii().strip_prefix(b"["))
    {
        body = [b"bounds<", bounds, b">"].concat();
    }
    attributes::opaque(context, str::from_utf8(dialect).unwrap_or_default(), &body).to_raw()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_syntax_type(
    context: MlirContext,
    dialect: MlirStringRef,
    body: MlirStringRef,
) -> MlirType {
    // SAFETY: MLIR's parser passes its context, and strings that outlive this call.
    unsafe {
        mlir_sys::mlirOpaqueTypeGet(context, dialect, string_ref(&text::normalize(bytes(body))))
    }
}

/// The first alias in an attribute's or a type's body, or nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_syntax_find_alias(body: MlirStringRef) -> MlirStringRef {
    // SAFETY: MLIR's parser passes part of its source, which outlives the result.
    string_ref(text::find_alias(unsafe { bytes(body) }).unwrap_or_default())
}
