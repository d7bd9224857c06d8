//! The `mpi` ops on device buffers.

mod collectives;
mod messages;
mod staged;

use std::sync::{Mutex, PoisonError};

use hlolink_contract::{Call, Mpi};

use super::mpi::{Waiting, check_cotangents, expect_number, query};
use crate::cuda::{Memory, with_slots};
use crate::error::Result;
use crate::frame::DeviceFrame;
use crate::session::SESSION;

/// Gives the name of the route that was taken, or `-`.
pub fn run(call: &Call<'_>, parameters: &Mpi<'_>, frame: &DeviceFrame<'_>) -> Result<&'static str> {
    let Mpi { op, scope, .. } = *parameters;
    if !op.communicates() {
        let result = frame.result(0)?;
        expect_number(result.shape())?;
        return frame
            .stream
            .set(Memory::of(&result), query(call, parameters)? as u32)
            .map(|()| "-");
    }
    SESSION.call(&Waiting(call, parameters), scope, |job, root| {
        // Calls share the pinned memory, and NCCL can deadlock on two communicators at once.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        if op.sends() || op.receives() {
            return messages::transfer(root.channel(job, scope)?, parameters, call.site, frame);
        }
        let route = collectives::run(root.communicator(job, scope)?, parameters, call.site, frame)?;
        if parameters.checks_cotangents {
            check_cotangents(read_number(frame)?)?;
        }
        Ok(route)
    })
}

/// The first result, for which this waits.
fn read_number(frame: &DeviceFrame<'_>) -> Result<i32> {
    let result = frame.result(0)?;
    expect_number(result.shape())?;
    with_slots(frame.stream, |[slot, _]| {
        slot.reserve(size_of::<i32>())?;
        slot.download(frame.stream, [(0, Memory::of(&result))])?;
        Ok(bytemuck::pod_read_unaligned(slot.bytes(size_of::<i32>())?))
    })
}
