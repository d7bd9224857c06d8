//! Each collective's algorithm on one node.

#![forbid(unsafe_code)]

use hlolink_contract::Collective;

use super::segment::Exchange;
use super::{blocks, reductions, single_copy};
use crate::error::Result;
use crate::memory::unshared_cache_bytes;
use crate::transport::blocks::{BlockWork, Work, even_parts};
use crate::transport::route::{OnNode, Route};
use crate::transport::uneven::{Block, UnevenWork};

/// One shot waits once and two shots wait twice, but one shot reads `ranks - 1` whole messages. With
/// two ranks that is no more than two shots read.
const MOST_ONE_SHOT_READ: usize = 16 << 10;

/// Past this, data between a root and several ranks is left to MPI, which can copy it once and not twice.
const MOST_ONE_WAY: usize = 4 << 10;

/// From here on, sparing a copy can be worth a system call and a second wait.
const LEAST_SINGLE_COPY: usize = 32 << 10;

/// Shorter blocks have no trials.
pub const LEAST_TRIED: usize = LEAST_SINGLE_COPY;

/// What all ranks of a communicator know about where they are.
#[derive(Clone, Copy)]
pub struct Layout {
    pub ranks: usize,
    /// The most on any node that share memory.
    pub ranks_per_node: usize,
    pub can_copy_once: bool,
    /// Data this long does not stay in a cache that only its reader has. If it did, the sender's next write
    /// would have to take each line back from there, which costs more than a second copy.
    least_uncached: usize,
}

impl Layout {
    pub fn new(ranks: usize, ranks_per_node: usize, can_copy_once: bool) -> Self {
        Self { ranks, ranks_per_node, can_copy_once, least_uncached: unshared_cache_bytes() }
    }
}

/// The default route for ranks that are all on one node. It sees nothing that differs between them.
///
/// `bytes` is what goes from one rank to another, and `is_contiguous` tells whether those lie in one piece.
#[inline(always)]
pub fn choose(collective: Collective, layout: Layout, bytes: usize, is_contiguous: bool) -> Route {
    let is_long_for_one_shot = layout.ranks > 2 && bytes * (layout.ranks - 1) > MOST_ONE_SHOT_READ;
    let can_copy_once = is_contiguous && layout.can_copy_once;
    match collective {
        Collective::Allreduce { .. } | Collective::Reduce { .. } => {
            Route::Shared(if is_long_for_one_shot { OnNode::TwoShot } else { OnNode::OneShot })
        }
        Collective::Scan { .. } => {
            if is_long_for_one_shot {
                Route::Mpi
            } else {
                Route::Shared(OnNode::OneShot)
            }
        }
        Collective::Bcast { .. } | Collective::Scatter { .. } if layout.ranks <= 2 => {
            let copies_once = bytes >= layout.least_uncached && can_copy_once;
            Route::Shared(if copies_once { OnNode::SingleCopy } else { OnNode::OneShot })
        }
        // One copy gains little, since the other rank is busy filling its own result with zeros.
        Collective::Gather { .. } if layout.ranks <= 2 => Route::Shared(OnNode::OneShot),
        Collective::Bcast { .. } | Collective::Gather { .. } | Collective::Scatter { .. } => {
            if bytes <= MOST_ONE_WAY {
                Route::Shared(OnNode::OneShot)
            } else if bytes >= LEAST_SINGLE_COPY && can_copy_once {
                Route::Shared(OnNode::SingleCopy)
            } else {
                Route::Mpi
            }
        }
        // A program may name `one-shot` on only some ranks, so only a trial has these copy once.
        Collective::Allgather | Collective::Alltoall => Route::Shared(OnNode::OneShot),
        Collective::ReduceScatter { .. } | Collective::Barrier => Route::Shared(OnNode::OneShot),
    }
}

