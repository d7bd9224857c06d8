//! The `mpi` ops on device buffers.

mod collectives;
mod messages;
mod staged;

use hlolink_contract::{Call, Mpi};

use super::mpi::{Waiting, check_cotangents, expect_number, query};
use crate::cuda::{Memory, with_slots};
use crate::error::Result;
use crate::frame::DeviceFrame;
use crate::world;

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
    world::with(&Waiting(call, parameters), |job, scopes| {
        if op.sends() || op.receives() {
            return messages::transfer(scopes.channel(job, scope)?, parameters, call.site, frame);
        }
        let route =
            collectives::run(scopes.communicator(job, scope)?, parameters, call.site, frame)?;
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
