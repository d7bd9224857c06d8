//! A call's parameters, and their names.

use strum::{Display, EnumString, IntoStaticStr};

use crate::params::check_version;
use crate::{DecodeError, Mpi, Op, Params, VERSION, Value};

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

/// A call of a native function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel<'a> {
    /// The library as the source spelled it, or `None` for a function that the host registers.
    pub library: Option<&'a str>,
    pub symbol: &'a str,
    pub convention: Convention,
    /// For each result, the operand whose value it starts with, or one of the constants below.
    pub initial: &'a [i64],
    /// Whether the module communicates. A failure there makes XLA skip calls that peers wait for.
    pub amid_communication: bool,
}

/// The C signature of a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Convention {
    /// `int f(const hlolink_call *)`, from `hlolink.h`.
    #[default]
    Hlolink,
    /// `void f(void *out, void **in)`.
    Xla,
}

impl Kernel<'_> {
    /// The result starts as zeros.
    pub const ZEROED: i64 = -1;
    /// The result starts as whatever XLA left in its buffer.
    pub const UNINITIALIZED: i64 = -2;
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
            Action::Kernel(kernel) => {
                params.extend(kernel.library.map(|library| ("library", Value::Text(library))));
                params.push(("symbol", Value::Text(kernel.symbol)));
                params.push(("convention", Value::Text(kernel.convention.into())));
                params.push(("initial", Value::Ints(kernel.initial)));
                params.extend(
                    kernel.amid_communication.then_some(("amid_communication", Value::Int(1))),
                );
            }
        }
        params.retain(|(_, value)| *value != Value::Ints(&[]));
        params
    }

    #[inline]
    pub fn decode(op: Op, params: &impl Params<'a>) -> Result<Self, DecodeError> {
        check_version(params.int("version")?)?;
        let action = match op {
            Op::Kernel => Action::Kernel(Kernel {
                library: params.optional_text("library")?,
                symbol: params.text("symbol")?,
                convention: params.parsed("convention")?,
                initial: params.ints("initial")?,
                amid_communication: params.get("amid_communication").is_some(),
            }),
            _ => Action::Mpi(Mpi::decode(op, params)?),
        };
        Ok(Self { site: params.text("site")?, action })
    }
}
