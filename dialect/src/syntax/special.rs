//! Syntax that spells several attributes at once.

#![forbid(unsafe_code)]

use melior::ir::{AttributeLike, TypeLike};

use super::format::Special;
use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use super::signature::Signature;
use super::spelling::{SQUARE, Spelling};
use super::text::{between, join};
use crate::ir::attributes;

/// ` dense<1> : tensor<i32>`.
pub const CONSTANT: Special =
    Special { attributes: &["value"], parse: parse_constant, print: print_constant };

/// `, batching_dims = [0] x [0], contracting_dims = [2] x [1]`.
pub const DOT_DIMENSIONS: Special =
    Special { attributes: &[DOT], parse: parse_dot, print: print_dot };

/// ` %lhs, %rhs, [%scale]`, where the brackets stand only for further operands.
pub const DOT_OPERANDS: Special =
    Special { attributes: &[], parse: parse_dot_operands, print: print_dot_operands };

/// `e5m10`.
pub const FLOAT_FORMAT: Special =
    Special { attributes: &FLOAT_BITS, parse: parse_float_format, print: print_float_format };

/// ` [1:3, 0:8:2]`.
pub const SLICE_RANGES: Special =
    Special { attributes: &SLICE, parse: parse_slice, print: print_slice };

/// `{stride = [1], pad = [[0, 0]]}`.
pub const WINDOW: Special = Special {
    attributes: &[
        WINDOW_FIELDS[0].1,
        WINDOW_FIELDS[1].1,
        WINDOW_FIELDS[2].1,
        WINDOW_FIELDS[3].1,
        WINDOW_FIELDS[4].1,
    ],
    parse: parse_window,
    print: print_window,
};

const DOT: &str = "dot_dimension_numbers";
const DOT_FIELDS: [&str; 4] = [
    "lhs_batching_dimensions",
    "rhs_batching_dimensions",
    "lhs_contracting_dimensions",
    "rhs_contracting_dimensions",
];
const FLOAT_BITS: [&str; 2] = ["exponent_bits", "mantissa_bits"];
const SLICE: [&str; 3] = ["start_indices", "limit_indices", "strides"];
const WINDOW_FIELDS: [(&str, &str, Spelling); 5] = [
    ("stride", "window_strides", Spelling::Dims),
    ("pad", "padding", Spelling::Pairs),
    ("lhs_dilate", "lhs_dilation", Spelling::Dims),
    ("rhs_dilate", "rhs_dilation", Spelling::Dims),
    ("reverse", "window_reversal", Spelling::Bools),
];

fn parse_constant(parser: &mut Parser<'_>) -> Parsed<()> {
    // Where the value's type is not the result's, as in a quantized constant, the rest is generic.
    if parser.accept("()")? {
        if parser.accept("<")? {
            parser.attr_dict()?;
            parser.expect(">")?;
        }
        parser.attr_dict()?;
        return Signature::Function.parse(parser);
    }
    parser.attr_dict()?;
    let value = parser.attribute()?;
    if !value.is_elements() {
        return Err(
            parser.op_error("expected a tensor of elements, such as dense<1> : tensor<i32>")
        );
    }
    parser.add_attribute("value", value);
    parser.resolve(&[], &[value.r#type()])
}

fn print_constant(printer: &mut Printer<'_>) -> Option<()> {
    let (_, results) = printer.take_types();
    let value = printer.take_attribute("value")?;
    (value.is_elements() && value.r#type().is_shaped() && *results == [value.r#type()]).then(|| {
        printer.push(Piece::AttrDict { keyword: false });
        printer.text(" ");
        printer.push(Piece::Attribute(value));
    })
}

fn parse_dot_operands(parser: &mut Parser<'_>) -> Parsed<()> {
    parser.operand_list()?;
    if parser.accept(", [")? {
        parser.operand_list()?;
        parser.expect("]")?;
    }
    Ok(())
}

fn print_dot_operands(printer: &mut Printer<'_>) -> Option<()> {
    let operands = printer.take_operands();
    let (sides, further) = operands.split_at_checked(2)?;
    printer.text(" ");
    printer.each(sides, |printer, &side| printer.push(Piece::Value(side)));
    if !further.is_empty() {
        printer.text(", [");
        printer.each(further, |printer, &operand| printer.push(Piece::Value(operand)));
        printer.text("]");
    }
    Some(())
}

fn parse_dot(parser: &mut Parser<'_>) -> Parsed<()> {
    let sides = |parser: &mut Parser<'_>| {
        let lhs = parser.list(SQUARE, Parser::integer)?;
        parser.expect("x")?;
        Ok([lhs, parser.list(SQUARE, Parser::integer)?])
    };
    let batching =
        if parser.accept(", batching_dims =")? { sides(parser)? } else { Default::default() };
    parser.expect(", contracting_dims =")?;
    let lists = batching.into_iter().chain(sides(parser)?);
    let fields = DOT_FIELDS.iter().zip(lists).filter(|(_, dims)| !dims.is_empty());
    let body =
        format!("dot<{}>", join(fields.map(|(field, dims)| format!("{field} = [{}]", join(dims)))));
    parser.add_attribute(DOT, attributes::opaque(parser.context, parser.dialect, body.as_bytes()));
    Ok(())
}

