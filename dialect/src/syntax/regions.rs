//! The custom forms of ops that have regions.

#![forbid(unsafe_code)]

use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::{self, BlockLike, Type};

use super::format::{self, Item, Special};
use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use super::signature::Signature;
use super::spelling::Spelling;
use crate::ir::{Block, Val, attributes, structure, types};

/// `(%i = %a) : T cond { ... } do { ... }`.
pub const WHILE: Special = Special { attributes: &[], parse: parse_while, print: print_while };

/// `(%x init: %z) applies stablehlo.add across ...`, or the same with a `reducer` region.
pub const REDUCE: Special =
    Special { attributes: &["dimensions"], parse: parse_reduce, print: print_reduce };

/// ` { ^bb0(%x: T): ... }`.
pub const BODY: Special =
    Special { attributes: &[], parse: |parser| parser.region(&[]), print: print_body };

/// ` (%x: T) { ... }`.
pub const BODY_WITH_ARGUMENTS: Special =
    Special { attributes: &[], parse: parse_body_with_arguments, print: print_body_with_arguments };

/// ` ({ ... }, { ... })`, or nothing.
pub const OPTIONAL_REGIONS: Special =
    Special { attributes: &[], parse: parse_optional_regions, print: print_optional_regions };

/// `(%x) inits (%carry)`.
pub const SCAN_OPERANDS: Special = Special {
    attributes: &[OPERAND_SEGMENTS],
    parse: parse_scan_operands,
    print: print_scan_operands,
};

/// A function type, whose last results are the carried ones.
pub const SCAN_TYPES: Special =
    Special { attributes: &[RESULT_SEGMENTS], parse: parse_scan_types, print: print_scan_types };

const ROUND: [&str; 2] = ["(", ")"];
const OPERAND_SEGMENTS: &str = "operandSegmentSizes";
const RESULT_SEGMENTS: &str = "resultSegmentSizes";
const ACROSS: &[Item] = &[
    Item::Text(" across dimensions = "),
    Item::Attr("dimensions", Spelling::Dims),
    Item::AttrDict,
];
/// The ops that StableHLO's own parser takes after `applies`.
const COMMUTATIVE: [&str; 7] = [
    "stablehlo.add",
    "stablehlo.and",
    "stablehlo.maximum",
    "stablehlo.minimum",
    "stablehlo.multiply",
    "stablehlo.or",
    "stablehlo.xor",
];

