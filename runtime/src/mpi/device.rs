//! MPI's collectives on device memory, for a library that is CUDA-aware.

use std::ffi::c_int;
use std::sync::OnceLock;

use hlolink_contract::{DType, Mpi, Op};
use hlolink_mpi_abi::Combiner;
use libloading::os::unix::Library;

use super::Span;
use super::collectives::combiner;
use super::comm::{Comm, MOST_BYTES};
use crate::error::Result;

/// Whether the running MPI says that it takes device memory. A guess could end in a segfault.
pub fn is_cuda_aware() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    // SAFETY: that is the function's type in both families, and MPI is running.
    let ask = || unsafe {
        Library::this()
            .get::<unsafe extern "C" fn() -> c_int>(c"MPIX_Query_cuda_support")
            .is_ok_and(|ask| ask() == 1)
    };
    super::started_job().is_some_and(|job| job.is_running()) && *ANSWER.get_or_init(ask)
}

/// Whether one MPI call does the op on buffers of so many bytes. Our own operators read only the host's memory.
pub fn serves_device(call: &Mpi<'_>, dtype: DType, bytes: usize) -> bool {
    let is_built_in = |combiner| !matches!(combiner, Combiner::Custom { .. });
    // At any other root the adapter copies the data, to avoid a fault in MPICH.
    (call.op != Op::Reduce || call.root == 0)
        && bytes <= MOST_BYTES
        && (!call.op.reduces() || combiner(dtype, call.reduction).is_ok_and(is_built_in))
}

impl Comm {
    /// [`serves_device`] must hold. An op that works in place uses only `into`; the others take blocks
    /// that follow one another.
    pub fn on_device(
        self,
        call: &Mpi<'_>,
        dtype: DType,
        from: Span<'_>,
        into: Span<'_>,
    ) -> Result<()> {
        let (op, root, combiner) =
            (call.op, call.root as usize, || combiner(dtype, call.reduction));
        match op {
            Op::Bcast => self.bcast_span(into, root),
            Op::ReduceScatter => self.reduce_scatter_spans(from, into, combiner()?),
            _ if op.reduces() => self.reduce_span(op, into, combiner()?, root),
            _ => self.move_spans(op, from, into, root),
        }
    }
}
