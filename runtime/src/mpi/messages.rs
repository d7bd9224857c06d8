//! MPI's point-to-point calls, made so that MPI holds no buffer once its borrow is over.

use std::ffi::c_int;
use std::marker::PhantomData;

use hlolink_mpi_abi::Request;
use smallvec::SmallVec;

use super::comm::{Comm, call};
use super::span::{Span, SpanMut};
use crate::error::{Result, guard};

/// Sends that MPI is working on, from buffers that live for `'a`.
pub struct Sends<'a> {
    comm: &'a Comm,
    requests: SmallVec<[Request; 4]>,
    /// This keeps `'a` from being shortened to that of a buffer which goes too soon.
    buffers: PhantomData<fn(Span<'a>) -> Span<'a>>,
}

impl<'a> Sends<'a> {
    /// Starts to send data, unless it is empty.
    pub fn start(&mut self, to: usize, tag: c_int, data: Span<'a>) -> Result<()> {
        for (piece, bytes) in data.pieces() {
            // SAFETY: `with_sends` returns only when every request is done, or with an error that ends the job.
            self.requests.push(unsafe { self.comm.start_send(piece, bytes, to as c_int, tag) }?);
        }
        Ok(())
    }

    #[inline]
    pub fn are_done(&mut self) -> Result<bool> {
        while let Some(request) = self.requests.last_mut() {
            if self.comm.poll(request, || false)?.is_none() {
                return Ok(false);
            }
            self.requests.pop();
        }
        Ok(true)
    }
}

impl Comm {
    /// Lets `body` start sends, and waits for them. If it fails while MPI still holds one of their buffers,
    /// the error is fatal.
    #[inline]
    pub fn with_sends<'a>(&'a self, body: impl FnOnce(&mut Sends<'a>) -> Result<()>) -> Result<()> {
        let mut sends = Sends { comm: self, requests: SmallVec::new(), buffers: PhantomData };
        let outcome = guard(|| {
            body(&mut sends)?;
            sends.requests.iter_mut().try_for_each(|request| self.wait(request).map(drop))
        });
        outcome.map_err(|error| match sends.are_done() {
            Ok(true) => error,
            Ok(false) | Err(_) => error.fatal(),
        })
    }

    /// Receives what a rank gave to one call of [`Sends::start`] or of [`Self::start_sending`].
    pub fn receive(&self, from: usize, tag: c_int, into: SpanMut<'_>) -> Result<()> {
        for (data, bytes) in into.pieces() {
            // SAFETY: the piece is within the span, and the request is waited for at once.
            let mut request = unsafe { self.start_receive(data, bytes, from as c_int, tag) }?;
            self.wait(&mut request)?;
        }
        Ok(())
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
