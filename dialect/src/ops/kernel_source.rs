//! Checks what a `kernel.source` adds to its compiler's command. None of it can pass for a flag.

#![forbid(unsafe_code)]

use melior::ir::{Attribute, AttributeLike};

use super::text;
use crate::ir::{Error, Op, attributes};

#[derive(Clone, Debug, Default)]
pub struct SourceOptions<'c> {
    /// Each macro as `NAME=value`.
    pub defines: Vec<String>,
    pub include_dirs: Vec<&'c str>,
    pub libraries: Vec<Library<'c>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Library<'c> {
    /// One that the linker looks for, such as `openblas`.
    Name(&'c str),
    File(&'c str),
}

impl<'c> SourceOptions<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let libraries = strings(op, "libraries")?;
        // C45
        if !libraries.is_empty() && text(op, "language")? == Some("cuda") {
            return Err(Error::new(op, "cannot link CUDA code with 'libraries'"));
        }
        let library = |text| {
            let rule = "a name such as \"openblas\", or the path of a .so or .a file";
            library(text).ok_or_else(|| {
                Error::new(op, format!("expects a library to be {rule}, got {text:?}"))
            })
        };
        Ok(Self {
            defines: defines(op)?,
            include_dirs: strings(op, "include_dirs")?,
            libraries: libraries.into_iter().map(library).collect::<Result<_, _>>()?,
        })
    }
}

/// Checks C44.
fn defines(op: Op<'_>) -> Result<Vec<String>, Error<'_>> {
    let Some(given) = attributes::get(op, "defines") else { return Ok(Vec::new()) };
    let entries = attributes::as_dictionary(given).ok_or_else(|| {
        Error::new(op, format!("expects 'defines' to be a dictionary, got {given}"))
    })?;
    let define = |(name, value): (&str, Attribute<'_>)| {
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_identifier {
            return Err(Error::new(op, format!("defines {name:?}, which is no C identifier")));
        }
        let text = macro_text(value).ok_or_else(|| {
            let rule = "an integer, a flag or a string of one line";
            Error::new(op, format!("expects the macro {name} to be {rule}, got {value}"))
        })?;
        Ok(format!("{name}={text}"))
    };
    entries.into_iter().map(define).collect()
}

fn macro_text(value: Attribute<'_>) -> Option<String> {
    if value.is_unit() {
        return Some("1".into());
    }
    let number =
        attributes::as_bool(value).map(i64::from).or_else(|| attributes::as_any_int(value));
    let line = attributes::as_str(value).filter(|text| !text.contains(['\0', '\n', '\r']));
    number.map(|number| number.to_string()).or(line.map(Into::into))
}

/// Checks C45.
fn strings<'c>(op: Op<'c>, name: &str) -> Result<Vec<&'c str>, Error<'c>> {
    let Some(given) = attributes::get(op, name) else { return Ok(Vec::new()) };
    let string =
        |item| attributes::as_str(item).filter(|text| !text.is_empty() && !text.contains('\0'));
    attributes::as_list(given).and_then(|list| list.into_iter().map(string).collect()).ok_or_else(
        || {
            Error::new(
                op,
                format!("expects '{name}' to list non-empty strings with no NUL, got {given}"),
            )
        },
    )
}

/// Checks C45.
fn library(text: &str) -> Option<Library<'_>> {
    let unversioned =
        text.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    if text.ends_with(".a") || unversioned.ends_with(".so") {
        return Some(Library::File(text));
    }
    let is_name = text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_+.-".contains(letter));
    is_name.then_some(Library::Name(text))
}
