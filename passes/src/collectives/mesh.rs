//! Reads meshes and their axes. They are read as text, which a real dialect and a syntax-only one both give.

use hlolink_dialect::ir::{Op, attributes};
use hlolink_grid::{Groups, MeshAxis};
use melior::ir::Attribute;
use melior::ir::operation::OperationLike;

use crate::symbols::Symbols;

#[derive(PartialEq)]
pub struct Mesh {
    /// Each axis's name and size, from major to minor.
    pub axes: Vec<(String, i64)>,
    devices: hlolink_grid::Mesh,
}

/// What matters in an attribute's text.
#[derive(PartialEq)]
enum Token {
    Name(String),
    Symbol(String),
    Number(i64),
    Word(String),
    /// A `{`, as begins a dimension of a sharding.
    Open,
}

impl Mesh {
    /// The mesh that a sharding or a list of replica groups names first, or spells out.
    pub fn in_attribute<'c>(
        user: Op<'c>,
        value: Attribute<'c>,
        symbols: &Symbols<'c>,
    ) -> Option<Self> {
        let mut tokens = tokens(value);
        if let Some(Token::Symbol(name)) =
            tokens.iter().find(|token| matches!(token, Token::Symbol(_)))
        {
            let name = attributes::as_bytes(attributes::string(user.context(), name))?;
            tokens = self::tokens(attributes::get(symbols.find(user, name)?, "mesh")?);
        } else if let Some(end) = last_axes(&tokens) {
            tokens.truncate(end);
        }
        let ids = tokens.iter().position(|token| *token == Token::Word("device_ids".into()));
        let ids = tokens.split_off(ids.unwrap_or(tokens.len()));
        let size = |(name, numbers): (String, Vec<i64>)| {
            Some((name, numbers.first().copied().filter(|&size| size > 0)?))
        };
        let axes: Vec<_> = named(&tokens).into_iter().map(size).collect::<Option<_>>()?;
        let sizes = Vec::from_iter(axes.iter().map(|(_, size)| *size));
        let count = sizes.iter().try_fold(1i64, |count, &size| count.checked_mul(size))?;
        let devices = hlolink_grid::Mesh::new(sizes, numbers(&ids).take(count as usize).collect())?;
        Some(Self { axes, devices })
    }

    /// The devices that differ only along the axes of a `#stablehlo.replica_group_mesh_axes`.
    pub fn groups(&self, value: Attribute<'_>) -> Option<Groups> {
        let tokens = tokens(value);
        let axis = |(name, part): (String, Vec<i64>)| {
            let index = self.axes.iter().position(|axis| axis.0 == name)?;
            let part = if part.is_empty() { None } else { Some(part.try_into().ok()?) };
            Some(MeshAxis { index, part })
        };
        let axes: Vec<_> =
            named(&tokens[last_axes(&tokens)?..]).into_iter().map(axis).collect::<Option<_>>()?;
        self.devices.groups(&axes)
    }
}

/// The axes that split each dimension of a tensor, without those of size 1. `None` leaves it open.
pub type Layout = Option<Vec<(usize, String)>>;

impl Mesh {
    /// The layout of a sharding, or of each in a list of them.
    pub fn layouts(&self, value: Attribute<'_>) -> Vec<Layout> {
        let tokens = tokens(value);
        let layout = |sharding: &[Token]| {
            let is_open = sharding.contains(&Token::Word("?".into()));
            let dims =
                sharding.split(|token| matches!(token, Token::Word(_))).next().unwrap_or_default();
            let dims = dims.split(|token| *token == Token::Open).skip(1).enumerate();
            let all = dims
                .flat_map(|(dim, axes)| named(axes).into_iter().map(move |(name, _)| (dim, name)));
            (!is_open)
                .then(|| all.filter(|(_, name)| !self.axes.contains(&(name.clone(), 1))).collect())
        };
        tokens.split(|token| matches!(token, Token::Symbol(_))).skip(1).map(layout).collect()
    }
}

/// The names in quotes, as of `manual_axes`.
pub fn names(value: Attribute<'_>) -> Vec<String> {
    named(&tokens(value)).into_iter().map(|(name, _)| name).collect()
}

/// The first number, as of a `channel_handle`.
pub fn first_number(value: Attribute<'_>) -> Option<i64> {
    numbers(&tokens(value)).next()
}

fn last_axes(tokens: &[Token]) -> Option<usize> {
    tokens.iter().rposition(|token| *token == Token::Word("axes".into()))
}

fn numbers(tokens: &[Token]) -> impl Iterator<Item = i64> {
    tokens
        .iter()
        .filter_map(|token| if let Token::Number(number) = token { Some(*number) } else { None })
}

/// Each name, with the numbers between it and the next.
fn named(tokens: &[Token]) -> Vec<(String, Vec<i64>)> {
    let runs = tokens.chunk_by(|_, next| !matches!(next, Token::Name(_)));
    runs.filter_map(|run| {
        if let Token::Name(name) = &run[0] {
            Some((name.clone(), numbers(run).collect()))
        } else {
            None
        }
    })
    .collect()
}

/// MLIR prints a quote within a string in hexadecimal, so quotes alternate.
fn tokens(value: Attribute<'_>) -> Vec<Token> {
    let (text, mut tokens) = (value.to_string(), Vec::new());
    for (index, piece) in text.split('"').enumerate() {
        if index % 2 == 1 {
            let is_symbol = tokens.pop_if(|last| *last == Token::Symbol(String::new())).is_some();
            tokens.push(if is_symbol {
                Token::Symbol(piece.into())
            } else {
                Token::Name(piece.into())
            });
            continue;
        }
        let piece = piece.replace('{', " { ").replace('?', " ? ");
        let words =
            piece.split(|letter: char| !letter.is_alphanumeric() && !"_$.@-{?".contains(letter));
        tokens.extend(words.filter(|word| !word.is_empty()).map(|word| {
            match (word.strip_prefix('@'), word.parse()) {
                (Some(symbol), _) => Token::Symbol(symbol.into()),
                (_, Ok(number)) => Token::Number(number),
                _ if word == "{" => Token::Open,
                _ => Token::Word(word.into()),
            }
        }));
    }
    tokens
}
