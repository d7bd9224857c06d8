//! The descriptor that stands in for the types and parameters that the legacy ABI does not pass.
//!
//! It is `hlolink:VERSION:` and a JSON object. On CUDA it is the call's `backend_config`. On the
//! CPU it travels as two leading operands: its length as `tensor<ui32>`, then its bytes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::params::check_version;
use crate::{Call, DType, DecodeError, Params, TensorType, Value, limits};

/// How many operands the descriptor takes on the CPU.
pub const LEADING_OPERANDS: usize = 2;

/// A decoded descriptor.
#[derive(Debug)]
pub struct Descriptor {
    /// The tensor operands. Neither list holds the descriptor or the token.
    pub operands: Vec<TensorType>,
    pub results: Vec<TensorType>,
    /// Whether a token follows both lists.
    pub ordered: bool,
    params: BTreeMap<String, Stored>,
}

// XLA's GPU back end reads a `backend_config` that is valid JSON as its own, so ours is not.
const PREFIX: &str = "hlolink:";

#[derive(Serialize, Deserialize)]
struct Wire {
    params: BTreeMap<String, Stored>,
    operands: Vec<(i32, Vec<i64>)>,
    results: Vec<(i32, Vec<i64>)>,
    ordered: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Int(i64),
    Text(String),
    Ints(Vec<i64>),
}

/// The descriptor of a call on tensors of these types.
pub fn encode(
    call: &Call<'_>,
    operands: &[TensorType],
    results: &[TensorType],
    ordered: bool,
) -> String {
    let store = |value| match value {
        Value::Int(value) => Stored::Int(value),
        Value::Text(text) => Stored::Text(text.into()),
        Value::Ints(values) => Stored::Ints(values.into()),
    };
    let types =
        |types: &[TensorType]| types.iter().map(|t| (t.dtype as i32, t.dims.clone())).collect();
    let wire = Wire {
        params: call
            .encode()
            .into_iter()
            .map(|(name, value)| (name.into(), store(value)))
            .collect(),
        operands: types(operands),
        results: types(results),
        ordered,
    };
    let json = serde_json::to_string(&wire).expect("every key is a string");
    format!("{PREFIX}{}:{json}", call.version())
}

/// A copy of a call that lasts for good.
pub fn leak(call: &Call<'_>) -> Result<Call<'static>, DecodeError> {
    let descriptor = Descriptor::decode(encode(call, &[], &[], false).as_bytes())?;
    Call::decode(call.action.op(), &&*Box::leak(Box::new(descriptor)))
}

impl Descriptor {
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let invalid = |why: &str| DecodeError::Descriptor(why.into());
        let too_large = |fault: limits::TooLarge| invalid(&format!("the call {fault}"));
        let (version, json) = str::from_utf8(bytes)
            .ok()
            .and_then(|text| text.strip_prefix(PREFIX)?.split_once(':'))
            .and_then(|(version, json)| Some((version.parse().ok()?, json)))
            .ok_or_else(|| invalid("it does not start with 'hlolink:VERSION:'"))?;
        check_version(version)?;
        limits::check_descriptor(bytes).map_err(too_large)?;
        let wire: Wire = serde_json::from_str(json).map_err(|error| invalid(&error.to_string()))?;
        let rank = |(_, dims): &(i32, Vec<i64>)| dims.len();
        limits::check_tensors(wire.operands.iter().map(rank), wire.results.iter().map(rank))
            .map_err(too_large)?;
        let tensor = |(code, dims): (i32, Vec<i64>)| {
            DType::from_repr(code)
                .filter(|dtype| dtype.bytes(&dims).is_some())
                .map(|dtype| TensorType { dtype, dims })
                .ok_or_else(|| {
                    invalid("a buffer has an unknown element type or an impossible shape")
                })
        };
        Ok(Self {
            operands: wire.operands.into_iter().map(tensor).collect::<Result<_, _>>()?,
            results: wire.results.into_iter().map(tensor).collect::<Result<_, _>>()?,
            ordered: wire.ordered,
            params: wire.params,
        })
    }
}

impl<'a> Params<'a> for &'a Descriptor {
    fn get(&self, name: &str) -> Option<Value<'a>> {
        Some(match self.params.get(name)? {
            Stored::Int(value) => Value::Int(*value),
            Stored::Text(text) => Value::Text(text),
            Stored::Ints(values) => Value::Ints(values),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Action, Code, Convention, Kernel, Op};

    #[test]
    fn a_call_with_awkward_text_survives() {
        let kernel = Kernel {
            code: Code::Library("a \"b\";\\ü.so"),
            symbol: "f",
            convention: Convention::Xla,
            initial: &[Kernel::ZEROED],
            amid_communication: true,
            launches: Default::default(),
        };
        let call = Call { site: "a:b.mlir:1:2", action: Action::Kernel(kernel) };
        let types = [TensorType { dtype: DType::BF16, dims: vec![0, 3] }];
        let descriptor = Descriptor::decode(encode(&call, &[], &types, true).as_bytes()).unwrap();
        assert_eq!(Call::decode(Op::Kernel, &&descriptor), Ok(call));
        assert_eq!((descriptor.operands.len(), &descriptor.results[..]), (0, &types[..]));
        assert!(descriptor.ordered);
    }

    #[test]
    fn a_newer_version_is_refused_before_its_body_is_read() {
        assert_eq!(Descriptor::decode(b"hlolink:9:?").unwrap_err(), DecodeError::Version(9));
    }

    #[test]
    fn damaged_descriptors_are_errors() {
        let negative =
            br#"hlolink:1:{"params":{},"operands":[[11,[-1]]],"results":[],"ordered":true}"#;
        for bytes in [&b""[..], b"\xff", b"hlolink:1:{", negative] {
            assert!(matches!(Descriptor::decode(bytes), Err(DecodeError::Descriptor(_))));
        }
    }
}
