//! Turns the collectives of a compiled HLO module into calls of hlolink's runtime.
//!
//! XLA shows a module after it has partitioned it, fused it, chosen its layouts and inserted its copies. No
//! pass tidies up afterwards, so each new instruction has a layout, new arithmetic is a fusion, and no call
//! overwrites a buffer that XLA may still read.
//!
//! The result is the same on every rank, so that ranks can share a compilation cache.

#![forbid(unsafe_code)]

mod builder;
mod calls;
mod carries;
mod collectives;
mod control_flow;
mod groups;
mod ragged;
mod shape;
mod site;

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/proto/mod.rs"));
}

use std::collections::HashMap;

use protobuf::Message;

use self::generated::hlo as proto;

/// The job that a module will run in.
#[derive(Clone, Debug)]
pub struct Job {
    /// The number of ranks in the world.
    pub size: usize,
    /// The rank that holds each of XLA's devices, by the device's id.
    pub ranks_of_devices: HashMap<i64, i64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read XLA's module: {0}")]
    Unreadable(#[from] protobuf::Error),
    #[error("cannot run the {opcode} at {site}: it {fault}")]
    Unmappable { site: String, opcode: String, fault: String },
}

/// What is wrong with an instruction, as words that follow "it".
type Fault = String;

/// Takes and gives a serialized `HloModuleProto`. A module with no collective gives `None`.
pub fn rewrite(module: &[u8], job: &Job) -> Result<Option<Vec<u8>>, Error> {
    if !collectives::may_be_in(module) {
        return Ok(None);
    }
    let mut module = proto::Module::parse_from_bytes(module)?;
    let mut instructions = module.computations.iter().flat_map(|one| &one.instructions);
    if !instructions.any(collectives::is_collective) {
        return Ok(None);
    }
    module.computations = control_flow::rewrite_computations(&module, job)?;
    Ok(Some(module.write_to_bytes()?))
}
