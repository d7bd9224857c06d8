//! What each target does, over decoded buffers. Every ABI leads here.

#![forbid(unsafe_code)]
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod common;
mod device;
mod device_messages;
mod host;
mod nonblocking;
mod overlap;

use std::fmt;
use std::time::Instant;

use hlolink_contract::{Action, Call, Op, Platform};

use self::common::{MpiCall, Taken};
use crate::buffer::{Buffer, Frame};
use crate::comm::process;
use crate::device::{DeviceFrame, Stream};
use crate::error::{Error, Result, guard, report};
use crate::kernel::{self, Services};
use crate::pairing::ONE_SIDED_DERIVATIVE;
use crate::settings::settings;
use crate::{mpi, trace};

/// A call's operands and its results.
type Buffers<'a> = [&'a [Buffer<'a>]; 2];

/// Displays as `mpi.allreduce at halo.mlir:9:3`.
struct Located<'a>(&'a Call<'a>);

/// Runs a call on the host's buffers. An error comes back as the message for XLA.
#[inline(always)]
pub fn run(call: &Call<'_>, frame: &mut Frame<'_>, services: Services<'_>) -> Result<(), String> {
    answer(call, [frame.operands, frame.results], Platform::Cpu, || match &call.action {
        Action::Mpi(parameters) => host::run(MpiCall { parameters, site: call.site }, frame),
        Action::Kernel(kernel) => kernel::run(kernel, frame, &services).map(|()| Taken::Host(None)),
    })
}

/// The same on a device, whose stream `enter` gives.
#[inline]
pub fn run_on_device(
    call: &Call<'_>,
    operands: &[Buffer<'_>],
    results: &[Buffer<'_>],
    enter: impl FnOnce() -> Result<Stream>,
) -> Result<(), String> {
    answer(call, [operands, results], Platform::Cuda, || {
        overlap::check(&call.action, operands, results)?;
        let frame = DeviceFrame { operands, results, stream: &enter()? };
        match &call.action {
            Action::Mpi(parameters) => device::run(MpiCall { parameters, site: call.site }, &frame),
            Action::Kernel(kernel) => {
                kernel::run_on_device(kernel, &frame).map(|()| Taken::Device(None))
            }
        }
    })
}

#[inline(always)]
fn answer(
    call: &Call<'_>,
    buffers: Buffers<'_>,
    platform: Platform,
    handle: impl FnOnce() -> Result<Taken>,
) -> Result<(), String> {
    let body = || {
        let start =
            if settings()?.is_observed { Some(observe(call, buffers, platform)?) } else { None };
        let taken = handle()?;
        if let Some(start) = start {
            log(call, buffers, &taken, start);
        }
        Ok(())
    };
    guard(body).map_err(|error| {
        trace::failed(&error);
        let cuts_short = match call.action {
            Action::Kernel(kernel) => kernel.amid_communication,
            // A query fails only where communication would, and XLA then skips that.
            Action::Mpi(_) => true,
        };
        let error = match (call.action, error) {
            (Action::Mpi(mpi), error @ Error::Abandoned { .. }) if !mpi.derivative.is_empty() => {
                Error::Mismatch(format!("{error}; perhaps {ONE_SIDED_DERIVATIVE}"))
            }
            (_, error) => error,
        };
        fail(Located(call).to_string(), &error, cuts_short)
    })
}

/// The message for a call that could not even be decoded. Nothing says what XLA will now skip.
#[cold]
pub fn undecodable(op: Op, error: &Error) -> String {
    fail(op.source_name(), error, true)
}

/// Starts a call that is logged or traced.
#[cold]
fn observe(call: &Call<'_>, buffers: Buffers<'_>, platform: Platform) -> Result<Instant> {
    if let Some(folder) = &settings()?.trace {
        trace::begin(folder, call, platform != Platform::Cpu, bytes(call, buffers))?;
    }
    Ok(Instant::now())
}

/// Ends such a call.
#[cold]
fn log(call: &Call<'_>, buffers: Buffers<'_>, taken: &Taken, start: Instant) {
    trace::end(taken);
    if settings().is_ok_and(|settings| settings.log) {
        let time = start.elapsed();
        let bytes = bytes(call, buffers);
        let rank = mpi::started_job().map_or(0, |job| job.rank);
        report(&format!(
            "hlolink: rank {rank}: {}: {bytes} bytes, plan {taken}, {time:.1?}",
            Located(call)
        ));
    }
}

/// The size of a call's data. Nothing has checked its buffers yet.
fn bytes(call: &Call<'_>, [operands, results]: Buffers<'_>) -> usize {
    let op = call.action.op();
    let buffers = if let Action::Mpi(mpi) = &call.action
        && op.sends()
    {
        // Its other operands are its peers.
        operands.get(..mpi.messages_sent()).unwrap_or_default()
    } else if let Action::Mpi(mpi) = &call.action
        && mpi.takes_root_operand()
    {
        operands.get(..mpi.tensors).unwrap_or_default()
    } else if op.takes_tensor() {
        operands
    } else if op.starts() {
        &[]
    } else {
        results
    };
    buffers.iter().map(|buffer| buffer.shape().bytes()).sum()
}

#[cold]
fn fail(what: String, error: &Error, cuts_short: bool) -> String {
    if cuts_short {
        process::put_out_of_step(format!("{what}: {error}"));
    }
    let message = format!("hlolink: {}{what}: {error}", mpi::rank_prefix());
    if let Error::Fatal(_) = error {
        report(&message);
        mpi::abort(1);
    }
    message
}

impl fmt::Display for Located<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.0.action.op().source_name(), self.0.site)
    }
}
