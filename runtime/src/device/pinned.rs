//! Pinned host memory, through which device buffers reach an MPI that knows only the host's.

use std::collections::BTreeMap;
use std::sync::Mutex;

use memmap2::{MmapOptions, MmapRaw};

use super::interface::Event;
use super::memory::Memory;
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::lock::lock;

/// A buffer that grows as needed. The host sees its bytes only once no copy is in flight.
pub struct Slot {
    /// Ordinary pages, which peers on the node can read as they do any others.
    pages: Option<MmapRaw>,
    /// Follows the last copy to or from it.
    copied: Box<dyn Event>,
    /// The stream of that copy.
    stream: usize,
}

/// Lends two slots of the stream's context. They are kept from call to call, and each thread that is in a
/// call has its own.
pub fn with_slots<T>(stream: &Stream, body: impl FnOnce(&mut [Slot; 2]) -> Result<T>) -> Result<T> {
    static IDLE: Mutex<BTreeMap<usize, Vec<[Slot; 2]>>> = Mutex::new(BTreeMap::new());
    let idle = lock(&IDLE).entry(stream.context()).or_default().pop();
    let slots = match idle {
        Some(slots) => slots,
        None => [Slot::new(stream)?, Slot::new(stream)?],
    };
    // After a panic a copy may be in flight, so the pages must stay.
    let mut slots = std::mem::ManuallyDrop::new(slots);
    let outcome = body(&mut slots);
    let slots = std::mem::ManuallyDrop::into_inner(slots);
    lock(&IDLE).entry(stream.context()).or_default().push(slots);
    outcome
}

impl Slot {
    fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { pages: None, copied: stream.device.new_event(&stream.entered)?, stream: 0 })
    }

    /// Makes room for so many bytes. Growing loses what it holds.
    pub fn reserve(&mut self, stream: &Stream, bytes: usize) -> Result<()> {
        const LEAST: usize = 64 << 10;
        if bytes <= self.room().len() {
            return Ok(());
        }
        self.copied.wait()?;
        if self.pages.is_some() {
            // SAFETY: these are pinned, and no copy is in flight.
            unsafe { stream.device.unpin(&stream.entered, self.room()) }?;
            self.pages = None;
        }
        let capacity = bytes.next_multiple_of(LEAST);
        let pages =
            MmapRaw::from(MmapOptions::new().len(capacity).map_anon().map_err(|error| {
                Error::Unavailable(format!("cannot get {capacity} bytes to stage through: {error}"))
            })?);
        // SAFETY: a slot is never dropped, and unpins its pages before it replaces them.
        unsafe { stream.device.pin(&stream.entered, whole(&pages)) }?;
        self.pages = Some(pages);
        Ok(())
    }

    /// Starts to copy each piece of memory to its offset here.
    pub fn download<'a>(
        &mut self,
        stream: &Stream,
        pieces: impl IntoIterator<Item = (usize, Memory<'a>)>,
    ) -> Result<()> {
        // SAFETY: `copy` checks the range, and the host sees it only after the copy.
        self.copy(stream, pieces, |host, memory| unsafe {
            stream.device.download(&stream.entered, host, memory)
        })
    }

    /// Starts to fill each piece of memory from its offset here.
    pub fn upload<'a>(
        &mut self,
        stream: &Stream,
        pieces: impl IntoIterator<Item = (usize, Memory<'a>)>,
    ) -> Result<()> {
        // SAFETY: as above.
        self.copy(stream, pieces, |host, memory| unsafe {
            stream.device.upload(&stream.entered, memory, host)
        })
    }

    /// Its first bytes, once every copy that was started is done.
    pub fn bytes(&mut self, count: usize) -> Result<&mut [u8]> {
        self.copied.wait()?;
        // SAFETY: the room is mapped, no copy is in flight, and none can start during the borrow.
        let room = unsafe { &mut *self.room() };
        Ok(&mut room[..count])
    }

    fn room(&self) -> *mut [u8] {
        self.pages.as_ref().map_or(&mut [], whole)
    }

    fn copy<'a>(
        &mut self,
        stream: &Stream,
        pieces: impl IntoIterator<Item = (usize, Memory<'a>)>,
        copy: impl Fn(*mut u8, Memory<'a>) -> Result<()>,
    ) -> Result<()> {
        // Copies on one stream keep their order, but those on two do not.
        if self.stream != stream.raw().addr() {
            self.stream = stream.raw().addr();
            self.copied.wait()?;
        }
        let room = self.room();
        let mut pieces = pieces.into_iter().filter(|(_, memory)| memory.bytes > 0);
        let started = pieces.try_for_each(|(offset, memory)| {
            assert!(offset + memory.bytes <= room.len());
            copy(room.cast::<u8>().wrapping_add(offset), memory)
        });
        started.and(self.copied.record(&stream.entered))
    }
}

fn whole(pages: &MmapRaw) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(pages.as_mut_ptr(), pages.len())
}
