//! Checks the ops that declare a kernel.

#![forbid(unsafe_code)]

use hlolink_contract::{Convention, Platform};
use melior::ir::Attribute;

use super::{KernelFunc, text};
use crate::ir::{Error, Op, attributes, structure};

/// A valid op that `kernel.call` can call.
#[derive(Debug)]
pub enum Declaration<'c> {
    Extern {
        library: Option<&'c str>,
        symbol: &'c str,
        convention: Convention,
    },
    Source(Source<'c>),
    Taichi {
        path: &'c str,
        symbol: Option<&'c str>,
    },
    Func(KernelFunc<'c>),
    /// Its attribute for each platform is named after the platform.
    Variants,
    Binary(Binary<'c>),
}

/// A valid `kernel.source`.
#[derive(Clone, Copy, Debug)]
pub struct Source<'c> {
    pub language: Language,
    pub text: SourceText<'c>,
    pub symbol: &'c str,
    pub convention: Convention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Cuda,
}

#[derive(Clone, Copy, Debug)]
pub enum SourceText<'c> {
    File(&'c str),
    Inline(&'c str),
}

/// A valid `kernel.binary`.
#[derive(Clone, Debug)]
pub struct Binary<'c> {
    pub code: &'c [u8],
    /// The same, as the `value` of a `stablehlo.constant`.
    pub constant: Attribute<'c>,
    pub platform: Platform,
    pub features: &'c str,
    pub entries: &'c str,
    /// Without them, each call gives its own launch.
    pub steps: Option<Vec<i64>>,
    pub scratch_bytes: i64,
    pub symbol: &'c str,
    pub convention: Convention,
}

impl<'c> Declaration<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let symbol = || match text(op, "symbol")? {
            Some(symbol) => Ok(symbol),
            None => text(op, "sym_name").map(Option::unwrap_or_default),
        };
        let conventions = [
            ("hlolink", Convention::Hlolink),
            ("xla", Convention::Xla),
            ("taichi", Convention::Taichi),
            ("cuda", Convention::Cuda),
        ];
        let convention = || choice(op, "convention", &conventions[..2]);
        let languages = [("c", Language::C), ("c++", Language::Cpp), ("cuda", Language::Cuda)];
        Ok(match structure::name(op) {
            "kernel.extern" => Self::Extern {
                convention: convention()?,
                symbol: symbol()?,
                library: text(op, "library")?,
            },
            "kernel.source" => Self::Source(Source {
                language: choice(op, "language", &languages)?,
                // C25
                text: match (text(op, "file")?, text(op, "text")?) {
                    (Some(file), None) => SourceText::File(file),
                    (None, Some(text)) => SourceText::Inline(text),
                    _ => return Err(Error::new(op, "needs either 'file' or 'text'")),
                },
                symbol: symbol()?,
                convention: convention()?,
            }),
            "kernel.taichi" => Self::Taichi {
                path: text(op, "path")?.unwrap_or_default(),
                symbol: text(op, "symbol")?,
            },
            "kernel.func" => Self::Func(KernelFunc::read(op)?),
            // C28
            "kernel.variants" => {
                let names: Vec<_> = Platform::ALL.iter().map(|platform| platform.name()).collect();
                if names.iter().all(|name| attributes::get(op, name).is_none()) {
                    let names = names.join("' or for '");
                    return Err(Error::new(op, format!("needs a kernel for '{names}'")));
                }
                Self::Variants
            }
            "kernel.binary" => {
                // C30
                let constant = attributes::get(op, "code");
                let (constant, code) = constant
                    .zip(constant.and_then(attributes::as_byte_tensor))
                    .ok_or_else(|| {
                        Error::new(op, "expects 'code' to be compiled code, as a dense list of ui8")
                    })?;
                let platforms: Vec<_> =
                    Platform::ALL.iter().map(|&platform| (platform.name(), platform)).collect();
                Self::Binary(Binary {
                    code,
                    constant,
                    platform: choice(op, "platform", &platforms)?,
                    features: text(op, "features")?.unwrap_or_default(),
                    entries: text(op, "entries")?.unwrap_or_default(),
                    steps: attributes::get(op, "steps").and_then(attributes::as_i64_array),
                    scratch_bytes: attributes::get(op, "scratch_bytes")
                        .and_then(attributes::as_number)
                        .unwrap_or(0),
                    symbol: symbol()?,
                    convention: choice(op, "convention", &conventions)?,
                })
            }
            _ => return Err(Error::new(op, "does not declare a kernel")),
        })
    }

    /// Checks that `found`, which the symbol in this attribute of `user` resolved to, is a kernel (C29).
    pub fn named_by(
        user: Op<'c>,
        attribute: &str,
        found: Option<Op<'c>>,
    ) -> Result<Op<'c>, Error<'c>> {
        let name =
            || attributes::get(user, attribute).map(|name| name.to_string()).unwrap_or_default();
        let is_call = structure::name(user) == "kernel.call";
        let verb = if is_call { "calls" } else { "names" };
        let fault = match found.map(|kernel| (kernel, structure::name(kernel))) {
            Some((_, "kernel.variants")) if !is_call => {
                format!("names {}, which has variants itself", name())
            }
            Some((kernel, kind)) if kind.starts_with("kernel.") => return Ok(kernel),
            Some((_, kind)) => format!("{verb} {}, which is a '{kind}', not a kernel", name()),
            None => format!("{verb} the unknown kernel {}", name()),
        };
        Err(Error::new(user, fault))
    }
}

/// A string attribute with a few values, of which the first is the default (C24).
fn choice<'c, T: Copy>(op: Op<'c>, name: &str, choices: &[(&str, T)]) -> Result<T, Error<'c>> {
    let given = text(op, name)?.unwrap_or(choices[0].0);
    choices.iter().find(|choice| choice.0 == given).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        Error::new(op, format!("has the unknown {name} '{given}'; expected {}", names.join(" or ")))
    })
}
