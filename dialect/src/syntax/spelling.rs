//! The short spellings that custom forms give to attributes.

#![forbid(unsafe_code)]

use melior::ir::{Attribute, AttributeLike};

use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use super::text::{between, is_word, join};
use crate::ir::{attributes, types};

#[derive(Clone, Copy)]
pub enum Spelling {
    /// `1`, for `1 : i64`.
    I64,
    /// `1`, for `1 : i32`.
    I32,
    /// `true`.
    Bool,
    /// `[1, 2]`, for `array<i64: 1, 2>`.
    Dims,
    /// `[true, false]` or `[1, 0]`, for `array<i1: true, false>`.
    Bools,
    /// `[[1, 2]]`, for `dense<[[1, 2]]> : tensor<1x2xi64>`.
    Pairs,
    /// `"text"`.
    Quoted,
    /// `@name`, for `"name"`.
    Symbol,
    /// One of these words, for its position as an `i32`.
    Choice(&'static [&'static str]),
    /// `EQ`, for `#dialect<mnemonic EQ>`.
    Enum(&'static str),
    /// `[HIGH, HIGH]`, for a list of those.
    Enums(&'static str),
    /// `<...>`, `[...]` or `{...}`, for the attribute whose mnemonic stands straight before it.
    Body(&'static str),
    /// `[...]`, for `#dialect.mnemonic<[...]>`.
    Wrapped(&'static str),
    /// `[b, 0, f]x[0, i, o]->[b, 0, f]`, for `#stablehlo.conv<...>`.
    ConvDimensions,
}

pub const SQUARE: [&str; 2] = ["[", "]"];

impl Spelling {
    pub fn parse<'c>(self, parser: &mut Parser<'c>) -> Parsed<Attribute<'c>> {
        let (context, dialect) = (parser.context, parser.dialect);
        let opaque = |parts: &[&[u8]]| attributes::opaque(context, dialect, &parts.concat());
        Ok(match self {
            // An attribute may also stand in full, or as an alias.
            _ if parser.sees("#") && !matches!(self, Self::Symbol) => parser.untyped_attribute()?,
            Self::I64 => attributes::int(context, 64, parser.integer()?),
            Self::I32 => {
                let value = i32::try_from(parser.integer()?)
                    .map_err(|_| parser.error("expected a 32-bit integer"))?;
                attributes::int(context, 32, value.into())
            }
            Self::Bool => attributes::boolean(context, boolean(parser)?),
            Self::Dims => attributes::i64_array(context, &parser.list(SQUARE, Parser::integer)?),
            Self::Bools => attributes::bool_array(context, &parser.list(SQUARE, boolean)?),
            Self::Pairs => {
                let pairs = parser.list(SQUARE, |parser| {
                    let pair = <[i64; 2]>::try_from(parser.list(SQUARE, Parser::integer)?);
                    pair.map_err(|_| parser.error("expected a pair of integers"))
                })?;
                attributes::i64_tensor(
                    &[pairs.len() as i64, 2],
                    types::integer(context, 64),
                    pairs.as_flattened(),
                )
            }
            Self::Quoted if parser.sees("\"") => parser.untyped_attribute()?,
            Self::Quoted => return Err(parser.error("expected a string")),
            Self::Symbol => parser.symbol()?,
            Self::Choice(words) => {
                let word = parser.word_or_string()?;
                let position = words.iter().position(|&known| known == word);
                let position = position
                    .ok_or_else(|| parser.op_error(&format!("expected one of {}", join(words))))?;
                attributes::int(context, 32, position as i64)
            }
            Self::Enum(mnemonic) => {
                opaque(&[mnemonic.as_bytes(), b" ", parser.word_or_string()?.as_bytes()])
            }
            Self::Enums(mnemonic) => attributes::list(
                context,
                &parser.list(SQUARE, |parser| Self::Enum(mnemonic).parse(parser))?,
            ),
            Self::Body(mnemonic) => opaque(&[mnemonic.as_bytes(), &parser.group()?]),
            Self::Wrapped(mnemonic) => opaque(&[mnemonic.as_bytes(), b"<", &parser.group()?, b">"]),
            Self::ConvDimensions => {
                let input = parser.group()?;
                let kernel = parser.expect("x").and_then(|()| parser.group())?;
                let output = parser.expect("->").and_then(|()| parser.group())?;
                opaque(&[b"conv<", &input, b"x", &kernel, b"->", &output, b">"])
            }
        })
    }

    /// Gives `None` if the spelling cannot say this attribute.
    pub fn print<'c>(self, value: Attribute<'c>, printer: &mut Printer<'c>) -> Option<()> {
        let body = |mnemonic: &str| {
            attributes::as_opaque(value, printer.dialect)?.strip_prefix(mnemonic.as_bytes())
        };
        match self {
            Self::I64 => printer.string(attributes::as_int(value, 64)?.to_string()),
            Self::I32 => printer.string(attributes::as_int(value, 32)?.to_string()),
            Self::Bool => printer.string(attributes::as_bool(value)?.to_string()),
            Self::Dims => printer.string(format!("[{}]", join(attributes::as_i64_array(value)?))),
            Self::Bools => printer.string(format!("[{}]", join(attributes::as_bool_array(value)?))),
            Self::Pairs => {
                let (_, values) = attributes::as_i64_tensor(value)
                    .filter(|(dims, _)| matches!(dims[..], [_, 2]))?;
                printer.string(format!(
                    "[{}]",
                    join(values.chunks(2).map(|pair| format!("[{}]", join(pair))))
                ));
            }
            Self::Quoted => printer.push(Piece::Attribute(plain_string(value).map(|_| value)?)),
            Self::Symbol => {
                printer.push(Piece::Symbol(plain_string(value).filter(|name| !name.is_empty())?))
            }
            Self::Choice(words) => {
                printer.text(*words.get(usize::try_from(attributes::as_int(value, 32)?).ok()?)?)
            }
            Self::Enum(mnemonic) => {
                let word = body(mnemonic)?.strip_prefix(b" ")?;
                let is_keyword =
                    word.first()?.is_ascii_alphabetic() && word.iter().all(|&byte| is_word(byte));
                printer.text(is_keyword.then_some(word)?);
            }
            Self::Enums(mnemonic) => {
                printer.text("[");
                let mut fits = Some(());
                printer.each(attributes::as_list(value)?, |printer, item| {
                    fits = fits.and(Self::Enum(mnemonic).print(item, printer));
                });
                printer.text("]");
                fits?;
            }
            Self::Body(mnemonic) => printer.text(body(mnemonic).filter(|body| is_bracketed(body))?),
            Self::Wrapped(mnemonic) => {
                printer.text(between(body(mnemonic)?, "<", ">").filter(|body| is_bracketed(body))?);
            }
            Self::ConvDimensions => {
                printer.text(between(body("conv")?, "<", ">").filter(|body| is_bracketed(body))?)
            }
        }
        Some(())
    }
}

fn boolean(parser: &mut Parser<'_>) -> Parsed<bool> {
    for (word, value) in [("true", true), ("false", false)] {
        if parser.accept(word)? {
            return Ok(value);
        }
    }
    if parser.sees_digit() {
        return parser.integer().map(|number| number != 0);
    }
    Err(parser.error("expected 'true' or 'false'"))
}

/// The bytes of a string that has no `: type` after it.
fn plain_string<'c>(value: Attribute<'c>) -> Option<&'c [u8]> {
    attributes::as_bytes(value).filter(|&bytes| attributes::string(value.context(), bytes) == value)
}

fn is_bracketed(body: &[u8]) -> bool {
    matches!(body, [b'<', .., b'>'] | [b'[', .., b']'] | [b'{', .., b'}'])
}
