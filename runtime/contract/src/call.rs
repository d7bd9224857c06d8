//! A call's parameters, and their names.

use crate::params::check_version;
use crate::{DecodeError, Kernel, Mpi, Op, Params, VERSION, Value};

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
            Self::Kernel(_) => Op::Kernel,
        }
    }
}

impl<'a> Call<'a> {
    pub fn encode(&self) -> Vec<(&'static str, Value<'a>)> {
        let mut params = vec![("version", Value::Int(VERSION)), ("site", Value::Text(self.site))];
        match self.action {
            Action::Mpi(mpi) => mpi.encode(&mut params),
            Action::Kernel(kernel) => kernel.encode(&mut params),
        }
        params.retain(|(_, value)| *value != Value::Ints(&[]));
        params
    }

    #[inline]
    pub fn decode(op: Op, params: &impl Params<'a>) -> Result<Self, DecodeError> {
        check_version(params.int("version")?)?;
        let action = match op {
            Op::Kernel => Action::Kernel(Kernel::decode(params)?),
            _ => Action::Mpi(Mpi::decode(op, params)?),
        };
        Ok(Self { site: params.text("site")?, action })
    }
}
