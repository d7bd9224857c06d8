//! What each target does, over decoded buffers. Every door leads here.

mod cuda;
mod mpi;

use std::ffi::c_void;
use std::fmt;
use std::time::Instant;

use hlolink_contract::{Action, Call, Op};

use crate::cuda::Stream;
use crate::error::{Error, Result, guard, report};
use crate::frame::{Buffer, DeviceFrame, Frame};
use crate::kernel;
use crate::mpi::rank_prefix;
use crate::pairing::ONE_SIDED_DERIVATIVE;
use crate::session::SESSION;
use crate::settings::settings;

/// Displays as `mpi.allreduce at halo.mlir:9:3`.
struct Located<'a>(&'a Call<'a>);

/// Runs a call. An error comes back as the message for XLA.
#[inline(always)]
pub fn run(call: &Call<'_>, frame: &mut Frame<'_>) -> Result<(), String> {
    answer(call, [frame.operands, frame.results], || match &call.action {
        Action::Mpi(parameters) => mpi::run(call, parameters, frame),
        Action::Kernel(kernel) => kernel::run(kernel, frame).map(|()| "-"),
    })
}

/// The same on a GPU.
///
/// # Safety
/// `stream` must be the call's `CUstream`, and the buffers be on its device.
#[inline]
pub unsafe fn run_on_device(
    call: &Call<'_>,
    operands: &[Buffer<'_>],
    results: &[Buffer<'_>],
    stream: *mut c_void,
) -> Result<(), String> {
    answer(call, [operands, results], || {
        // SAFETY: the caller's promise.
        let frame = DeviceFrame { operands, results, stream: &unsafe { Stream::enter(stream) }? };
        match &call.action {
            Action::Mpi(parameters) => cuda::run(call, parameters, &frame),
            Action::Kernel(kernel) => kernel::cuda::run(kernel, &frame).map(|()| "-"),
        }
    })
}

/// `handle` gives the name of the plan that ran, or `-`.
#[inline(always)]
fn answer(
    call: &Call<'_>,
    buffers: [&[Buffer<'_>]; 2],
    handle: impl FnOnce() -> Result<&'static str>,
) -> Result<(), String> {
    let body = || {
        let start = settings()?.log.then(Instant::now);
        let plan = handle()?;
        start.into_iter().for_each(|start| log(call, buffers, plan, start));
        Ok(())
    };
    guard(body).map_err(|error| {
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

#[cold]
fn log(call: &Call<'_>, [operands, results]: [&[Buffer<'_>]; 2], plan: &str, start: Instant) {
    let time = start.elapsed();
    let op = call.action.op();
    let buffers = match op {
        Op::Send | Op::Sendrecv => &operands[..1],
        _ if op.takes_tensor() => operands,
        _ => results,
    };
    let bytes: usize = buffers.iter().map(|buffer| buffer.shape().bytes()).sum();
    let rank = crate::mpi::started_job().map_or(0, |job| job.rank);
    report(&format!(
        "hlolink: rank {rank}: {}: {bytes} bytes, plan {plan}, {time:.1?}",
        Located(call)
    ));
}

#[cold]
fn fail(what: String, error: &Error, cuts_short: bool) -> String {
    if cuts_short {
        SESSION.put_out_of_step(format!("{what}: {error}"));
    }
    let message = format!("hlolink: {}{what}: {error}", rank_prefix());
    if let Error::Fatal(_) = error {
        report(&message);
        crate::mpi::abort(1);
    }
    message
}

impl fmt::Display for Located<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.0.action.op().source_name(), self.0.site)
    }
}
