//! MPI's point-to-point calls, made so that MPI holds no buffer once its borrow is over.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use hlolink_mpi_abi::Request;
use smallvec::SmallVec;

use super::comm::{Comm, call};
use super::span::{Span, SpanMut};
use crate::error::{Error, Result, guard};

impl Comm {
    /// Sends each part that is not empty, with its tag, while `meanwhile` runs.
    pub fn send_during<T>(
        &self,
        to: usize,
        parts: &[(c_int, Span<'_>)],
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut requests = SmallVec::<[Request; 4]>::new();
        let outcome = guard(|| {
            for &(tag, part) in parts {
                for (data, bytes) in part.pieces() {
                    // SAFETY: every request is done when this returns, unless the error ends the job.
                    requests.push(unsafe { self.start_send(data, bytes, to as c_int, tag) }?);
                }
            }
            let result = meanwhile()?;
            requests.iter_mut().try_for_each(|request| self.wait(request).map(drop))?;
            Ok(result)
        });
        outcome.map_err(|error| {
            // MPI must finish with the data before the caller frees it, but the peer may never receive it.
            let deadline = Instant::now() + Duration::from_secs(1);
            let is_sent =
                |request| matches!(self.poll(request, || Instant::now() < deadline), Ok(Some(_)));
            if requests.iter_mut().all(is_sent) { error } else { Error::Fatal(error.into()) }
        })
    }

    /// Receives what [`Self::send_during`] sent as one part, from a rank or from any. Gives its source.
    pub fn receive(&self, from: Option<usize>, tag: c_int, into: SpanMut<'_>) -> Result<usize> {
        let mut from = from.map_or(-1, |from| from as c_int);
        for (data, bytes) in into.pieces() {
            // SAFETY: the piece is within the span, and the request is waited for at once.
            let mut request = unsafe { self.start_receive(data, bytes, from, tag) }?;
            from = self.wait(&mut request)?;
        }
        Ok(from as usize)
    }

    /// Receives a short message, and calls `when_late` once if that takes longer than `patience`.
    /// After an error MPI may still write the buffer, so it keeps that memory.
    #[inline]
    pub fn receive_short(
        &self,
        (from, tag): (Option<usize>, c_int),
        buffer: &mut Vec<u8>,
        patience: Duration,
        when_late: impl FnOnce() -> Result<()>,
    ) -> Result<usize> {
        const TESTS_PER_CLOCK: u32 = 256;
        let from = from.map_or(-1, |from| from as c_int);
        // SAFETY: the request is waited for, or else the buffer is leaked.
        let mut request =
            unsafe { self.start_receive(buffer.as_mut_ptr(), buffer.len() as c_int, from, tag) }?;
        let wait = || {
            let mut start = None;
            loop {
                for _ in 0..TESTS_PER_CLOCK {
                    if let Some(source) = self.poll(&mut request, || false)? {
                        return Ok(source);
                    }
                    if self.is_crowded {
                        std::thread::yield_now();
                    }
                }
                if start.get_or_insert_with(Instant::now).elapsed() > patience {
                    return when_late().and_then(|()| self.wait(&mut request));
                }
            }
        };
        let source = guard(wait).inspect_err(|_| {
            std::mem::forget(std::mem::replace(buffer, vec![0; buffer.len()]));
        })?;
        Ok(source as usize)
    }

    /// Sends and receives messages, each a peer and a length, while `meanwhile` runs. They lie one after
    /// another in their box. After an error MPI may still use the boxes, so it keeps their memory.
    #[inline]
    pub fn exchange<T>(
        &self,
        (sends, outbox): (impl Iterator<Item = (usize, usize)>, &mut Vec<u8>),
        (receives, inbox): (impl Iterator<Item = (usize, usize)>, &mut Vec<u8>),
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let outcome = guard(|| {
            let mut requests = SmallVec::<[Request; 512]>::new();
            let (mut unsent, mut room) = (&outbox[..], &mut inbox[..]);
            for (peer, length) in receives {
                let into = room.split_off_mut(..length).unwrap_or_default();
                let (data, bytes) = (into.as_mut_ptr(), into.len() as c_int);
                // SAFETY: the bytes are this message's alone, and it is waited for or its box leaked.
                requests.push(unsafe { self.start_receive(data, bytes, peer as c_int, 0) }?);
            }
            for (peer, length) in sends {
                let from = unsent.split_off(..length).unwrap_or_default();
                let (data, bytes) = (from.as_ptr(), from.len() as c_int);
                // SAFETY: as above.
                requests.push(unsafe { self.start_send(data, bytes, peer as c_int, 0) }?);
            }
            let result = meanwhile()?;
            // A node cannot tell whether another shares its cores, so this always yields.
            requests.iter_mut().try_for_each(|request| self.poll(request, || true).map(drop))?;
            Ok(result)
        });
        outcome.inspect_err(|_| std::mem::forget([outbox, inbox].map(std::mem::take)))
    }

    /// # Safety
    /// The bytes must stay as they are until the request is done.
    #[inline]
    unsafe fn start_send(
        &self,
        data: *const u8,
        bytes: c_int,
        to: c_int,
        tag: c_int,
    ) -> Result<Request> {
        let mut request = Request::default();
        call!(self, "MPI_Isend", isend, data, bytes, to, tag, &mut request).map(|()| request)
    }

    /// # Safety
    /// The bytes must be MPI's to write until the request is done.
    #[inline]
    unsafe fn start_receive(
        &self,
        data: *mut u8,
        bytes: c_int,
        from: c_int,
        tag: c_int,
    ) -> Result<Request> {
        let mut request = Request::default();
        call!(self, "MPI_Irecv", irecv, data, bytes, from, tag, &mut request).map(|()| request)
    }

    /// Gives the source of a receive.
    fn wait(&self, request: &mut Request) -> Result<c_int> {
        // MPICH's own wait never gives up the core.
        if self.is_crowded {
            return self.poll(request, || true).map(Option::unwrap_or_default);
        }
        let mut source = 0;
        call!(self, "MPI_Wait", wait, request, &mut source).map(|()| source)
    }

    /// As [`Self::wait`], yielding between tries. Gives `None` once `goes_on` fails.
    fn poll(&self, request: &mut Request, goes_on: impl Fn() -> bool) -> Result<Option<c_int>> {
        let (mut is_done, mut source) = (0, 0);
        loop {
            call!(self, "MPI_Test", test, request, &mut is_done, &mut source)?;
            if is_done != 0 || !goes_on() {
                return Ok((is_done != 0).then_some(source));
            }
            std::thread::yield_now();
        }
    }
}
