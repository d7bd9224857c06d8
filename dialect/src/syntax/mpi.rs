//! The custom forms of the `mpi` ops, whose parts the contract's table of ops selects:
//!
//! ```text
//! [reduction] [%x, ...] [root %r] [to %d] [from %s] [after %token] attr-dict [: types [-> types]] [reducer]
//! %request [overlapping(%x, ... : types)] [after %token] attr-dict [: types]
//! ```

#![forbid(unsafe_code)]

use hlolink_contract::{Family, Op, Results};
use melior::ir::operation::OperationLike;
use melior::ir::{Type, ValueLike};

use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use super::regions::BODY_WITH_ARGUMENTS;
use crate::ir::{Val, attributes, structure, types};
use crate::ops::tensor_count;

pub fn parse(op: Op, parser: &mut Parser<'_>) -> Parsed<()> {
    if op.waits() {
        return parse_wait(parser);
    }
    let context = parser.context;
    let needs_reducer = op.reduces() && parser.sees("%");
    if op.reduces() && !needs_reducer {
        let reduction = attributes::string(context, &parser.word()?);
        parser.add_attribute("reduction", reduction);
    }
    if op.takes_tensor() {
        parser.operand_list()?;
    }
    let has_root = op.has_root() && operand_after("root", parser)?;
    if op.sends() && !operand_after("to", parser)? {
        return Err(parser.error("expected 'to' and a destination"));
    }
    let has_source = op.receives() && operand_after("from", parser)?;
    let token = if op.communicates() { parse_token(parser)? } else { None };
    parser.attr_dict()?;

    let mut operands = Vec::new();
    if op.takes_tensor() {
        parser.expect(":")?;
        operands = parser.types()?;
    }
    // The text does not spell the types of a request, or of the operands that follow a keyword.
    let number = types::tensor(&[], types::integer(context, 32));
    let mut results = Vec::new();
    if let Some(mark) = mark_before_results(op, has_source) {
        parser.expect(mark)?;
        results = parser.types()?;
    } else if op.works_in_place() {
        results.clone_from(&operands);
    } else if op.starts() {
        results.push(number);
    }
    let peers = |count: usize| {
        let dims = if op.is_batch() { vec![count as i64] } else { vec![] };
        types::tensor(&dims, types::integer(context, 32))
    };
    if has_root {
        operands.push(number);
    }
    if op.sends() {
        operands.push(peers(operands.len()));
    }
    if has_source {
        operands.push(peers(results.len()));
    }
    operands.extend(token);
    results.extend(token);
    parser.resolve(&operands, &results)?;
    if op.reduces() { parse_reducer(op, needs_reducer, parser) } else { Ok(()) }
}

