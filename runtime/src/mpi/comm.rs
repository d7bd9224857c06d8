//! Safe calls on an MPI communicator.
//!
//! Every use of `call!` rests on the same facts: the handle came from a running MPI, the session lets no
//! call run after MPI ends and two at once only at `MPI_THREAD_MULTIPLE`, and each pointer and count come
//! from one span.

use std::ffi::c_int;

use hlolink_contract::Op;
use hlolink_mpi_abi::{self as abi, Adapter, Code};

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
