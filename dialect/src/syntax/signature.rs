//! The ways in which a custom form gives its operand and result types.

#![forbid(unsafe_code)]

use melior::ir::Type;

use super::parser::{Parsed, Parser};
use super::printer::{Piece, Printer};
use crate::ir::types;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signature {
    /// `: (A, B) -> C`. `Same`, `Select` and `Complex` fall back on it.
    Function,
    /// `: A`, for every operand and the result.
    Same,
    /// `: P, A`, for the predicate, and for the other operands and the result.
    Select,
    /// `: A`, for a complex result; the operands are its parts.
    Complex,
    /// `: tuple<A, B>`, for the result; the operands are its members.
    Tuple,
    /// `: A, B`, for both the operands and the results; `()` if there are none.
    Pairwise,
    /// `: A, B`, for the operands; nothing if there are none.
    OperandsOnly,
    /// `: A`, for the result.
    OneResult,
    /// `: A, B -> C`.
    Arrow,
}

type Sides<'c> = (Vec<Type<'c>>, Vec<Type<'c>>);

impl Signature {
    pub fn parse(self, parser: &mut Parser<'_>) -> Parsed<()> {
        let (operands, results) = self.parse_sides(parser)?;
        parser.resolve(&operands, &results)
    }

    /// Parses the types, and leaves it to the caller to resolve the operands.
    pub fn parse_sides<'c>(self, parser: &mut Parser<'c>) -> Parsed<Sides<'c>> {
        let count = parser.operands.len();
        match self {
            Self::Pairwise if count == 0 => return parser.expect("()").map(|()| Sides::default()),
            Self::OperandsOnly if count == 0 => return Ok(Sides::default()),
            _ => parser.expect(":")?,
        }
        let listed = parser.types()?;
        let sides = match (self, &listed[..]) {
            (Self::Arrow, _) => {
                parser.expect("->")?;
                let results = if parser.sees("(") {
                    parser.list(["(", ")"], Parser::r#type)?
                } else {
                    vec![parser.r#type()?]
                };
                Some((listed, results))
            }
            (Self::Function | Self::Same | Self::Select | Self::Complex, &[only]) => {
                types::signature(only).or_else(|| self.expand(&listed, count))
            }
            _ => self.expand(&listed, count),
        };
        sides.ok_or_else(|| parser.op_error(&format!("expected {}", self.description())))
    }

    pub fn print(self, printer: &mut Printer<'_>) -> Option<()> {
        let (operands, results) = printer.take_types();
        let short = match self {
            Self::Function | Self::Arrow => None,
            Self::Select => operands.get(..2),
            Self::Pairwise | Self::OperandsOnly => Some(&operands[..]),
            Self::Same | Self::Complex | Self::Tuple | Self::OneResult => Some(&results[..]),
        };
        // The short form serves only if parsing it gives these types back.
        let is_exact = |short: &&[Type<'_>]| match (self, short) {
            (Self::Same, [only]) => {
                operands.iter().all(|operand| operand == only) && !is_function(only)
            }
            _ => self
                .expand(short, operands.len())
                .is_some_and(|sides| *sides.0 == *operands && *sides.1 == *results),
        };
        match (self, short.filter(is_exact)) {
            (Self::Pairwise, Some([])) => printer.text("()"),
            (_, Some([])) => {}
            (_, Some(short)) => {
                printer.text(" : ");
                printer.types(short);
            }
            (Self::Arrow, None) if operands.is_empty() || operands.iter().any(is_function) => {
                return None;
            }
            (Self::Function | Self::Same | Self::Select | Self::Complex | Self::Arrow, None) => {
                let [open, arrow] =
                    if self == Self::Arrow { [" : ", " -> "] } else { [" : (", ") -> "] };
                printer.text(open);
                printer.types(&operands);
                printer.text(arrow);
                print_results(printer, &results);
            }
            _ => return None,
        }
        Some(())
    }

    /// The types that a short form stands for.
    fn expand<'c>(self, listed: &[Type<'c>], operands: usize) -> Option<Sides<'c>> {
        Some(match (self, listed) {
            (Self::Same, &[all]) => (vec![all; operands], vec![all]),
            (Self::Select, &[predicate, value]) => (vec![predicate, value, value], vec![value]),
            (Self::Complex, &[result]) => {
                let part = types::complex_part(types::shape(result)?.1)?;
                (vec![types::with_element(result, part)?; 2], vec![result])
            }
            (Self::Tuple, &[tuple]) => (types::tuple_members(tuple)?, vec![tuple]),
            (Self::Pairwise, _) => (listed.into(), listed.into()),
            (Self::OperandsOnly, _) => (listed.into(), vec![]),
            (Self::OneResult, &[result]) => (vec![], vec![result]),
            _ => return None,
        })
    }

    fn description(self) -> &'static str {
        match self {
            Self::Same => "one type or a function type",
            Self::Select => "two types or a function type",
            Self::Complex => "a tensor of complex numbers or a function type",
            Self::Tuple => "a tuple type",
            Self::OneResult => "one type",
            _ => "a function type",
        }
    }
}

fn is_function(r#type: &Type<'_>) -> bool {
    melior::ir::TypeLike::is_function(r#type)
}

fn print_results<'c>(printer: &mut Printer<'c>, results: &[Type<'c>]) {
    match results {
        [only] if !is_function(only) => printer.push(Piece::Type(*only)),
        _ => {
            printer.text("(");
            printer.types(results);
            printer.text(")");
        }
    }
}