fn parse_while(parser: &mut Parser<'_>) -> Parsed<()> {
    let carried = parser.list(ROUND, |parser| {
        let argument = parser.argument(false)?;
        parser.expect("=")?;
        Ok((argument, parser.operand()?))
    })?;
    parser.operands.extend(carried.iter().map(|&(_, initial)| initial));
    let (types, _) = Signature::OperandsOnly.parse_sides(parser)?;
    parser.resolve(&types, &types)?;
    format::parse(&[Item::KeywordAttrDict], parser)?;
    let arguments: Vec<_> =
        carried.iter().zip(types).map(|((name, _), r#type)| name.typed(r#type)).collect();
    ["cond", "do"].into_iter().try_for_each(|word| {
        parser.expect(word)?;
        parser.region(&arguments)
    })
}

fn print_while(printer: &mut Printer<'_>) -> Option<()> {
    let (operands, results) = printer.take_types();
    let (condition, body) = (printer.take_region()?, printer.take_region()?);
    let [of_condition, of_body] =
        [condition, body].map(|region| structure::only_block(region).map(structure::arguments));
    let (of_condition, of_body) = (of_condition?, of_body?);
    if operands != results
        || structure::types(&of_condition) != *operands
        || structure::types(&of_body) != *operands
    {
        return None;
    }
    // Sibling regions get the same names for their arguments, so one list serves both.
    printer.text("(");
    let carried = of_body.into_iter().zip(printer.take_operands());
    printer.each(carried, |printer, (argument, initial)| {
        printer.push(Piece::Value(argument));
        printer.text(" = ");
        printer.push(Piece::Value(initial));
    });
    printer.text(if operands.is_empty() { ")" } else { ") : " });
    printer.types(&operands);
    printer.push(Piece::AttrDict { keyword: true });
    printer.push(Piece::Newline);
    for (word, region) in [("cond ", condition), (" do ", body)] {
        printer.text(word);
        printer.push(Piece::Region { region, with_arguments: false });
    }
    Some(())
}

fn parse_reduce(parser: &mut Parser<'_>) -> Parsed<()> {
    let mut initials = Vec::new();
    while initials.is_empty() || parser.accept(",")? || parser.sees("(") {
        parser.expect("(")?;
        let input = parser.operand()?;
        parser.operands.push(input);
        parser.expect("init:")?;
        initials.push(parser.operand()?);
        parser.expect(")")?;
    }
    parser.operands.extend(&initials);
    let applied = if parser.accept("applies")? { Some(parser.word()?) } else { None };
    format::parse(ACROSS, parser)?;
    let (operands, results) = Signature::Function.parse_sides(parser)?;
    parser.resolve(&operands, &results)?;
    if let Some(applied) = applied {
        return add_applied_body(parser, &applied, &operands);
    }
    parser.expect("reducer")?;
    // Each pair is one input's accumulator and element. The block takes all the accumulators first.
    let mut sides = [Vec::new(), Vec::new()];
    while parser.accept("(")? {
        for (side, after) in sides.iter_mut().zip([",", ")"]) {
            side.push(parser.argument(true)?);
            parser.expect(after)?;
        }
    }
    parser.region(&sides.concat())
}

/// Builds the region that `applies` stands for.
fn add_applied_body<'c>(
    parser: &mut Parser<'c>,
    applied: &str,
    operands: &[Type<'c>],
) -> Parsed<()> {
    let scalar = scalar_of(operands).filter(|_| COMMUTATIVE.contains(&applied));
    let scalar = scalar.ok_or_else(|| {
        parser.op_error("expected 'applies' with one ranked input and a commutative op")
    })?;
    let location = parser.location()?;
    let block = ir::Block::new(&[]);
    let arguments = [(); 2].map(|()| block.add_argument(scalar, location));
    let build = |name, operands: &[Val<'c>], results: &[Type<'c>]| {
        let op = OperationBuilder::new(name, location)
            .add_operands(operands)
            .add_results(results)
            .build();
        structure::results(block.append_operation(op.expect("the result types are given")))
    };
    build("stablehlo.return", &build(applied, &arguments, &[scalar]), &[]);
    parser.add_block(block);
    Ok(())
}

fn scalar_of<'c>(operands: &[Type<'c>]) -> Option<Type<'c>> {
    let &[input, _] = operands else { return None };
    Some(types::tensor(&[], types::shape(input)?.1))
}

/// The op that a reducer applies, if the region is just what `applies` would build.
fn applied_by<'c>(body: Block<'c>, operands: &[Type<'c>]) -> Option<&'c str> {
    let scalar = scalar_of(operands)?;
    let &[inner, end] = &structure::ops(body).take(3).collect::<Vec<_>>()[..] else { return None };
    let (arguments, results) = (structure::arguments(body), structure::results(inner));
    let is_plain = COMMUTATIVE.contains(&structure::name(inner))
        && structure::name(end) == "stablehlo.return"
        && [inner, end].iter().all(|op| op.attribute_count() + op.region_count() == 0)
        && structure::types(&arguments) == [scalar; 2]
        && structure::types(&results) == [scalar]
        && structure::operands(inner) == arguments
        && structure::operands(end) == results;
    is_plain.then(|| structure::name(inner))
}

fn print_reduce(printer: &mut Printer<'_>) -> Option<()> {
    let (operands, region) = (printer.take_operands(), printer.take_region()?);
    let body = structure::only_block(region)?;
    let arguments = structure::arguments(body);
    if operands.is_empty() || operands.len() % 2 != 0 || arguments.len() != operands.len() {
        return None;
    }
    let half = operands.len() / 2;
    printer.each(0..half, |printer, index| {
        printer.text("(");
        printer.push(Piece::Value(operands[index]));
        printer.text(" init: ");
        printer.push(Piece::Value(operands[half + index]));
        printer.text(")");
    });
    let applied = applied_by(body, &structure::types(&operands));
    if let Some(applied) = applied {
        printer.text(" applies ");
        printer.text(applied);
    }
    format::print(ACROSS, printer)?;
    Signature::Function.print(printer)?;
    if applied.is_none() {
        printer.push(Piece::Newline);
        printer.text(" reducer");
        for index in 0..half {
            print_arguments(printer, [arguments[index], arguments[half + index]]);
        }
        printer.text(" ");
        printer.push(Piece::Region { region, with_arguments: false });
    }
    Some(())
}

fn print_arguments<'c>(printer: &mut Printer<'c>, arguments: impl IntoIterator<Item = Val<'c>>) {
    printer.text("(");
    printer.each(arguments, |printer, argument| printer.push(Piece::Argument(argument)));
    printer.text(") ");
}

