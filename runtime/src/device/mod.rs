//! Accelerators, behind one interface: streams, copies and modules.

mod chunks;
mod cuda;
mod exportable;
mod frame;
mod held;
mod interface;
mod memory;
mod pinned;
mod side_stream;
mod stream;

pub use chunks::{CHUNK, Chunks, upload_in_chunks};
pub use exportable::with_exportable;
pub use frame::DeviceFrame;
pub use held::Held;
use hlolink_contract::Platform;
pub use interface::{Device, Event, Function, Module, Pair};
pub use memory::{Memory, one_after_another, room};
pub use pinned::{Lease, Slot, read_numbers, with_slots};
pub use side_stream::SideStream;
pub use stream::{OpenToMpi, Stream};

use crate::error::Result;

/// The device that holds a platform's buffers, unless the host does.
#[inline(always)]
pub fn of(platform: Platform) -> Option<&'static dyn Device> {
    match platform {
        Platform::Cpu => None,
        Platform::Cuda => Some(&cuda::Cuda),
    }
}

/// The device that a node's rank of this number should use. They take the devices in turn.
pub fn ordinal_for(device: &dyn Device, local_rank: usize) -> Result<usize> {
    Ok(local_rank % device.count()?)
}

pub fn all() -> impl Iterator<Item = &'static dyn Device> {
    Platform::ALL.iter().filter_map(|&platform| of(platform))
}
