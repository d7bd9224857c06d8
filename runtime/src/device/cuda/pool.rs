//! The pool of the runtime's temporary device memory.
//!
//! The device's default pool gives its memory back whenever the host waits for a stream, so that a loop would
//! map new memory in each step.

use std::ptr::{null_mut, with_exposed_provenance_mut};

use cudarc::driver::sys::{
    CUmemAllocationHandleType, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUmemPool_attribute, CUmemPoolProps, CUmemoryPool,
};

use super::driver::cu;
use crate::device::interface::Entered;
use crate::error::Result;
use crate::intern::Table;

const MOST_KEPT_BYTES: u64 = 256 << 20;

/// That of the stream's context, which is on this device.
pub fn of(stream: &Entered, ordinal: usize) -> Result<CUmemoryPool> {
    static POOLS: Table<usize, usize> = Table::new();
    let make = || create(ordinal).map(|pool| (stream.context, pool.expose_provenance()));
    let address = POOLS.get_or_make(&[], |&known| known == stream.context, make)?;
    Ok(with_exposed_provenance_mut(*address))
}

fn create(ordinal: usize) -> Result<CUmemoryPool> {
    let type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    let properties = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: CUmemLocation { type_, id: ordinal as i32 },
        win32SecurityAttributes: null_mut(),
        reserved: [0; 64],
    };
    let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let (mut pool, mut kept) = (null_mut(), MOST_KEPT_BYTES);
    // SAFETY: the caller's stream shows that the driver has started, and that attribute is a `u64`.
    unsafe {
        cu!(cuMemPoolCreate(&mut pool, &properties))?;
        cu!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
    }
    Ok(pool)
}
