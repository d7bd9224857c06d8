//! A call's parameters, and their names.

use crate::params::{check_version, to_json};
use crate::{Convention, DecodeError, Kernel, Mpi, Op, Params, Value};

/// The parameter of a typed call that is a hash of the op's name and the others' JSON. It sorts in front of
/// them, so a runtime can know a call again without reading those. A call need not have it.
pub const ID: &str = "_id";

/// Everything that a custom call says, apart from its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// The source position that messages name, as `file:line:column`.
    pub site: &'a str,
    pub action: Action<'a>,
}

/// An [`Op`] with its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Mpi(Mpi<'a>),
    Kernel(Kernel<'a>),
}

impl Action<'_> {
    pub const fn op(&self) -> Op {
        match self {
            Self::Mpi(mpi) => mpi.op,
            Self::Kernel(Kernel { convention: Convention::Cuda, .. }) => Op::Launch,
            Self::Kernel(_) => Op::Kernel,
        }
    }
}

impl<'a> Call<'a> {
    /// The version that it carries: the first that has all that it uses, so that older runtimes run what
    /// they can.
    pub const fn version(&self) -> i64 {
        match &self.action {
            Action::Mpi(mpi) => mpi.version(),
            Action::Kernel(_) => 1,
        }
    }

    pub fn encode(&self) -> Vec<(&'static str, Value<'a>)> {
        let version = Value::Int(self.version());
        let mut params = vec![("version", version), ("site", Value::Text(self.site))];
        match self.action {
            Action::Mpi(mpi) => mpi.encode(&mut params),
            Action::Kernel(kernel) => kernel.encode(&mut params),
        }
        params.retain(|(_, value)| *value != Value::Ints(&[]));
        params
    }

    /// The entries of a typed call's `backend_config`.
    pub fn encode_typed(&self) -> Vec<(&'static str, Value<'a>)> {
        let mut params = self.encode();
        let encoded = format!("{} {}", self.action.op(), to_json(&params));
        let hash = blake3::hash(encoded.as_bytes());
        let id = hash.as_bytes().first_chunk().map_or(0, |&bytes| i64::from_le_bytes(bytes));
        params.push((ID, Value::Int(id)));
        params
    }

    #[inline]
    pub fn decode(op: Op, params: &impl Params<'a>) -> Result<Self, DecodeError> {
        check_version(params.int("version")?)?;
        let action = match op {
            Op::Kernel | Op::Launch => Action::Kernel(Kernel::decode(params)?),
            _ => Action::Mpi(Mpi::decode(op, params)?),
        };
        Ok(Self { site: params.text("site")?, action })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_hashes_what_the_call_spells() {
        let call = Call { site: "f.mlir:1:2", action: Action::Mpi(Mpi::new(Op::Reduce)) };
        let spelled = r#"reduce {"reduction":"sum","root":0,"site":"f.mlir:1:2","version":1}"#;
        let id =
            i64::from_le_bytes(*blake3::hash(spelled.as_bytes()).as_bytes().first_chunk().unwrap());
        assert_eq!(call.encode_typed().last(), Some(&(ID, Value::Int(id))));
    }
}
