//! What each target does, over decoded buffers. Every door leads here.

use hlolink_contract::{Action, Call, DType, Op};

use crate::collectives::Request;
use crate::error::{Error, Result, guard};
use crate::frame::{Frame, Shape};
use crate::{kernel, mpi, world};

/// Runs a call. An error comes back as the message for XLA.
#[inline]
pub fn run(call: &Call<'_>, frame: &mut Frame<'_>) -> Result<(), String> {
    guard(|| handle(call, frame)).map_err(|error| {
        let cuts_short = match call.action {
            Action::Kernel(kernel) => kernel.amid_communication,
            action => action.op().communicates(),
        };
        fail(format!("{} at {}", call.action.op().source_name(), call.site), &error, cuts_short)
    })
}

/// The message for a call that could not even be decoded. Nothing says what XLA will now skip.
#[cold]
pub fn undecodable(op: Op, error: &Error) -> String {
    fail(op.source_name(), error, true)
}

#[inline]
fn handle(call: &Call<'_>, frame: &mut Frame<'_>) -> Result<()> {
    match call.action {
        Action::Allreduce(reduction) => world::with(|world| {
            (0..frame.results.len()).try_for_each(|index| {
                let (shape, data) = frame.in_place(index, index)?;
                world.allreduce(&Request { call, shape }, reduction, data)
            })
        }),
        Action::CommRank => write_scalar(frame, mpi::job()?.rank),
        Action::CommSize => write_scalar(frame, mpi::job()?.size),
        Action::Kernel(call) => kernel::run(&call, frame),
    }
}

fn write_scalar(frame: &mut Frame<'_>, value: usize) -> Result<()> {
    match frame.result(0)? {
        (Shape { dtype: DType::I32, dims: [] }, bytes) => {
            bytes.copy_from_slice(&(value as i32).to_ne_bytes())
        }
        (other, _) => {
            return Err(Error::Malformed(format!("the result must be tensor<i32>, not {other}")));
        }
    }
    Ok(())
}

#[cold]
fn fail(what: String, error: &Error, cuts_short: bool) -> String {
    if cuts_short {
        world::put_out_of_step(format!("{what}: {error}"));
    }
    format!("hlolink: {}{what}: {error}", mpi::rank_prefix())
}
