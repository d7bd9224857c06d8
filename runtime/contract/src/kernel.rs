//! The parameters of a kernel call.

use strum::{Display, EnumString, IntoStaticStr};

use crate::{DecodeError, Params, Value};

/// The function that is called in embedded code that is a relocatable object.
pub const OBJECT_ENTRY: &str = "hlolink.entry";

/// A call of a native function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel<'a> {
    pub code: Code<'a>,
    pub symbol: &'a str,
    pub convention: Convention,
    /// For each result, the operand whose value it starts with, or one of the constants below.
    pub initial: &'a [i64],
    /// Whether the module communicates. A failure there makes XLA skip calls that peers wait for.
    pub amid_communication: bool,
}

/// Where a kernel's code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code<'a> {
    /// The host registers the function.
    Hosted,
    /// In a library, named as the source spelled it.
    Library(&'a str),
    /// In the call's last tensor operand: a packed Taichi kernel in that convention, and else an ELF
    /// shared library or relocatable object.
    Embedded {
        /// The [`digest`] of those bytes.
        digest: &'a str,
        /// The [`crate::cpu`] features that the code needs, separated by commas.
        features: &'a str,
    },
}

/// How a kernel is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Convention {
    /// `int f(const hlolink_call *)`, from `hlolink.h`.
    #[default]
    Hlolink,
    /// `void f(void *out, void **in)`.
    Xla,
    /// Through Taichi's C API.
    Taichi,
}

/// The name of embedded code: the first half of its BLAKE3 hash, in hexadecimal.
pub fn digest(code: &[u8]) -> String {
    blake3::hash(code).to_hex()[..32].into()
}

impl<'a> Kernel<'a> {
    /// The result starts as zeros.
    pub const ZEROED: i64 = -1;
    /// The result starts as whatever XLA left in its buffer.
    pub const UNINITIALIZED: i64 = -2;

    pub(crate) fn encode(&self, params: &mut Vec<(&'static str, Value<'a>)>) {
        match self.code {
            Code::Hosted => {}
            Code::Library(library) => params.push(("library", Value::Text(library))),
            Code::Embedded { digest, features } => {
                params.push(("code", Value::Text(digest)));
                params
                    .extend((!features.is_empty()).then_some(("features", Value::Text(features))));
            }
        }
        params.push(("symbol", Value::Text(self.symbol)));
        params.push(("convention", Value::Text(self.convention.into())));
        params.push(("initial", Value::Ints(self.initial)));
        params.extend(self.amid_communication.then_some(("amid_communication", Value::Int(1))));
    }

    #[inline(always)]
    pub(crate) fn decode(params: &impl Params<'a>) -> Result<Self, DecodeError> {
        let code = match params.optional_text("code")? {
            Some(digest) => Code::Embedded {
                digest,
                features: params.optional_text("features")?.unwrap_or_default(),
            },
            None => params.optional_text("library")?.map_or(Code::Hosted, Code::Library),
        };
        Ok(Self {
            code,
            symbol: params.text("symbol")?,
            convention: params.parsed("convention")?,
            initial: params.ints("initial")?,
            amid_communication: params.get("amid_communication").is_some(),
        })
    }
}
