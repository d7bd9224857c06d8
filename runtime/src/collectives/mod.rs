//! Collectives over a set of ranks, each by the algorithm that suits it.

mod request;
mod select;
mod shared;
mod text;

use hlolink_contract::Reduction;
pub use request::Request;

use self::select::Algorithm;
use self::shared::Segment;
use crate::error::Result;
use crate::mpi::{Comm, Job};
use crate::reduce;

/// Ranks that communicate with one another.
pub struct Communicator {
    /// `None` for a rank that is alone.
    peers: Option<Peers>,
}

struct Peers {
    /// A private duplicate, so that no message of the host's can match one of ours.
    comm: Comm,
    /// A second one, so that waiting for the end can never match a peer's collective.
    farewell: Comm,
    /// Where all the ranks share a node.
    segment: Option<Segment>,
}

impl Communicator {
    /// Sets up the world. Every rank must call this.
    pub fn world(job: &Job) -> Result<Self> {
        let connect = |world: Comm| -> Result<Peers> {
            let comm = world.duplicate()?;
            Ok(Peers { comm, farewell: world.duplicate()?, segment: Segment::open(comm)? })
        };
        Ok(Self { peers: job.world().filter(|_| job.size > 1).map(connect).transpose()? })
    }

    #[inline]
    pub fn allreduce(
        &mut self,
        request: &Request<'_>,
        reduction: Reduction,
        data: &mut [u8],
    ) -> Result<()> {
        let combine = reduce::select(request.shape.dtype, reduction)?;
        let Some(Peers { comm, segment, .. }) = &mut self.peers else { return Ok(()) };
        match select::allreduce(segment.as_mut(), data.len())? {
            Algorithm::Mpi => comm.allreduce(data, request.shape.dtype, reduction),
            Algorithm::OneShot(segment) => {
                shared::allreduce::one_shot(segment.begin(request), data, combine)
            }
            Algorithm::TwoShot(segment) => {
                shared::allreduce::two_shot(segment.begin(request), data, combine)
            }
        }
    }

    /// Tells peers on this node that this rank will make no further call.
    pub fn leave(&mut self, reason: &str) {
        self.peers
            .iter_mut()
            .flat_map(|peers| &mut peers.segment)
            .for_each(|segment| segment.leave(&reason));
    }

    /// Returns once every rank has got here.
    pub fn wait_for_all(&self) -> Result<()> {
        self.peers.as_ref().map_or(Ok(()), |peers| peers.farewell.barrier())
    }
}
