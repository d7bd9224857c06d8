//! What the `mpi` ops do alike on the host and on a device.

use std::fmt;

use hlolink_contract::{DType, Mpi, Op, Operation, Query, Scope};

use crate::buffer::Shape;
use crate::comm::messages::{Arrival, Carrier};
use crate::comm::process;
use crate::error::{Error, Result};
use crate::transport::{DeviceRoute, Route};

const NUMBER: Shape<'static> = Shape { dtype: DType::I32, dims: &[] };

/// An `mpi` op and its source position. It displays with whatever could keep it from its peers' calls.
#[derive(Clone, Copy)]
pub struct MpiCall<'a> {
    pub parameters: &'a Mpi<'a>,
    pub site: &'a str,
}

/// How a call's data travelled, for the log.
pub enum Taken {
    Host(Option<Route>),
    Messages(Carrier),
    Device(Option<DeviceRoute>),
}

impl MpiCall<'_> {
    #[inline]
    pub fn operation(self) -> Result<Operation> {
        self.parameters.operation().ok_or_else(|| Error::Malformed("it is no mpi op".into()))
    }

    #[inline]
    pub fn query(self, query: Query) -> Result<i32> {
        let (rank, size) = process::place(&self, self.parameters.scope)?;
        Ok(match query {
            Query::Rank => rank as i32,
            Query::Size => size as i32,
        })
    }
}

/// Fails unless no rank's cotangent differs from the first rank's.
pub fn check_cotangents(differing_ranks: i32) -> Result<()> {
    if differing_ranks == 0 {
        return Ok(());
    }
    Err(Error::Mismatch(
        "a replicated result's cotangent differs between ranks, so the gradient would be wrong. The \
         ranks use this result in different ways; pass it through hlolink.varying first"
            .into(),
    ))
}

/// The value of a receive's second result.
pub fn status(shape: Shape<'_>, arrival: Option<Arrival>) -> Result<[i32; 2]> {
    const STATUS: Shape<'static> = Shape { dtype: DType::I32, dims: &[2] };
    if shape != STATUS {
        return Err(Error::Malformed(format!("a status must be {STATUS}, not {shape}")));
    }
    Ok(arrival.map_or([-1; 2], |arrival| [arrival.from as i32, arrival.tag as i32]))
}

/// The call with the root that its operand holds.
pub fn with_root<'a>(call: &Mpi<'a>, root: i32) -> Result<Mpi<'a>> {
    if root < 0 {
        return Err(Error::Mismatch(format!("its root is {root}, but a rank is never negative")));
    }
    Ok(Mpi { root: root.into(), ..*call })
}

/// Checks that a collective has a result for each of its tensors. An allreduce may have any number.
#[inline]
pub fn check_results(call: &Mpi<'_>, results: usize) -> Result<()> {
    if results == call.tensors || call.op == Op::Allreduce {
        return Ok(());
    }
    Err(Error::Malformed(format!("the call has {results} results for {} tensors", call.tensors)))
}

#[inline]
pub fn check_root(call: &Mpi<'_>, size: usize) -> Result<()> {
    match call.root {
        root if (0..size as i64).contains(&root) => Ok(()),
        root => Err(Error::Mismatch(format!(
            "its root is {root}, but the communicator has {size} ranks"
        ))),
    }
}

/// Checks the types of an op that splits or joins.
#[inline]
pub fn check_blocks(
    call: &Mpi<'_>,
    operand: Shape<'_>,
    result: Shape<'_>,
    size: usize,
) -> Result<()> {
    if operand.dtype == result.dtype && call.fits(operand.dims, result.dims, size as i64) {
        return Ok(());
    }
    let meant = call
        .implied_ranks(operand.dims, result.dims)
        .map(|ranks| format!(", which needs {ranks} ranks"));
    let meant = meant.unwrap_or(", which needs a number of ranks that divides its axis".into());
    Err(Error::Mismatch(format!(
        "it takes {operand} to {result}{meant}, but the communicator has {size}"
    )))
}

/// Checks the operand that has a call's peers for so many messages.
#[inline]
pub fn expect_peers(call: &Mpi<'_>, shape: Shape<'_>, count: usize) -> Result<()> {
    if !call.op.is_batch() {
        return expect_number(shape);
    }
    let list = Shape { dtype: DType::I32, dims: &[count as i64] };
    if shape != list {
        return Err(Error::Malformed(format!("a list of its peers must be {list}, not {shape}")));
    }
    Ok(())
}

/// Whether a call's second result is a status. Fails if it has a result that nothing would write.
#[inline]
pub fn has_status(call: &Mpi<'_>, results: usize) -> Result<bool> {
    let receives = call.tags_received().len();
    let has_status = !call.op.is_batch() && (receives, results) == (1, 2);
    if results > receives && !has_status {
        return Err(Error::Malformed(format!(
            "it receives {receives} messages, but has {results} results"
        )));
    }
    Ok(has_status)
}

#[inline]
pub fn expect_number(shape: Shape<'_>) -> Result<()> {
    if shape == NUMBER {
        Ok(())
    } else {
        Err(Error::Malformed(format!("a rank, a size or a request must be {NUMBER}, not {shape}")))
    }
}

#[inline]
pub fn read_number((shape, bytes): (Shape<'_>, &[u8])) -> Result<i32> {
    expect_number(shape)?;
    Ok(bytemuck::pod_read_unaligned(bytes))
}

#[inline]
pub fn write_number((shape, bytes): (Shape<'_>, &mut [u8]), number: i32) -> Result<()> {
    expect_number(shape)?;
    bytes.copy_from_slice(&number.to_ne_bytes());
    Ok(())
}

impl fmt::Display for MpiCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Mpi { op, scope, send_tag, recv_tag, .. } = *self.parameters;
        write!(f, "{} at {}", op.source_name(), self.site)?;
        if send_tag > 0 {
            write!(f, " sending tag {send_tag}")?;
        }
        if recv_tag > 0 {
            write!(f, " receiving tag {recv_tag}")?;
        }
        match scope {
            Scope::World => Ok(()),
            Scope::Named(name) => write!(f, " on '{name}'"),
            Scope::Groups { mut ranks, sizes } => {
                let groups = sizes.iter().map_while(|&size| ranks.split_off(..size as usize));
                write!(f, " in groups {:?}", Vec::from_iter(groups))
            }
        }
    }
}

impl fmt::Display for Taken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(Some(route)) => f.write_str(route.name()),
            Self::Messages(carrier) => carrier.fmt(f),
            Self::Device(Some(route)) => route.fmt(f),
            Self::Host(None) | Self::Device(None) => f.write_str("-"),
        }
    }
}