fn print_dot(printer: &mut Printer<'_>) -> Option<()> {
    let body = attributes::as_opaque(printer.take_attribute(DOT)?, printer.dialect)?;
    let mut lists = [""; 4];
    for field in str::from_utf8(between(body, "dot<", ">")?).ok()?.split_terminator(']') {
        let (name, dims) = field.trim_start_matches([',', ' ']).split_once('[')?;
        let name = name.trim_end().strip_suffix('=')?.trim_end();
        let is_list = dims.is_empty() || dims.split(", ").all(|dim| dim.parse::<u32>().is_ok());
        lists[DOT_FIELDS.iter().position(|&known| known == name)?] = is_list.then_some(dims)?;
    }
    if lists[..2] != ["", ""] {
        printer.string(format!(", batching_dims = [{}] x [{}]", lists[0], lists[1]));
    }
    printer.string(format!(", contracting_dims = [{}] x [{}]", lists[2], lists[3]));
    Some(())
}

fn parse_float_format(parser: &mut Parser<'_>) -> Parsed<()> {
    let word = parser.word()?;
    let bits = word.strip_prefix('e').and_then(|rest| rest.split_once('m'));
    let bits = bits
        .and_then(|(exponent, mantissa)| Some([exponent.parse().ok()?, mantissa.parse().ok()?]));
    let bits: [i32; 2] = bits.ok_or_else(|| parser.error("expected a format such as e5m10"))?;
    for (name, bits) in FLOAT_BITS.into_iter().zip(bits) {
        parser.add_attribute(name, attributes::int(parser.context, 32, bits.into()));
    }
    Ok(())
}

fn print_float_format(printer: &mut Printer<'_>) -> Option<()> {
    let [exponent, mantissa] = FLOAT_BITS.map(|name| {
        attributes::as_int(printer.take_attribute(name)?, 32).filter(|&bits| bits >= 0)
    });
    printer.string(format!("e{}m{}", exponent?, mantissa?));
    Some(())
}

fn parse_slice(parser: &mut Parser<'_>) -> Parsed<()> {
    let ranges = parser.list(SQUARE, |parser| {
        let start = parser.integer()?;
        parser.expect(":")?;
        let limit = parser.integer()?;
        Ok([start, limit, if parser.accept(":")? { parser.integer()? } else { 1 }])
    })?;
    for (part, name) in SLICE.into_iter().enumerate() {
        let values: Vec<_> = ranges.iter().map(|range| range[part]).collect();
        parser.add_attribute(name, attributes::i64_array(parser.context, &values));
    }
    Ok(())
}

fn print_slice(printer: &mut Printer<'_>) -> Option<()> {
    let [starts, limits, strides] =
        SLICE.map(|name| attributes::as_i64_array(printer.take_attribute(name)?));
    let (starts, limits, strides) = (starts?, limits?, strides?);
    let range = |dim: usize| match strides[dim] {
        1 => format!("{}:{}", starts[dim], limits[dim]),
        stride => format!("{}:{}:{stride}", starts[dim], limits[dim]),
    };
    (starts.len() == limits.len() && starts.len() == strides.len())
        .then(|| printer.string(format!(" [{}]", join((0..starts.len()).map(range)))))
}

fn parse_window(parser: &mut Parser<'_>) -> Parsed<()> {
    let field = |parser: &mut Parser<'_>| {
        // A comma may follow the last field.
        if parser.sees("}") {
            return Ok(());
        }
        let known = WINDOW_FIELDS.into_iter().find(|(keyword, ..)| parser.sees(keyword));
        let (keyword, name, spelling) = known.ok_or_else(|| {
            parser.error(&format!("expected one of {}", join(WINDOW_FIELDS.map(|field| field.0))))
        })?;
        parser.expect(keyword)?;
        parser.expect("=")?;
        spelling.parse(parser).map(|value| parser.add_attribute(name, value))
    };
    parser.list(["{", "}"], field).map(drop)
}

fn print_window(printer: &mut Printer<'_>) -> Option<()> {
    let mut separator = "";
    printer.text("{");
    for (keyword, name, spelling) in WINDOW_FIELDS {
        if let Some(value) = printer.take_attribute(name) {
            printer.string(format!("{separator}{keyword} = "));
            spelling.print(value, printer)?;
            separator = ", ";
        }
    }
    printer.text("}");
    Some(())
}