/// The algorithms that may be quicker than the one that [`choose`] takes.
#[inline(always)]
pub fn rivals(
    collective: Collective,
    layout: Layout,
    bytes: usize,
    is_contiguous: bool,
) -> &'static [OnNode] {
    use Collective::{Allgather, Alltoall, Bcast, Gather, Reduce, Scan, Scatter};

    if bytes < LEAST_TRIED {
        return &[];
    }
    let only_moves =
        matches!(collective, Bcast { .. } | Gather { .. } | Scatter { .. } | Allgather | Alltoall);
    let may_copy_once = only_moves && is_contiguous && layout.can_copy_once;
    let usual = choose(collective, layout, bytes, is_contiguous);
    let copies_once = matches!(usual, Route::Shared(OnNode::SingleCopy));
    // Where data goes both ways, each rank writes lines that are already in its cache.
    let goes_one_way = layout.ranks == 2
        && matches!(
            collective,
            Bcast { .. } | Gather { .. } | Scatter { .. } | Reduce { .. } | Scan { .. }
        );
    match (copies_once, may_copy_once, goes_one_way) {
        (true, _, true) => &[OnNode::OneShot, OnNode::PastCache],
        (true, _, false) => &[OnNode::OneShot],
        (false, true, true) => &[OnNode::SingleCopy, OnNode::PastCache],
        (false, true, false) => &[OnNode::SingleCopy],
        (false, false, true) => &[OnNode::PastCache],
        (false, false, false) => &[],
    }
}

/// An op that lacks the algorithm runs in one shot.
#[inline(always)]
pub fn run(mut exchange: Exchange<'_>, algorithm: OnNode, work: &mut Work<'_>) -> Result<()> {
    let request = exchange.request;
    let copies_once = algorithm == OnNode::SingleCopy;
    match request.collective {
        // A reduce runs as an allreduce, whose other ranks would otherwise only wait.
        Collective::Allreduce { .. } | Collective::Reduce { .. } => {
            if algorithm == OnNode::TwoShot {
                reductions::two_shot(exchange, work, request.combine()?)
            } else {
                reductions::one_shot(exchange, work, request.combine()?)
            }
        }
        Collective::Scan { .. } => reductions::scan(exchange, work, request.combine()?),
        Collective::Bcast { root } if copies_once => single_copy::bcast(exchange, work, root),
        Collective::Bcast { root } => bcast(exchange, work, root),
        Collective::Gather { root } if copies_once => single_copy::gather(exchange, work, root),
        Collective::Scatter { root } if copies_once => {
            let (rank, _) = exchange.place();
            let own = rank * work.from.length..(rank + 1) * work.from.length;
            let into = (&mut *work.into.data, work.into.filling);
            single_copy::scatter(exchange, (work.from.data, own), into, root)
        }
        Collective::Allgather | Collective::Alltoall if copies_once => {
            single_copy::among_all(exchange, work)
        }
        Collective::Allgather
        | Collective::Gather { .. }
        | Collective::Scatter { .. }
        | Collective::ReduceScatter { .. }
        | Collective::Alltoall => exchange_blocks(exchange, work),
        Collective::Barrier => exchange.meet(),
    }
}

/// Of the ops with counts, only a scatter has a single copy.
#[inline]
pub fn run_uneven(
    exchange: Exchange<'_>,
    algorithm: OnNode,
    work: &mut UnevenWork<'_>,
) -> Result<()> {
    if let (Collective::Scatter { root }, OnNode::SingleCopy) =
        (exchange.request.collective, algorithm)
    {
        let (rank, _) = exchange.place();
        let Block { start, length, .. } = work.sent[rank];
        let into = (&mut *work.into, work.filling);
        return single_copy::scatter(exchange, (work.from, start..start + length), into, root);
    }
    exchange_blocks(exchange, work)
}

#[inline(always)]
fn exchange_blocks(exchange: Exchange<'_>, work: &mut impl BlockWork) -> Result<()> {
    let request = exchange.request;
    let combine = if request.call.op.reduces() { Some(request.combine()?) } else { None };
    blocks::exchange(exchange, work, combine)
}

fn bcast(mut exchange: Exchange<'_>, work: &mut Work<'_>, root: usize) -> Result<()> {
    let ((rank, _), writes) = (exchange.place(), exchange.writes());
    for part in even_parts(work.block_bytes(), exchange.step()) {
        if rank == root {
            exchange.round(part.len(), |slot| writes.copy(slot, &work.operand()[part.clone()]))?;
            work.keep(rank, part);
        } else {
            work.write(0, part.start, exchange.listen(part.len())?.of(root));
        }
    }
    Ok(())
}
