//! Named values: the form in which a call's parameters travel in either ABI.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::VERSION;

/// One parameter. In a `backend_config` dictionary these are `i64`, a string and `array<i64>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Int(i64),
    Text(&'a str),
    Ints(&'a [i64]),
}

/// Why a call could not be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "the call has contract version {0}, but this runtime knows versions up to {VERSION}; \
         upgrade hlolink, or lower the source again"
    )]
    Version(i64),
    #[error("the call's parameter '{0}' is missing or invalid")]
    Parameter(&'static str),
    #[error("the call's descriptor is invalid: {0}")]
    Descriptor(String),
}

/// Somewhere to look parameters up. Reading one never allocates, and once inlined compares names
/// of known length.
pub trait Params<'a> {
    fn get(&self, name: &str) -> Option<Value<'a>>;

    #[inline(always)]
    fn int(&self, name: &'static str) -> Result<i64, DecodeError> {
        match self.get(name) {
            Some(Value::Int(value)) => Ok(value),
            _ => Err(DecodeError::Parameter(name)),
        }
    }

    #[inline(always)]
    fn optional_text(&self, name: &'static str) -> Result<Option<&'a str>, DecodeError> {
        match self.get(name) {
            Some(Value::Text(text)) => Ok(Some(text)),
            None => Ok(None),
            Some(_) => Err(DecodeError::Parameter(name)),
        }
    }

    #[inline(always)]
    fn text(&self, name: &'static str) -> Result<&'a str, DecodeError> {
        self.optional_text(name)?.ok_or(DecodeError::Parameter(name))
    }

    #[inline(always)]
    fn parsed<T: FromStr>(&self, name: &'static str) -> Result<T, DecodeError> {
        self.text(name)?.parse().map_err(|_| DecodeError::Parameter(name))
    }

    /// A list. An empty one does not travel, so a missing one is empty.
    #[inline(always)]
    fn ints(&self, name: &'static str) -> Result<&'a [i64], DecodeError> {
        match self.get(name) {
            Some(Value::Ints(values)) => Ok(values),
            None => Ok(&[]),
            Some(_) => Err(DecodeError::Parameter(name)),
        }
    }
}

/// The parameters as a legacy descriptor holds them: a JSON object, sorted by name.
pub(crate) fn to_json(params: &[(&str, Value<'_>)]) -> String {
    let sorted: BTreeMap<_, _> = params.iter().copied().collect();
    serde_json::to_string(&sorted).expect("every key is a string")
}

pub(crate) fn check_version(version: i64) -> Result<(), DecodeError> {
    if (1..=VERSION).contains(&version) { Ok(()) } else { Err(DecodeError::Version(version)) }
}
