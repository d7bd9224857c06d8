//! Pinned host memory, through which device buffers reach an MPI that knows only the host's.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::driver::cu;
use super::stream::{Event, Memory, Stream};
use crate::error::{Error, Result};

/// A buffer that grows as needed. The host sees its bytes only once no copy is in flight.
pub struct Slot {
    data: *mut c_void,
    capacity: usize,
    /// Follows the last copy to or from it.
    copied: Event,
    /// The stream of that copy.
    stream: usize,
}

// SAFETY: the slot owns its memory.
unsafe impl Send for Slot {}

/// Lends the two slots of the stream's context, which are kept from call to call.
pub fn with_slots<T>(stream: &Stream, body: impl FnOnce(&mut [Slot; 2]) -> Result<T>) -> Result<T> {
    static SLOTS: Mutex<BTreeMap<usize, [Slot; 2]>> = Mutex::new(BTreeMap::new());
    let mut all = SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
    body(match all.entry(stream.context()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert([Slot::new(stream)?, Slot::new(stream)?]),
    })
}

impl Slot {
    fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { data: null_mut(), capacity: 0, copied: Event::new(stream)?, stream: 0 })
    }

    /// Makes room for so many bytes. Growing loses what it holds.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        const LEAST: usize = 64 << 10;
        if bytes <= self.capacity {
            return Ok(());
        }
        self.copied.wait()?;
        let (old, capacity) = (std::mem::take(&mut self.capacity), bytes.next_multiple_of(LEAST));
        // SAFETY: no copy is in flight, and the old mapping is this slot's own. The pages are ordinary
        // ones, which peers on the node can read as they do any others.
        unsafe {
            if old > 0 {
                cu!(cuMemHostUnregister(self.data))?;
                _ = munmap(self.data, old);
            }
            let access = ProtFlags::READ | ProtFlags::WRITE;
            self.data = mmap_anonymous(null_mut(), capacity, access, MapFlags::PRIVATE).map_err(
                |error| {
                    Error::Unavailable(format!(
                        "cannot get {capacity} bytes to stage through: {error}"
                    ))
                },
            )?;
            cu!(cuMemHostRegister_v2(self.data, capacity, 0))
                .inspect_err(|_| _ = munmap(self.data, capacity))?;
        }
        self.capacity = capacity;
        Ok(())
    }

    /// Starts to copy each piece of memory to its offset here.
    pub fn download<'a>(
        &mut self,
        stream: &Stream,
        pieces: impl IntoIterator<Item = (usize, Memory<'a>)>,
    ) -> Result<()> {
        // SAFETY: `copy` checks the range, and the host sees it only after the copy.
        self.copy(stream, pieces, |host, device| unsafe {
            cu!(cuMemcpyDtoHAsync_v2(host, device.address, device.bytes, stream.raw))
        })
    }

    /// Starts to fill each piece of memory from its offset here.
    pub fn upload<'a>(
        &mut self,
        stream: &Stream,
        pieces: impl IntoIterator<Item = (usize, Memory<'a>)>,
    ) -> Result<()> {
        // SAFETY: as above.
        self.copy(stream, pieces, |host, device| unsafe {
            cu!(cuMemcpyHtoDAsync_v2(device.address, host, device.bytes, stream.raw))
        })
    }

    /// Its first bytes, once every copy that was started is done.
    pub fn bytes(&mut self, count: usize) -> Result<&mut [u8]> {
        assert!(count <= self.capacity);
        self.copied.wait()?;
        if count == 0 {
            return Ok(&mut []);
        }
        // SAFETY: the range is mapped, no copy is in flight, and none can start during the borrow.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.data.cast(), count) })
    }

    fn copy<'a>(
        &mut self,
        stream: &Stream,
        pieces: impl IntoIterator<Item = (usize, Memory<'a>)>,
        copy: impl Fn(*mut c_void, Memory<'a>) -> Result<()>,
    ) -> Result<()> {
        // Copies on one stream keep their order, but those on two do not.
        if std::mem::replace(&mut self.stream, stream.raw.addr()) != stream.raw.addr() {
            self.copied.wait()?;
        }
        let started = pieces.into_iter().filter(|(_, device)| device.bytes > 0).try_for_each(
            |(offset, device)| {
                assert!(offset + device.bytes <= self.capacity);
                copy(self.data.wrapping_byte_add(offset), device)
            },
        );
        started.and(self.copied.record(stream))
    }
}
