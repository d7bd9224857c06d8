//! Has the kernel copy straight between two ranks' buffers, where it allows that.

use std::io;

use hlolink_contract::Op;

use super::segment::Exchange;
use crate::collectives::Work;
use crate::error::{Error, Result};

/// Some bytes of another process.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Remote {
    process: u64,
    address: u64,
}

impl Remote {
    /// A peer may write the bytes only if this pointer may.
    pub fn of(bytes: *const [u8]) -> Self {
        Self { process: std::process::id().into(), address: bytes.expose_provenance() as u64 }
    }

    pub fn read(self, offset: usize, into: &mut [u8]) -> io::Result<()> {
        // SAFETY: the slice is ours to write.
        unsafe { self.transfer(libc::process_vm_readv, offset, into) }
    }

    /// The other process must have offered these bytes, and must not touch them until it hears back.
    pub fn write(self, offset: usize, from: &[u8]) -> io::Result<()> {
        // SAFETY: this call only reads the slice, and the far side is as it was offered.
        unsafe {
            self.transfer(libc::process_vm_writev, offset, std::ptr::from_ref(from).cast_mut())
        }
    }

    /// # Safety
    /// `own` must allow what `call` does to the near side.
    unsafe fn transfer(self, call: Transfer, offset: usize, own: *mut [u8]) -> io::Result<()> {
        let mut done = 0;
        while done < own.len() {
            let iov_len = own.len() - done;
            let near =
                libc::iovec { iov_base: own.cast::<u8>().wrapping_add(done).cast(), iov_len };
            let far =
                libc::iovec { iov_base: (self.address as usize + offset + done) as _, iov_len };
            // SAFETY: the caller's promise, and the kernel checks the far side.
            match unsafe { call(self.process as libc::pid_t, &near, 1, &far, 1, 0) } {
                copied @ 1.. => done += copied as usize,
                _ => return Err(io::Error::last_os_error()),
            }
        }
        Ok(())
    }
}

type Transfer = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

/// A broadcast, gather or scatter of blocks that each lie in one piece. One round offers the buffers, and
/// a second says that they are free again.
pub fn run(mut exchange: Exchange<'_>, work: &mut Work<'_>) -> Result<()> {
    let ((rank, size), request) = (exchange.place(), exchange.request);
    let (op, root) = (request.call.op, request.root());
    let own = Remote::of(match work {
        Work::InPlace(data) => (&raw mut **data).cast_const(),
        Work::Blocks(_, into) if op == Op::Gather => (&raw mut *into.data).cast_const(),
        Work::Blocks(from, _) => &raw const *from.data,
    });
    let round = exchange
        .round(size_of::<Remote>(), |slot| slot.copy_from_slice(bytemuck::bytes_of(&own)))?;
    let offer = |peer| bytemuck::pod_read_unaligned::<Remote>(round.of(peer));
    let mut peers = (rank + 1..size).chain(0..rank);
    let copied = match work {
        // The root would be idle, so it writes a share of each rank's copy itself.
        Work::InPlace(data) => {
            let split = data.len() - data.len() / size;
            match rank == root {
                true => peers.try_for_each(|peer| offer(peer).write(split, &data[split..])),
                false => offer(root).read(0, &mut data[..split]),
            }
        }
        Work::Blocks(from, into) if rank == root => {
            into.keep(from, rank, 0..from.length);
            Ok(())
        }
        Work::Blocks(from, into) if op == Op::Scatter => {
            offer(root).read(rank * from.length, into.data)
        }
        Work::Blocks(from, into) => {
            offer(root).write(rank * from.length, from.data).map(|()| into.data.fill(0))
        }
    };
    // Even after a failure, since peers may still be using this rank's buffer. They learn of it here.
    let round = exchange.round(1, |slot| slot[0] = copied.is_err().into())?;
    let fault = |peer, why: &dyn std::fmt::Display| {
        Error::Unavailable(format!(
            "{} could not reach another rank's buffer{why}",
            request.name(peer)
        ))
    };
    copied.map_err(|error| fault(rank, &format!(": {error}")))?;
    (0..size)
        .find(|&peer| peer != rank && round.of(peer) != [0])
        .map_or(Ok(()), |peer| Err(fault(peer, &"")))
}
