//! The items that a format is made of, and how each parses and prints.

#![forbid(unsafe_code)]

use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use super::signature::Signature;
use super::spelling::Spelling;
use crate::ir::attributes;

/// One part of an op's custom form.
#[derive(Clone, Copy)]
pub enum Item {
    /// Punctuation and keywords. They print as written, and parse with any spacing.
    Text(&'static str),
    /// All the operands, with commas between.
    Operands,
    /// All the operands, in parentheses.
    Arguments,
    /// An inherent attribute.
    Attr(&'static str, Spelling),
    /// Items that stand only where the attribute among them does.
    Optional(&'static [Item]),
    /// The attributes that no other item spells, in braces.
    AttrDict,
    /// The same, after the word `attributes`.
    KeywordAttrDict,
    /// The types of the operands and results.
    Types(Signature),
    /// Syntax that only one op or a few have.
    Special(&'static Special),
}

/// A hand-written item.
pub struct Special {
    /// The inherent attributes that it spells.
    pub attributes: &'static [&'static str],
    pub parse: for<'c> fn(&mut Parser<'c>) -> Parsed<()>,
    /// Gives `None` if the op does not fit this syntax.
    pub print: for<'c> fn(&mut Printer<'c>) -> Option<()>,
}

/// The inherent attributes that the items spell.
pub fn spelled(items: &[Item]) -> Vec<&'static str> {
    let of = |item: &Item| match *item {
        Item::Attr(name, _) => vec![name],
        Item::Optional(items) => spelled(items),
        Item::Special(special) => special.attributes.to_vec(),
        _ => vec![],
    };
    items.iter().flat_map(of).collect()
}

pub fn parse(items: &[Item], parser: &mut Parser<'_>) -> Parsed<()> {
    items.iter().try_for_each(|item| match *item {
        Item::Text(text) => parser.expect(text),
        Item::Operands => parser.operand_list(),
        Item::Arguments => {
            parser.expect("(")?;
            parser.operand_list()?;
            parser.expect(")")
        }
        Item::Attr(name, spelling) => {
            spelling.parse(parser).map(|value| parser.add_attribute(name, value))
        }
        Item::Optional(items) if starts(items, parser) => parse(items, parser),
        Item::Optional(_) => Ok(()),
        Item::AttrDict => parser.attr_dict(),
        Item::KeywordAttrDict if parser.accept("attributes")? => parser.attr_dict(),
        Item::KeywordAttrDict => Ok(()),
        Item::Types(signature) => signature.parse(parser),
        Item::Special(special) => (special.parse)(parser),
    })
}

/// Gives `None` if the op does not fit the items.
pub fn print(items: &[Item], printer: &mut Printer<'_>) -> Option<()> {
    for item in items {
        match *item {
            Item::Text(text) => printer.text(text),
            Item::Operands if printer.operands.is_empty() => {}
            Item::Operands => printer.operands(" ", ""),
            Item::Arguments => printer.operands("(", ")"),
            Item::Attr(name, spelling) => spelling.print(printer.take_attribute(name)?, printer)?,
            Item::Optional(items) => {
                let is_set = |item: &Item| matches!(item, Item::Attr(name, _) if attributes::get(printer.op, name).is_some());
                if items.iter().any(is_set) {
                    print(items, printer)?;
                }
            }
            Item::AttrDict => printer.push(Piece::AttrDict { keyword: false }),
            Item::KeywordAttrDict => printer.push(Piece::AttrDict { keyword: true }),
            Item::Types(signature) => signature.print(printer)?,
            Item::Special(special) => (special.print)(printer)?,
        }
    }
    Some(())
}

/// Whether the text ahead begins an optional group.
fn starts(items: &[Item], parser: &Parser<'_>) -> bool {
    match items {
        [Item::Text(" "), Item::Attr(_, Spelling::Choice(words)), ..] => {
            words.iter().any(|word| parser.sees(word))
        }
        [Item::Text(text), ..] => parser.sees(text),
        _ => false,
    }
}
