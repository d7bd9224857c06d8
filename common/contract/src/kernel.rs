//! The parameters of a kernel call.

use base64::prelude::{BASE64_STANDARD, Engine};
use strum::{Display, EnumString, IntoStaticStr};

use crate::{DecodeError, Launches, Params, Value};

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
    /// Empty but in the CUDA convention.
    pub launches: Launches<'a>,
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
    /// In the call's parameters, since on CUDA an operand would be device memory: PTX or a cubin, or a
    /// packed Taichi kernel.
    Inline {
        digest: &'a str,
        /// What [`Code::encode_image`] makes of those bytes.
        image: &'a str,
    },
}

/// How a kernel is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Convention {
    /// `int f(const hlolink_call *)`, from `hlolink.h`.
    #[default]
    Hlolink,
    /// `void f(void *out, void **in)`, or on CUDA `void f(CUstream, void **buffers, const char *, size_t)`.
    Xla,
    /// Through Taichi's C API.
    Taichi,
    /// Launches of `__global__` functions whose parameters are the buffers.
    Cuda,
}

/// The name of embedded code: the first half of its BLAKE3 hash, in hexadecimal.
pub fn digest(code: &[u8]) -> String {
    blake3::hash(code).to_hex()[..32].into()
}

impl Code<'_> {
    pub fn encode_image(code: &[u8]) -> String {
        BASE64_STANDARD.encode(code)
    }

    pub fn decode_image(image: &str) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(image).ok()
    }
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
            Code::Inline { digest, image } => {
                params.extend([("code", Value::Text(digest)), ("image", Value::Text(image))])
            }
            Code::Embedded { digest, features } => {
                params.push(("code", Value::Text(digest)));
                params
                    .extend((!features.is_empty()).then_some(("features", Value::Text(features))));
            }
        }
        params.push(("symbol", Value::Text(self.symbol)));
        params.push(("convention", Value::Text(self.convention.into())));
        params.push(("initial", Value::Ints(self.initial)));
        let Launches { entries, steps } = self.launches;
        params.extend((!entries.is_empty()).then_some(("entries", Value::Text(entries))));
        params.push(("steps", Value::Ints(steps)));
        params.extend(self.amid_communication.then_some(("amid_communication", Value::Int(1))));
    }

    #[inline(always)]
    pub(crate) fn decode(params: &impl Params<'a>) -> Result<Self, DecodeError> {
        let code = match (params.optional_text("code")?, params.optional_text("image")?) {
            (Some(digest), Some(image)) => Code::Inline { digest, image },
            (Some(digest), None) => Code::Embedded {
                digest,
                features: params.optional_text("features")?.unwrap_or_default(),
            },
            (None, _) => params.optional_text("library")?.map_or(Code::Hosted, Code::Library),
        };
        Ok(Self {
            code,
            symbol: params.text("symbol")?,
            convention: params.parsed("convention")?,
            initial: params.ints("initial")?,
            amid_communication: params.get("amid_communication").is_some(),
            launches: Launches {
                entries: params.optional_text("entries")?.unwrap_or_default(),
                steps: params.ints("steps")?,
            },
        })
    }
}
