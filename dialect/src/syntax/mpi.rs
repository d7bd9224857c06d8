//! The one custom form of all `mpi` ops:
//! `[reduction] [%x, ...] [to %d] [from %s] [after %token] attr-dict [: types [-> type]]`.

use hlolink_contract::Op;
use melior::ir::{Type, ValueLike};

use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use crate::ir::{attributes, types};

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
    let mut implied: Vec<Type<'_>> = Vec::new();
    let mut keyword = |parser: &mut Parser<'_>, word, is_allowed: bool, r#type: &dyn Fn() -> _| {
        let is_there = is_allowed && parser.accept(word)?;
        if is_there {
            let operand = parser.operand()?;
            parser.operands.push(operand);
            implied.push(r#type());
        }
        Ok(is_there)
    };
    let peer = || types::tensor(&[], types::integer(context, 32));
    if op.sends() && !keyword(parser, "to", true, &peer)? {
        return Err(parser.error("expected 'to' and a destination"));
    }
    keyword(parser, "from", op.receives(), &peer)?;
    let is_threaded = keyword(parser, "after", op.communicates(), &|| types::token(context))?;
    parser.attr_dict()?;

    let listed = if op == Op::Barrier {
        vec![]
    } else {
        parser.expect(":").and_then(|()| parser.types())?
    };
    let mut results = match op {
        _ if op.changes_type() => parser.expect("->").and_then(|()| parser.types())?,
        Op::Send => vec![],
        _ => listed.clone(),
    };
    results.extend(implied.last().filter(|_| is_threaded));
    let operands = if op.takes_tensor() { [listed, implied].concat() } else { implied };
    parser.resolve(&operands, &results)
}

/// The op has been verified.
pub fn print(op: Op, printer: &mut Printer<'_>) -> Option<()> {
    let (mut operands, (_, mut results)) = (printer.take_operands(), printer.take_types());
    let token = operands.last().copied().filter(|last| types::is_token(last.r#type()));
    if token.is_some() {
        operands.pop().and(results.pop())?;
    }
    let count = if op == Op::Allreduce { operands.len() } else { op.takes_tensor().into() };
    let (tensors, peers) = operands.split_at_checked(count)?;

    if op.reduces() {
        let reduction = attributes::as_bytes(printer.take_attribute("reduction")?)?;
        printer.text(" ");
        printer.text(reduction);
    }
    printer.text(if tensors.is_empty() { "" } else { " " });
    printer.each(tensors, |printer, &tensor| printer.push(Piece::Value(tensor)));
    let words =
        [(" to ", op.sends()), (" from ", op.receives())].into_iter().filter(|&(_, has)| has);
    for (word, value) in
        words.map(|(word, _)| word).zip(peers).chain([" after "].into_iter().zip(&token))
    {
        printer.text(word);
        printer.push(Piece::Value(*value));
    }
    printer.push(Piece::AttrDict { keyword: false });
    printer.text(if op == Op::Barrier { "" } else { " : " });
    printer.types(&crate::ir::structure::types(tensors));
    if op.changes_type() || !op.takes_tensor() {
        printer.text(if op.changes_type() { " -> " } else { "" });
        printer.types(&results);
    }
    Some(())
}
