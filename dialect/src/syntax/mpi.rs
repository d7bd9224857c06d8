//! The one custom form of all `mpi` ops, whose parts the contract's table of ops selects:
//! `[reduction] [%x, ...] [to %d] [from %s] [after %token] attr-dict [: types [-> types]]`.

#![forbid(unsafe_code)]

use hlolink_contract::{Op, Results};
use melior::ir::ValueLike;

use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use crate::ir::{attributes, structure, types};
use crate::ops::tensor_count;

pub fn parse(op: Op, parser: &mut Parser<'_>) -> Parsed<()> {
    let context = parser.context;
    if op.reduces() {
        if parser.sees("%") {
            return Err(parser.error("expected a reduction, such as 'sum'"));
        }
        let reduction = attributes::string(context, &parser.word()?);
        parser.add_attribute("reduction", reduction);
    }
    if op.takes_tensor() {
        parser.operand_list()?;
    }
    if op.sends() && !operand_after("to", parser)? {
        return Err(parser.error("expected 'to' and a destination"));
    }
    let has_source = op.receives() && operand_after("from", parser)?;
    let mut token = None;
    if op.communicates() && operand_after("after", parser)? {
        token = Some(types::token(context));
    }
    parser.attr_dict()?;

    let mut operands = Vec::new();
    if op.takes_tensor() {
        parser.expect(":")?;
        operands = parser.types()?;
    }
    let mut results = Vec::new();
    if let Some(mark) = mark_before_results(op, has_source) {
        parser.expect(mark)?;
        results = parser.types()?;
    } else if op.works_in_place() {
        results.clone_from(&operands);
    }
    // The text does not spell the types of the operands that follow a keyword.
    let peers = |count: usize| {
        let dims = if op.is_batch() { vec![count as i64] } else { vec![] };
        types::tensor(&dims, types::integer(context, 32))
    };
    if op.sends() {
        operands.push(peers(operands.len()));
    }
    if has_source {
        operands.push(peers(results.len()));
    }
    operands.extend(token);
    results.extend(token);
    parser.resolve(&operands, &results)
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
    let count = tensor_count(op, operands.len(), results.len());
    let (tensors, peers) = operands.split_at_checked(count)?;
    let mut peers = peers.iter().copied();
    let destination = if op.sends() { peers.next() } else { None };
    let source = peers.next();

    if op.reduces() {
        let reduction = attributes::as_bytes(printer.take_attribute("reduction")?)?;
        printer.text(" ");
        printer.text(reduction);
    }
    if op.takes_tensor() {
        printer.text(" ");
        printer.each(tensors, |printer, &tensor| printer.push(Piece::Value(tensor)));
    }
    for (keyword, operand) in [(" to ", destination), (" from ", source), (" after ", token)] {
        if let Some(operand) = operand {
            printer.text(keyword);
            printer.push(Piece::Value(operand));
        }
    }
    printer.push(Piece::AttrDict { keyword: false });
    if op.takes_tensor() {
        printer.text(" : ");
        printer.types(&structure::types(tensors));
    }
    if let Some(mark) = mark_before_results(op, source.is_some()) {
        printer.text(mark);
        printer.types(&results);
    }
    Some(())
}

/// What stands in front of the results' types, if the form spells them.
fn mark_before_results(op: Op, has_source: bool) -> Option<&'static str> {
    match op.facts().results {
        Results::None | Results::InPlace => None,
        Results::Batch if !has_source => None,
        Results::Blocks { .. }
        | Results::Received
        | Results::Batch
        | Results::Number
        | Results::Declared => Some(if op.takes_tensor() { " -> " } else { " : " }),
    }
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
