//! Each collective's algorithm on one node.

#![forbid(unsafe_code)]

use hlolink_contract::Collective;

use super::segment::Exchange;
use super::{blocks, reductions, single_copy};
use crate::error::Result;
use crate::transport::blocks::{Work, even_parts};
use crate::transport::route::{OnNode, Route};
use crate::transport::uneven::UnevenWork;

/// One shot waits once and two shots wait twice, but one shot reads `ranks - 1` whole messages. With
/// two ranks that is no more than two shots read.
const MOST_ONE_SHOT_READ: usize = 16 << 10;

/// Past this, data between a root and several ranks is left to MPI, which can copy it once and not twice.
const MOST_ONE_WAY: usize = 4 << 10;

/// From here on, sparing a copy is worth a system call and a second wait, between a root and several ranks.
/// Between two ranks, or where all send and receive, two copies through the cache beat the kernel's one.
const LEAST_SINGLE_COPY: usize = 32 << 10;

/// What all ranks of a communicator know about where they are.
#[derive(Clone, Copy)]
pub struct Layout {
    pub ranks: usize,
    /// The most on any node that share memory.
    pub ranks_per_node: usize,
    pub can_copy_once: bool,
}

/// The default route for ranks that are all on one node. It sees nothing that differs between them.
///
/// `bytes` is what goes from one rank to another, and `is_contiguous` tells whether those lie in one piece.
#[inline]
pub fn choose(collective: Collective, layout: Layout, bytes: usize, is_contiguous: bool) -> Route {
    let is_long_for_one_shot = layout.ranks > 2 && bytes * (layout.ranks - 1) > MOST_ONE_SHOT_READ;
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
        Collective::Bcast { .. } | Collective::Gather { .. } | Collective::Scatter { .. } => {
            if layout.ranks <= 2 || bytes <= MOST_ONE_WAY {
                Route::Shared(OnNode::OneShot)
            } else if bytes >= LEAST_SINGLE_COPY && is_contiguous && layout.can_copy_once {
                Route::Shared(OnNode::SingleCopy)
            } else {
                Route::Mpi
            }
        }
        Collective::Allgather
        | Collective::ReduceScatter { .. }
        | Collective::Alltoall
        | Collective::Barrier => Route::Shared(OnNode::OneShot),
    }
}

/// An op that lacks the algorithm runs in one shot.
#[inline]
pub fn run(mut exchange: Exchange<'_>, algorithm: OnNode, work: Work<'_>) -> Result<()> {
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
        Collective::Scan { .. } => scan(exchange, work.into.data),
        Collective::Bcast { root } if copies_once => {
            single_copy::bcast(exchange, work.into.data, root)
        }
        Collective::Bcast { root } => bcast(exchange, work.into.data, root),
        Collective::Gather { root } if copies_once => single_copy::gather(exchange, work, root),
        Collective::Scatter { root } if copies_once => single_copy::scatter(exchange, work, root),
        Collective::Allgather
        | Collective::Gather { .. }
        | Collective::Scatter { .. }
        | Collective::Alltoall => blocks::exchange(exchange, work, None),
        Collective::ReduceScatter { .. } => {
            blocks::exchange(exchange, work, Some(request.combine()?))
        }
        Collective::Barrier => exchange.meet(),
    }
}

/// An op with counts always runs in one shot.
#[inline]
pub fn run_uneven(exchange: Exchange<'_>, work: UnevenWork<'_>) -> Result<()> {
    let request = exchange.request;
    let combine = if request.call.op.reduces() { Some(request.combine()?) } else { None };
    blocks::exchange(exchange, work, combine)
}

fn scan(mut exchange: Exchange<'_>, data: &mut [u8]) -> Result<()> {
    let (rank, _) = exchange.place();
    let combine = exchange.request.combine()?;
    for part in even_parts(data.len(), exchange.step()) {
        let chunk = &mut data[part];
        let round = exchange.round(chunk.len(), |slot| slot.copy_from_slice(chunk))?;
        (0..rank).rev().for_each(|peer| combine(chunk, round.of(peer)));
    }
    Ok(())
}

fn bcast(mut exchange: Exchange<'_>, data: &mut [u8], root: usize) -> Result<()> {
    let (rank, _) = exchange.place();
    for part in even_parts(data.len(), exchange.step()) {
        let chunk = &mut data[part];
        if rank == root {
            exchange.round(chunk.len(), |slot| slot.copy_from_slice(chunk))?;
        } else {
            chunk.copy_from_slice(exchange.listen(chunk.len())?.of(root));
        }
    }
    Ok(())
}
