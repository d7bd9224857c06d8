//! Safe calls on an MPI communicator.
//!
//! Every `unsafe` block here rests on the same facts: the handle came from a running MPI, `world`
//! lets one call run at a time and none after MPI ends, and each pointer and count come from one slice.

use std::ffi::c_int;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use hlolink_contract::{DType, Reduction};
use hlolink_mpi_abi::{self as abi, Adapter, Code, Combiner};

use crate::error::{Error, Result};
use crate::reduce::{self, Combine};

/// MPI counts in `int`, and some versions overflow on the bytes, so longer data goes in pieces.
const MOST_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct Comm {
    adapter: &'static Adapter,
    raw: abi::Comm,
}

/// Calls the adapter on `$comm`, and names the MPI function in an error.
macro_rules! call {
    ($comm:expr, $name:literal, $function:ident $(, $argument:expr)*) => {
        // SAFETY: see the top of this file.
        check($comm.adapter, $name, unsafe { ($comm.adapter.$function)($comm.raw $(, $argument)*) })
    };
}

impl Comm {
    pub(super) fn world(adapter: &'static Adapter) -> Self {
        Self { adapter, raw: (adapter.comm_world)() }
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

    pub fn ranks_on_node(self) -> Result<usize> {
        let mut size = 0;
        call!(self, "MPI_Comm_split_type", node_size, &mut size).map(|()| size as usize)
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

    pub fn barrier(self) -> Result<()> {
        call!(self, "MPI_Barrier", barrier)
    }

    pub fn allreduce(self, data: &mut [u8], dtype: DType, reduction: Reduction) -> Result<()> {
        let combiner = combiner(dtype, reduction)?;
        for piece in data.chunks_mut(MOST_BYTES) {
            let count = (piece.len() / combiner.size()) as c_int;
            call!(self, "MPI_Allreduce", allreduce, piece.as_mut_ptr(), count, combiner)?;
        }
        // Which NaN a sum gives depends on the order of its operands, and that differs between ranks.
        if matches!(combiner, Combiner::SumF32 | Combiner::SumF64) {
            reduce::unify_nans(data, combiner.size());
        }
        Ok(())
    }

    /// Whether every rank passed `true`.
    pub fn all(self, holds: bool) -> Result<bool> {
        let mut flag = [u8::from(holds)];
        self.allreduce(&mut flag, DType::I1, Reduction::And).map(|()| flag == [1])
    }
}

pub(super) fn check(adapter: &Adapter, call: &'static str, code: Code) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let mut text = [0; 1024];
    // SAFETY: the pointer and the capacity are of one array.
    let length = unsafe { (adapter.error_string)(code, text.as_mut_ptr(), text.len()) };
    Err(Error::Mpi { call, message: String::from_utf8_lossy(&text[..length]).into() })
}

/// MPI's own operators saturate narrow sums, misorder some unsigned types and drop NaNs. Its wide
/// sums are right, and they are what network hardware speeds up.
fn combiner(dtype: DType, reduction: Reduction) -> Result<Combiner> {
    unsafe extern "C" fn combine(function: usize, into: *mut u8, from: *const u8, bytes: usize) {
        if bytes > 0 {
            // SAFETY: `function` is the `Combine` chosen below, and MPI passes two distinct buffers.
            unsafe {
                std::mem::transmute::<usize, Combine>(function)(
                    from_raw_parts_mut(into, bytes),
                    from_raw_parts(from, bytes),
                )
            }
        }
    }
    Ok(match (reduction, dtype) {
        (Reduction::Sum, DType::F32 | DType::C64) => Combiner::SumF32,
        (Reduction::Sum, DType::F64 | DType::C128) => Combiner::SumF64,
        (Reduction::Sum, DType::I32 | DType::UI32) => Combiner::SumU32,
        (Reduction::Sum, DType::I64 | DType::UI64) => Combiner::SumU64,
        _ => Combiner::Custom {
            size: dtype.size(),
            data: reduce::select(dtype, reduction)? as usize,
            combine,
        },
    })
}
