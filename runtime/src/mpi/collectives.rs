//! MPI's collectives, made to give StableHLO's results on data of any length.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::Pod;
use hlolink_contract::{Collective, DType, Reduction, Results};
use hlolink_mpi_abi::{Buffers, Combiner, Outcome, Places, UnevenBuffers};

use super::comm::{Comm, check};
use super::span::{MOST_BYTES, Span, SpanMut};
use crate::error::Result;
use crate::reduce::{self, Combine};

impl Comm {
    /// An op that works in place uses only `into`. The others take blocks that follow one another.
    #[inline]
    pub fn collective(
        &self,
        collective: Collective,
        dtype: DType,
        from: &[u8],
        into: &mut [u8],
    ) -> Result<()> {
        let combiner = combiner(collective, dtype)?;
        self.on_spans(collective, combiner, from.into(), (&mut *into).into())?;
        // Which NaN a sum gives depends on the order of its operands, and that differs between ranks.
        let is_float_sum = matches!(combiner, Combiner::SumF32 | Combiner::SumF64);
        if is_float_sum && collective.op().facts().replicates {
            reduce::unify_nans(into, combiner.size());
        }
        Ok(())
    }

    /// The same on a device's memory. [`serves_device`] must hold.
    pub fn collective_on_device(
        &self,
        collective: Collective,
        from: Span<'_>,
        into: SpanMut<'_>,
    ) -> Result<()> {
        self.on_spans(collective, Combiner::None, from, into)
    }

    /// An op that splits or joins, on blocks at these places. A side that is not cut has one. For a reduction,
    /// the operand's blocks must follow one another from its start.
    pub fn uneven_collective(
        &self,
        collective: Collective,
        dtype: DType,
        (from, sent): (&[u8], &[Range<usize>]),
        (into, received): (&mut [u8], &[Range<usize>]),
    ) -> Result<()> {
        let combiner = combiner(collective, dtype)?;
        let (_, size) = self.place()?;
        assert_eq!([sent.len(), received.len()], collective.op().blocks(size));
        assert!(sent.iter().map(Range::len).sum::<usize>() <= from.len());
        let in_elements = |places: &[Range<usize>], bytes: usize| -> (Vec<c_int>, Vec<c_int>) {
            assert!(places.iter().all(|place| place.end <= bytes.min(c_int::MAX as usize)));
            let elements = |bytes: usize| (bytes / combiner.size()) as c_int;
            places.iter().map(|place| (elements(place.start), elements(place.len()))).unzip()
        };
        let (sent, received) = (in_elements(sent, from.len()), in_elements(received, into.len()));
        let places = |(starts, counts): &(Vec<c_int>, Vec<c_int>)| Places {
            starts: starts.as_ptr(),
            counts: counts.as_ptr(),
        };
        // An empty slice may lie at address 1, which is Open MPI's `MPI_IN_PLACE`.
        let (unread, mut unwritten) = ([0; 16], [0; 16]);
        let buffers = UnevenBuffers {
            from: if from.is_empty() { unread.as_ptr() } else { from.as_ptr() },
            into: if into.is_empty() { unwritten.as_mut_ptr() } else { into.as_mut_ptr() },
            sent: places(&sent),
            received: places(&received),
            combiner,
        };
        // SAFETY: see the top of comm.rs. There is a place for each block, and each is within its buffer.
        self.check_outcome(unsafe {
            (self.adapter.uneven_collective)(self.raw, &collective, &buffers)
        })
    }

    pub fn bcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        self.collective(Collective::Bcast { root }, DType::UI8, &[], data)
    }

    /// Gives every rank the root's bytes. The others' lengths need not fit, and are cut at `most`.
    pub fn bcast_vec(&self, mut bytes: Vec<u8>, root: usize, most: usize) -> Result<Vec<u8>> {
        let mut length = bytes.len().to_ne_bytes();
        self.bcast(&mut length, root)?;
        bytes.resize(usize::from_ne_bytes(length).min(most), 0);
        self.bcast(&mut bytes, root)?;
        Ok(bytes)
    }

    pub fn allreduce(&self, words: &mut [u64], reduction: Reduction) -> Result<()> {
        let data = bytemuck::cast_slice_mut(words);
        self.collective(Collective::Allreduce { reduction }, DType::UI64, &[], data)
    }

    /// Each rank's value.
    pub fn allgather<T: Pod>(&self, own: &T) -> Result<Vec<T>> {
        let (_, size) = self.place()?;
        let mut all = vec![T::zeroed(); size];
        let (from, into) = (bytemuck::bytes_of(own), bytemuck::cast_slice_mut(&mut all));
        self.collective(Collective::Allgather, DType::UI8, from, into)?;
        Ok(all)
    }

    /// Whether every rank passed `true`.
    pub fn all(&self, holds: bool) -> Result<bool> {
        let mut flag = [u64::from(holds)];
        self.allreduce(&mut flag, Reduction::And)?;
        Ok(flag == [1])
    }

    /// For each rank, the first rank of its node. Every rank must call this.
    pub fn nodes(&self) -> Result<Vec<usize>> {
        self.allgather(&self.node_leader()?)
    }

    #[inline]
    fn on_spans(
        &self,
        collective: Collective,
        combiner: Combiner,
        from: Span<'_>,
        into: SpanMut<'_>,
    ) -> Result<()> {
        let op = collective.op();
        let call = |into, bytes| {
            self.call(collective, &Buffers { from: from.data, into, bytes, combiner })
        };
        if op.works_in_place() {
            return into.pieces().try_for_each(|(piece, bytes)| call(piece, bytes));
        }
        if op.facts().results == Results::None {
            return call(std::ptr::null_mut(), 0);
        }
        let (_, size) = self.place()?;
        let [sent, received] = op.blocks(size);
        let block = from.bytes / sent;
        assert!(block * received == into.bytes && block <= MOST_BYTES);
        // An empty slice may lie at address 1, which is Open MPI's `MPI_IN_PLACE`.
        if block == 0 { Ok(()) } else { call(into.data, block as c_int) }
    }

    #[inline]
    fn call(&self, collective: Collective, buffers: &Buffers) -> Result<()> {
        // SAFETY: see the top of comm.rs. `on_spans` has checked that the buffers hold what MPI will touch.
        self.check_outcome(unsafe { (self.adapter.collective)(self.raw, &collective, buffers) })
    }

    #[inline]
    fn check_outcome(&self, outcome: Outcome) -> Result<()> {
        if outcome.code == 0 {
            return Ok(());
        }
        // SAFETY: it is a constant of the adapter, which is never unloaded.
        let function = unsafe { CStr::from_ptr(outcome.function) };
        check(self.adapter, function.to_str().unwrap_or_default(), outcome.code)
    }
}

/// Whether MPI is given the op on so many bytes of a device's. Open MPI 4 would copy a reduction whole to
/// unpinned memory, which is slower than staging it.
pub fn serves_device(collective: Collective, bytes: usize) -> bool {
    collective.reduction().is_none() && bytes <= MOST_BYTES
}

/// MPI's own operators saturate narrow sums, misorder some unsigned types and drop NaNs. Its wide
/// sums are right, and they are what network hardware speeds up.
#[inline]
fn combiner(collective: Collective, dtype: DType) -> Result<Combiner> {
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
    let Some(reduction) = collective.reduction() else { return Ok(Combiner::None) };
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
