//! MPI's collectives, made to give StableHLO's results on data of any length.

use std::ffi::c_int;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use hlolink_contract::{DType, Op, Reduction};
use hlolink_mpi_abi::Combiner;

use super::Span;
use super::comm::{Comm, MOST_BYTES, call};
use crate::error::Result;
use crate::reduce::{self, Combine};

impl Comm {
    pub fn barrier(self) -> Result<()> {
        call!(self, "MPI_Barrier", barrier)
    }

    pub fn bcast(self, data: &mut [u8], root: usize) -> Result<()> {
        self.bcast_span(data.into(), root)
    }

    pub fn allreduce(self, data: &mut [u8], dtype: DType, reduction: Reduction) -> Result<()> {
        let combiner = combiner(dtype, reduction)?;
        self.reduce_span(Op::Allreduce, (&mut *data).into(), combiner, 0)?;
        // Which NaN a sum gives depends on the order of its operands, and that differs between ranks.
        if matches!(combiner, Combiner::SumF32 | Combiner::SumF64) {
            reduce::unify_nans(data, combiner.size());
        }
        Ok(())
    }

    /// Changes only the root's data.
    pub fn reduce(
        self,
        data: &mut [u8],
        dtype: DType,
        reduction: Reduction,
        root: usize,
    ) -> Result<()> {
        self.reduce_span(Op::Reduce, data.into(), combiner(dtype, reduction)?, root)
    }

    pub fn scan(self, data: &mut [u8], dtype: DType, reduction: Reduction) -> Result<()> {
        self.reduce_span(Op::Scan, data.into(), combiner(dtype, reduction)?, 0)
    }

    /// `from` holds a block like `into` for each rank.
    pub fn reduce_scatter(
        self,
        from: &[u8],
        into: &mut [u8],
        dtype: DType,
        reduction: Reduction,
    ) -> Result<()> {
        self.reduce_scatter_spans(from.into(), into.into(), combiner(dtype, reduction)?)
    }

    /// An allgather, gather, scatter or alltoall of blocks that follow one another.
    pub fn move_blocks(self, op: Op, from: &[u8], into: &mut [u8], root: usize) -> Result<()> {
        self.move_spans(op, from.into(), into.into(), root)
    }

    /// Whether every rank passed `true`.
    pub fn all(self, holds: bool) -> Result<bool> {
        let mut flag = [u8::from(holds)];
        self.allreduce(&mut flag, DType::I1, Reduction::And).map(|()| flag == [1])
    }

    pub(super) fn bcast_span(self, data: Span<'_>, root: usize) -> Result<()> {
        data.pieces().try_for_each(|(piece, bytes)| {
            call!(self, "MPI_Bcast", bcast, piece, bytes, root as c_int)
        })
    }

    /// An allreduce, a reduce or a scan.
    #[inline]
    pub(super) fn reduce_span(
        self,
        op: Op,
        data: Span<'_>,
        combiner: Combiner,
        root: usize,
    ) -> Result<()> {
        data.pieces().try_for_each(|(piece, bytes)| {
            let (count, root) = (bytes / combiner.size() as c_int, root as c_int);
            match op {
                Op::Allreduce => call!(self, "MPI_Allreduce", allreduce, piece, count, combiner),
                Op::Reduce => call!(self, "MPI_Reduce", reduce, piece, count, combiner, root),
                _ => call!(self, "MPI_Scan", scan, piece, count, combiner),
            }
        })
    }

    pub(super) fn reduce_scatter_spans(
        self,
        from: Span<'_>,
        into: Span<'_>,
        combiner: Combiner,
    ) -> Result<()> {
        let bytes = self.block_length(Op::ReduceScatter, from.bytes, into.bytes)?;
        let (from, into, count) = (from.data, into.data, bytes / combiner.size() as c_int);
        call!(self, "MPI_Reduce_scatter_block", reduce_scatter_block, from, into, count, combiner)
    }

    pub(super) fn move_spans(
        self,
        op: Op,
        from: Span<'_>,
        into: Span<'_>,
        root: usize,
    ) -> Result<()> {
        let (bytes, from, into) =
            (self.block_length(op, from.bytes, into.bytes)?, from.data, into.data);
        match op {
            Op::Allgather => call!(self, "MPI_Allgather", allgather, from, into, bytes),
            Op::Gather => call!(self, "MPI_Gather", gather, from, into, bytes, root as c_int),
            Op::Scatter => call!(self, "MPI_Scatter", scatter, from, into, bytes, root as c_int),
            _ => call!(self, "MPI_Alltoall", alltoall, from, into, bytes),
        }
    }

    /// The bytes of a block, once both buffers are known to hold as many as MPI will touch.
    fn block_length(self, op: Op, from: usize, into: usize) -> Result<c_int> {
        let (_, size) = self.place()?;
        let [sent, received] = op.blocks(size);
        let length = from / sent;
        assert!(length * received == into && length <= MOST_BYTES && (op.splits() || op.joins()));
        Ok(length as c_int)
    }
}

/// MPI's own operators saturate narrow sums, misorder some unsigned types and drop NaNs. Its wide
/// sums are right, and they are what network hardware speeds up.
pub(super) fn combiner(dtype: DType, reduction: Reduction) -> Result<Combiner> {
    unsafe extern "C" fn combine(function: usize, into: *mut u8, from: *const u8, bytes: usize) {
        if bytes > 0 {
            let function = std::ptr::with_exposed_provenance(function);
            // SAFETY: `function` is the `Combine` chosen below, and MPI passes two distinct buffers.
            unsafe {
                std::mem::transmute::<*const (), Combine>(function)(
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
            data: (reduce::select(dtype, reduction)? as *const ()).expose_provenance(),
            combine,
        },
    })
}
