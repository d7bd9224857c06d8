//! MPI's calls that return at once, for the runtime's own short notes between ranks.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use hlolink_mpi_abi::{Probed, Request};

use super::comm::{Comm, call};
use crate::error::Result;

/// A call that MPI is working on. It owns the call's buffer, and leaks that if it is dropped too soon.
pub struct Pending<T> {
    comm: Comm,
    request: Request,
    buffer: Vec<T>,
    is_done: bool,
}

impl Comm {
    pub fn start_sending(&self, to: usize, tag: c_int, buffer: Vec<u8>) -> Result<Pending<u8>> {
        let (data, length) = (buffer.as_ptr(), buffer.len() as c_int);
        let mut request = Request::default();
        call!(self, "MPI_Isend", isend, data, length, to as c_int, tag, &mut request)?;
        Ok(Pending { comm: self.clone(), request, buffer, is_done: false })
    }

    /// Starts to sum a number over the ranks. All of them must call this.
    pub fn start_sum(&self, number: i64) -> Result<Pending<i64>> {
        let (mut buffer, mut request) = (vec![number], Request::default());
        call!(self, "MPI_Iallreduce", isum, buffer.as_mut_ptr(), &mut request)?;
        Ok(Pending { comm: self.clone(), request, buffer, is_done: false })
    }

    /// The source and the length of a message that has come, from a rank or from any. MPI may look at its
    /// queue before it moves new messages there, so a first miss says nothing.
    #[inline]
    pub fn probe(&self, from: Option<usize>, tag: c_int) -> Result<Option<(usize, usize)>> {
        let (source, mut probed) = (from.map_or(-1, |from| from as c_int), Probed::default());
        call!(self, "MPI_Iprobe", iprobe, source, tag, &mut probed)?;
        if probed.is_found == 0 {
            return Ok(None);
        }
        Ok(Some((probed.source as usize, probed.bytes as usize)))
    }

    /// Takes a message that has already come, from a rank or from any. Gives its source too.
    pub fn try_receive(&self, from: Option<usize>, tag: c_int) -> Result<Option<(usize, Vec<u8>)>> {
        for _ in 0..2 {
            if let Some((source, length)) = self.probe(from, tag)? {
                let mut bytes = vec![0; length];
                self.receive(source, tag, (&mut bytes[..]).into())?;
                return Ok(Some((source, bytes)));
            }
        }
        Ok(None)
    }
}

impl<T> Pending<T> {
    pub fn is_done(&mut self) -> Result<bool> {
        if !self.is_done {
            let mut is_done = 0;
            call!(self.comm, "MPI_Test", test, &mut self.request, &mut is_done, &mut 0)?;
            self.is_done = is_done != 0;
        }
        Ok(self.is_done)
    }
}

impl Pending<i64> {
    /// The result of [`Comm::start_sum`], once it is there.
    pub fn sum(&mut self) -> Result<Option<i64>> {
        Ok(if self.is_done()? { Some(self.buffer[0]) } else { None })
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if !self.is_done {
            std::mem::forget(std::mem::take(&mut self.buffer));
        }
    }
}

/// Calls `is_over` until it gives true, with the time that has passed. A long wait leaves the core free.
pub fn patiently(mut is_over: impl FnMut(Duration) -> Result<bool>) -> Result<()> {
    const BUSY: Duration = Duration::from_millis(20);
    const NAP: Duration = Duration::from_micros(500);
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        if is_over(waited)? {
            return Ok(());
        }
        if waited < BUSY { std::thread::yield_now() } else { std::thread::sleep(NAP) }
    }
}
