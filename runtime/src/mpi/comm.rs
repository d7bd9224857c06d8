//! Safe calls on an MPI communicator.
//!
//! Every `unsafe` block here rests on the same facts: the handle came from a running MPI, `world`
//! lets one call run at a time and none after MPI ends, and each pointer and count come from one span.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use hlolink_contract::Op;
use hlolink_mpi_abi::{self as abi, Adapter, Code};
use smallvec::SmallVec;

use super::Span;
use crate::error::{Error, Result};

/// MPI counts in `int`, and some versions overflow on the bytes, so longer data goes in pieces.
pub const MOST_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct Comm {
    pub(super) adapter: &'static Adapter,
    pub(super) raw: abi::Comm,
    /// Whether the ranks outnumber their cores, so that waiting for a message should yield.
    pub is_crowded: bool,
}

/// Calls the adapter on `$comm`, and names the MPI function in an error.
macro_rules! call {
    ($comm:expr, $name:literal, $function:ident $(, $argument:expr)*) => {
        // SAFETY: see the top of comm.rs.
        $crate::mpi::comm::check($comm.adapter, $name, unsafe { ($comm.adapter.$function)($comm.raw $(, $argument)*) })
    };
}
pub(super) use call;

impl Comm {
    pub(super) fn world(adapter: &'static Adapter) -> Self {
        Self { adapter, raw: (adapter.comm_world)(), is_crowded: false }
    }

    /// The caller's rank, and the number of ranks.
    pub fn place(self) -> Result<(usize, usize)> {
        let (mut rank, mut size) = (0, 0);
        call!(self, "MPI_Comm_rank", comm_rank, &mut rank)?;
        call!(self, "MPI_Comm_size", comm_size, &mut size)?;
        Ok((rank as usize, size as usize))
    }

    pub fn duplicate(self) -> Result<Self> {
        let mut raw = abi::Comm::default();
        call!(self, "MPI_Comm_dup", comm_dup, &mut raw).map(|()| Self { raw, ..self })
    }

    /// The communicator of these ranks, in this order. They alone must call this.
    pub fn subset(self, ranks: &[i64]) -> Result<Self> {
        let (ranks, mut raw) =
            (ranks.iter().map(|&rank| rank as c_int).collect::<Vec<_>>(), abi::Comm::default());
        call!(
            self,
            "MPI_Comm_create_group",
            comm_create_group,
            ranks.as_ptr(),
            ranks.len() as c_int,
            &mut raw
        )
        .map(|()| Self { raw, ..self })
    }

    /// Another communicator of the same MPI, from its Fortran handle.
    pub(super) fn of_handle(self, handle: c_int) -> Result<Self> {
        let mut raw = abi::Comm::default();
        // SAFETY: MPI is running, and the header asks the host for a live handle.
        if unsafe { (self.adapter.comm_f2c)(handle, &mut raw) } {
            return Ok(Self { raw, ..self });
        }
        Err(Error::Unavailable(format!("{handle} is not the handle of an intracommunicator")))
    }

    /// For each rank, the first rank of its node. Every rank must call this.
    pub fn nodes(self) -> Result<Vec<usize>> {
        let (mut own, mut all): (c_int, Vec<c_int>) = (0, vec![0; self.place()?.1]);
        call!(self, "MPI_Comm_split_type", node_leader, &mut own)?;
        self.move_blocks(Op::Allgather, &own.to_ne_bytes(), bytemuck::cast_slice_mut(&mut all), 0)?;
        Ok(all.into_iter().map(|leader| leader as usize).collect())
    }

    pub fn ranks_on_node(self) -> Result<usize> {
        let (nodes, (rank, _)) = (self.nodes()?, self.place()?);
        Ok(nodes.iter().filter(|&&node| node == nodes[rank]).count())
    }

    /// Gives each rank `bytes` of shared memory, and returns every rank's address.
    pub fn allocate_shared(self, bytes: usize) -> Result<Vec<*mut u8>> {
        let mut addresses = vec![std::ptr::null_mut(); self.place()?.1];
        call!(self, "MPI_Win_allocate_shared", win_allocate_shared, bytes, addresses.as_mut_ptr())
            .map(|()| addresses)
    }

