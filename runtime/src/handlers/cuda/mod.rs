//! The `mpi` ops on device buffers.

mod collectives;
mod messages;
mod staged;

use hlolink_contract::{Call, Mpi};

use super::mpi::{Waiting, expect_number, query};
use crate::cuda::Memory;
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
    world::with(&Waiting(call, parameters), |job, scopes| match op.sends() || op.receives() {
        true => messages::transfer(scopes.channel(job, scope)?, parameters, call.site, frame),
        false => collectives::run(scopes.communicator(job, scope)?, parameters, call.site, frame),
    })
}