/// The op has been verified.
pub fn print(op: Op, printer: &mut Printer<'_>) -> Option<()> {
    let mut operands = printer.take_operands();
    let (_, mut results) = printer.take_types();
    let token = operands.last().copied().filter(|last| types::is_token(last.r#type()));
    if token.is_some() {
        operands.pop();
        results.pop()?;
    }
    if op.waits() {
        return print_wait(printer, &operands, token, &results);
    }
    let count = tensor_count(op, operands.len(), results.len());
    let (tensors, ranks) = operands.split_at_checked(count)?;
    let mut ranks = ranks.iter().copied();
    let root = if op.has_root() { ranks.next() } else { None };
    let destination = if op.sends() { ranks.next() } else { None };
    let source = ranks.next();

    let has_reducer = printer.op.region_count() > 0;
    if op.reduces() && !has_reducer {
        let reduction = attributes::as_bytes(printer.take_attribute("reduction")?)?;
        printer.text(" ");
        printer.text(reduction);
    }
    if op.takes_tensor() {
        printer.text(" ");
        printer.each(tensors, |printer, &tensor| printer.push(Piece::Value(tensor)));
    }
    print_after(printer, " root ", root);
    print_after(printer, " to ", destination);
    print_after(printer, " from ", source);
    print_after(printer, " after ", token);
    printer.push(Piece::AttrDict { keyword: false });
    if op.takes_tensor() {
        printer.text(" : ");
        printer.types(&structure::types(tensors));
    }
    if let Some(mark) = mark_before_results(op, source.is_some()) {
        printer.text(mark);
        printer.types(&results);
    }
    if has_reducer {
        printer.text(" reducer");
        (BODY_WITH_ARGUMENTS.print)(printer)?;
    }
    Some(())
}

fn parse_reducer(op: Op, is_needed: bool, parser: &mut Parser<'_>) -> Parsed<()> {
    let is_allowed = op.facts().family == Family::Collective;
    match (parser.accept("reducer")?, is_allowed) {
        (true, true) => (BODY_WITH_ARGUMENTS.parse)(parser),
        (true, false) => Err(parser.op_error("takes no reducer; name a reduction, such as 'sum'")),
        (false, _) if is_needed => Err(parser.op_error("expected a reduction, such as 'sum'")),
        (false, _) => Ok(()),
    }
}

fn parse_wait(parser: &mut Parser<'_>) -> Parsed<()> {
    let request = parser.operand()?;
    parser.operands.push(request);
    let mut operands = vec![types::tensor(&[], types::integer(parser.context, 32))];
    if parser.accept("overlapping")? {
        parser.expect("(")?;
        parser.operand_list()?;
        parser.expect(":")?;
        operands.extend(parser.types()?);
        parser.expect(")")?;
    }
    let token = parse_token(parser)?;
    parser.attr_dict()?;
    let mut results = if parser.accept(":")? { parser.types()? } else { vec![] };
    operands.extend(token);
    results.extend(token);
    parser.resolve(&operands, &results)
}

fn print_wait<'c>(
    printer: &mut Printer<'c>,
    operands: &[Val<'c>],
    token: Option<Val<'c>>,
    results: &[Type<'c>],
) -> Option<()> {
    let (&request, overlapping) = operands.split_first()?;
    print_after(printer, " ", Some(request));
    if !overlapping.is_empty() {
        printer.text(" overlapping(");
        printer.each(overlapping, |printer, &tensor| printer.push(Piece::Value(tensor)));
        printer.text(" : ");
        printer.types(&structure::types(overlapping));
        printer.text(")");
    }
    print_after(printer, " after ", token);
    printer.push(Piece::AttrDict { keyword: false });
    if !results.is_empty() {
        printer.text(" : ");
        printer.types(results);
    }
    Some(())
}

/// What stands in front of the results' types, if the form spells them.
fn mark_before_results(op: Op, has_source: bool) -> Option<&'static str> {
    match op.facts().results {
        Results::None | Results::InPlace | Results::Request => None,
        Results::Batch if !has_source => None,
        Results::Blocks { .. }
        | Results::Received
        | Results::Batch
        | Results::Number
        | Results::Awaited
        | Results::Declared => Some(if op.takes_tensor() { " -> " } else { " : " }),
    }
}

/// Parses any `after %token`, and gives the token's type.
fn parse_token<'c>(parser: &mut Parser<'c>) -> Parsed<Option<Type<'c>>> {
    if operand_after("after", parser)? { Ok(Some(types::token(parser.context))) } else { Ok(None) }
}

/// Parses a keyword and its operand, and says whether they were there.
fn operand_after(keyword: &str, parser: &mut Parser<'_>) -> Parsed<bool> {
    if !parser.accept(keyword)? {
        return Ok(false);
    }
    let operand = parser.operand()?;
    parser.operands.push(operand);
    Ok(true)
}

fn print_after<'c>(printer: &mut Printer<'c>, keyword: &'static str, operand: Option<Val<'c>>) {
    if let Some(operand) = operand {
        printer.text(keyword);
        printer.push(Piece::Value(operand));
    }
}