    pub fn progress(self) -> Result<()> {
        call!(self, "MPI_Iprobe", progress)
    }

    /// Sends each part that is not empty, with its tag, while `meanwhile` runs.
    pub fn send_during<T>(
        self,
        to: usize,
        parts: &[(c_int, Span<'_>)],
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut requests = SmallVec::<[abi::Request; 4]>::new();
        for (tag, (data, bytes)) in
            parts.iter().flat_map(|&(tag, data)| data.pieces().map(move |piece| (tag, piece)))
        {
            let mut request = abi::Request::default();
            call!(self, "MPI_Isend", isend, data, bytes, to as c_int, tag, &mut request)?;
            requests.push(request);
        }
        let error = match meanwhile() {
            Ok(result) => {
                return requests
                    .iter_mut()
                    .try_for_each(|request| self.wait(request).map(drop))
                    .map(|()| result);
            }
            Err(error) => error,
        };
        // MPI must finish with the data before the caller frees it, but the peer may never receive it.
        let deadline = Instant::now() + Duration::from_secs(1);
        let is_sent =
            |request| matches!(self.poll(request, || Instant::now() < deadline), Ok(Some(_)));
        Err(if requests.iter_mut().all(is_sent) { error } else { Error::Fatal(error.into()) })
    }

    /// Receives what [`Self::send_during`] sent as one part, from a rank or from any. Gives its source.
    pub fn receive(self, from: Option<usize>, tag: c_int, into: Span<'_>) -> Result<usize> {
        let mut from = from.map_or(-1, |from| from as c_int);
        for (data, bytes) in into.pieces() {
            let mut request = abi::Request::default();
            call!(self, "MPI_Irecv", irecv, data, bytes, from, tag, &mut request)?;
            from = self.wait(&mut request)?;
        }
        Ok(from as usize)
    }

    /// Sends and receives messages, each a peer and a length, while `meanwhile` runs. They lie one after
    /// another in their box. After an error MPI may still use the boxes, so they must never be freed.
    #[inline]
    pub fn exchange<T>(
        self,
        (sends, mut outbox): (impl Iterator<Item = (usize, usize)>, &[u8]),
        (receives, mut inbox): (impl Iterator<Item = (usize, usize)>, &mut [u8]),
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut requests = SmallVec::<[abi::Request; 512]>::new();
        for (peer, length) in receives {
            let (into, mut request) =
                (inbox.split_off_mut(..length).unwrap_or_default(), abi::Request::default());
            call!(
                self,
                "MPI_Irecv",
                irecv,
                into.as_mut_ptr(),
                into.len() as c_int,
                peer as c_int,
                0,
                &mut request
            )?;
            requests.push(request);
        }
        for (peer, length) in sends {
            let (from, mut request) =
                (outbox.split_off(..length).unwrap_or_default(), abi::Request::default());
            call!(
                self,
                "MPI_Isend",
                isend,
                from.as_ptr(),
                from.len() as c_int,
                peer as c_int,
                0,
                &mut request
            )?;
            requests.push(request);
        }
        let result = meanwhile()?;
        // A node cannot tell whether another shares its cores, so this always yields.
        requests.iter_mut().try_for_each(|request| self.poll(request, || true).map(drop))?;
        Ok(result)
    }

    /// Gives the source of a receive.
    fn wait(self, request: &mut abi::Request) -> Result<c_int> {
        // MPICH's own wait never gives up the core.
        if self.is_crowded {
            return self.poll(request, || true).map(Option::unwrap_or_default);
        }
        let mut source = 0;
        call!(self, "MPI_Wait", wait, request, &mut source).map(|()| source)
    }

    /// As [`Self::wait`], yielding between tries. Gives `None` once `goes_on` fails.
    fn poll(self, request: &mut abi::Request, goes_on: impl Fn() -> bool) -> Result<Option<c_int>> {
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

pub(super) fn check(adapter: &Adapter, call: &'static str, code: Code) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let mut text = [0; 1024];
    // SAFETY: the pointer and the capacity are of one array.
    let length = unsafe { (adapter.error_string)(code, text.as_mut_ptr(), text.len()) };
    Err(Error::Library { call, message: String::from_utf8_lossy(&text[..length]).into() })
}