fn print_body(printer: &mut Printer<'_>) -> Option<()> {
    let region = printer.take_region()?;
    printer.text(" ");
    printer.push(Piece::Region { region, with_arguments: true });
    Some(())
}

fn parse_body_with_arguments(parser: &mut Parser<'_>) -> Parsed<()> {
    let arguments = parser.list(ROUND, |parser| parser.argument(true))?;
    parser.region(&arguments)
}

fn print_body_with_arguments(printer: &mut Printer<'_>) -> Option<()> {
    let region = printer.take_region()?;
    printer.text(" ");
    print_arguments(printer, structure::arguments(structure::only_block(region)?));
    printer.push(Piece::Region { region, with_arguments: false });
    Some(())
}

fn parse_optional_regions(parser: &mut Parser<'_>) -> Parsed<()> {
    if parser.sees("(") {
        parser.list(ROUND, |parser| parser.region(&[])).map(drop)
    } else {
        Ok(())
    }
}

fn print_optional_regions(printer: &mut Printer<'_>) -> Option<()> {
    let regions: Vec<_> = std::iter::from_fn(|| printer.take_region()).collect();
    if !regions.is_empty() {
        printer.text(" (");
        printer.each(regions, |printer, region| {
            printer.push(Piece::Region { region, with_arguments: true })
        });
        printer.text(")");
    }
    Some(())
}

fn parse_scan_operands(parser: &mut Parser<'_>) -> Parsed<()> {
    format::parse(&[Item::Arguments], parser)?;
    let inputs = parser.operands.len();
    format::parse(&[Item::Text("inits"), Item::Arguments], parser)?;
    parser.carried = parser.operands.len() - inputs;
    add_segments(parser, OPERAND_SEGMENTS, inputs);
    Ok(())
}

fn parse_scan_types(parser: &mut Parser<'_>) -> Parsed<()> {
    let (operands, results) = Signature::Function.parse_sides(parser)?;
    let outputs = results.len().checked_sub(parser.carried);
    let outputs =
        outputs.ok_or_else(|| parser.op_error("expected a result for each of its inits"))?;
    add_segments(parser, RESULT_SEGMENTS, outputs);
    parser.resolve(&operands, &results)
}

fn add_segments(parser: &mut Parser<'_>, name: &str, uncarried: usize) {
    let sizes = attributes::i32_array(parser.context, &[uncarried as i32, parser.carried as i32]);
    parser.add_attribute(name, sizes);
}

/// How many of `total` values an attribute of segment sizes says are carried.
fn carried(printer: &mut Printer<'_>, name: &'static str, total: usize) -> Option<usize> {
    let &[rest, carried] = &attributes::as_i32_array(printer.take_attribute(name)?)?[..] else {
        return None;
    };
    let (rest, carried) = (usize::try_from(rest).ok()?, usize::try_from(carried).ok()?);
    (rest + carried == total).then_some(carried)
}

fn print_scan_operands(printer: &mut Printer<'_>) -> Option<()> {
    let operands = printer.take_operands();
    let (inputs, inits) =
        operands.split_at(operands.len() - carried(printer, OPERAND_SEGMENTS, operands.len())?);
    for (open, values) in [("(", inputs), (" inits (", inits)] {
        printer.text(open);
        printer.each(values, |printer, &value| printer.push(Piece::Value(value)));
        printer.text(")");
    }
    Some(())
}

fn print_scan_types(printer: &mut Printer<'_>) -> Option<()> {
    let (operands, results) = (printer.operands.len(), printer.op.result_count());
    (carried(printer, OPERAND_SEGMENTS, operands)? == carried(printer, RESULT_SEGMENTS, results)?)
        .then_some(())?;
    Signature::Function.print(printer)
}
