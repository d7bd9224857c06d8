//! Device memory that an MPI can hand to another process. XLA's own is of a kind that CUDA's IPC refuses.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::interface::Event;
use super::memory::Memory;
use super::stream::Stream;
use crate::error::Result;
use crate::lock::lock;

/// It is kept from call to call, since MPI registers each allocation that it sees.
struct Block {
    address: u64,
    bytes: usize,
    last_use: Box<dyn Event>,
}

/// Lends `body` so many bytes. MPI must be done with them when it returns.
pub fn with_exportable<T>(
    stream: &Stream,
    bytes: usize,
    body: impl FnOnce(Memory<'_>) -> Result<T>,
) -> Result<T> {
    const GRAIN: usize = 2 << 20;
    static IDLE: Mutex<BTreeMap<usize, Vec<Block>>> = Mutex::new(BTreeMap::new());
    if bytes == 0 {
        return body(Memory::new(0, 0));
    }
    let Stream { device, entered } = stream;
    let idle = lock(&IDLE).entry(stream.context()).or_default().pop();
    let block = match idle {
        Some(block) if block.bytes >= bytes => block,
        too_short => {
            if let Some(block) = too_short {
                block.last_use.wait()?;
                // SAFETY: all work that uses it is done.
                unsafe { device.free_exportable(entered, block.address) }?;
            }
            let bytes = bytes.next_multiple_of(GRAIN);
            let address = device.allocate_exportable(entered, bytes)?;
            Block { address, bytes, last_use: stream.mark()? }
        }
    };
    stream.follow(&*block.last_use)?;
    let value = body(Memory::new(block.address, bytes))?;
    block.last_use.record(entered)?;
    lock(&IDLE).entry(stream.context()).or_default().push(block);
    Ok(value)
}
