//! What each target does, over decoded buffers. Every door leads here.

mod mpi;

use std::fmt;
use std::time::Instant;

use hlolink_contract::{Action, Call, Op};

use crate::error::{Error, Result, guard, report};
use crate::frame::Frame;
use crate::mpi::rank_prefix;
use crate::settings::settings;
use crate::{kernel, world};

/// Displays as `mpi.allreduce at halo.mlir:9:3`.
struct Located<'a>(&'a Call<'a>);

/// Runs a call. An error comes back as the message for XLA.
#[inline(always)]
pub fn run(call: &Call<'_>, frame: &mut Frame<'_>) -> Result<(), String> {
    let body = || {
        if settings()?.log { handle_and_log(call, frame) } else { handle(call, frame).map(drop) }
    };
    guard(body).map_err(|error| {
        let cuts_short = match call.action {
            Action::Kernel(kernel) => kernel.amid_communication,
            // A query fails only where communication would, and XLA then skips that.
            Action::Mpi(_) => true,
        };
        fail(Located(call).to_string(), &error, cuts_short)
    })
}

/// The message for a call that could not even be decoded. Nothing says what XLA will now skip.
#[cold]
pub fn undecodable(op: Op, error: &Error) -> String {
    fail(op.source_name(), error, true)
}

/// Gives the name of the plan that ran, or `-`.
#[inline(always)]
fn handle(call: &Call<'_>, frame: &mut Frame<'_>) -> Result<&'static str> {
    match &call.action {
        Action::Mpi(parameters) => mpi::run(call, parameters, frame),
        Action::Kernel(kernel) => kernel::run(kernel, frame).map(|()| "-"),
    }
}

#[cold]
fn handle_and_log(call: &Call<'_>, frame: &mut Frame<'_>) -> Result<()> {
    let start = Instant::now();
    let plan = handle(call, frame)?;
    let time = start.elapsed();
    let op = call.action.op();
    let buffers = match op {
        Op::Send | Op::Sendrecv => &frame.operands[..1],
        _ if op.takes_tensor() => frame.operands,
        _ => frame.results,
    };
    let bytes: usize = buffers.iter().map(|buffer| buffer.shape().bytes()).sum();
    let rank = crate::mpi::started_job().map_or(0, |job| job.rank);
    report(&format!(
        "hlolink: rank {rank}: {}: {bytes} bytes, plan {plan}, {time:.1?}",
        Located(call)
    ));
    Ok(())
}

#[cold]
fn fail(what: String, error: &Error, cuts_short: bool) -> String {
    if cuts_short {
        world::put_out_of_step(format!("{what}: {error}"));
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
