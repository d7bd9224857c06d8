//! Safe calls on an MPI communicator.
//!
//! Every use of `call!` rests on the same facts: the handle came from a running MPI and is not yet freed,
//! the session lets no call run after MPI ends and two at once only at `MPI_THREAD_MULTIPLE`, and each
//! pointer and count come from one span.

use std::ffi::c_int;
use std::sync::Arc;

use hlolink_mpi_abi::{self as abi, Adapter, Code};

use crate::error::{Error, Result};

/// One that the runtime made is freed with its last clone.
#[derive(Clone)]
pub struct Comm {
    pub(super) adapter: &'static Adapter,
    pub(super) raw: abi::Comm,
    /// Whether the ranks outnumber their cores, so that waiting for a message should yield.
    pub is_crowded: bool,
    _owner: Option<Arc<Owner>>,
}

struct Owner {
    adapter: &'static Adapter,
    raw: abi::Comm,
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
        Self { adapter, raw: (adapter.comm_world)(), is_crowded: false, _owner: None }
    }

    /// The caller's rank, and the number of ranks.
    pub fn place(&self) -> Result<(usize, usize)> {
        let (mut rank, mut size) = (0, 0);
        call!(self, "MPI_Comm_rank", comm_rank, &mut rank)?;
        call!(self, "MPI_Comm_size", comm_size, &mut size)?;
        Ok((rank as usize, size as usize))
    }

    /// Every rank must call this.
    pub fn duplicate(&self) -> Result<Self> {
        let mut raw = abi::Comm::default();
        call!(self, "MPI_Comm_dup", comm_dup, &mut raw)?;
        Ok(self.own(raw))
    }

    /// The communicator of these ranks, in this order. They alone must call this.
    pub fn subset(&self, ranks: &[usize]) -> Result<Self> {
        let ranks: Vec<_> = ranks.iter().map(|&rank| rank as c_int).collect();
        let (first, count) = (ranks.as_ptr(), ranks.len() as c_int);
        let mut raw = abi::Comm::default();
        call!(self, "MPI_Comm_create_group", comm_create_group, first, count, &mut raw)?;
        Ok(self.own(raw))
    }

    /// Another communicator of the same MPI, from its Fortran handle. It stays the host's.
    pub(super) fn of_handle(&self, handle: c_int) -> Result<Self> {
        let mut raw = abi::Comm::default();
        // SAFETY: MPI is running, and the header asks the host for a live handle.
        if unsafe { (self.adapter.comm_f2c)(handle, &mut raw) } {
            return Ok(Self { raw, _owner: None, ..*self });
        }
        Err(Error::Unavailable(format!("{handle} is not the handle of an intracommunicator")))
    }

    /// The first rank of the caller's node. Every rank must call this.
    pub(super) fn node_leader(&self) -> Result<usize> {
        let mut leader = 0;
        call!(self, "MPI_Comm_split_type", node_leader, &mut leader)?;
        Ok(leader as usize)
    }

    pub fn progress(&self) -> Result<()> {
        call!(self, "MPI_Iprobe", progress)
    }

    fn own(&self, raw: abi::Comm) -> Self {
        let owner = Owner { adapter: self.adapter, raw };
        Self { raw, _owner: Some(Arc::new(owner)), ..*self }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if !(self.adapter.is_finalized)() {
            // A failure only leaves the communicator to MPI's end.
            _ = call!(self, "MPI_Comm_free", comm_free);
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
