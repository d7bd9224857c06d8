//! Collectives over a set of ranks, each by the algorithm that suits it.

mod blocks;
mod network;
mod request;
mod select;
mod shared;
pub mod text;

pub use blocks::Blocks;
use hlolink_contract::{DType, Reduction};
pub use request::Request;
pub use select::Plan;

use self::shared::Segment;
use crate::error::{Error, Result};
use crate::mpi::Comm;
use crate::settings::{Settings, settings};

/// Ranks that make collectives together.
pub struct Communicator {
    rank: usize,
    size: usize,
    /// `None` for a rank that is alone.
    comm: Option<Comm>,
    /// Where all the ranks share a node.
    segment: Option<Segment>,
    scratch: network::Scratch,
}

/// The buffers of a collective.
pub enum Work<'a> {
    InPlace(&'a mut [u8]),
    /// The operand and the result of an op that splits or joins.
    Blocks(Blocks<&'a [u8]>, Blocks<&'a mut [u8]>),
}

impl Communicator {
    /// Takes over a private communicator. Every rank of it must call this.
    pub fn new(comm: Option<Comm>) -> Result<Self> {
        let (rank, size) = comm.map_or(Ok((0, 1)), Comm::place)?;
        let comm = comm.filter(|_| size > 1);
        let settings = settings()?;
        comm.map_or(Ok(()), |comm| agree_on(settings, comm))?;
        let segment = comm.map(Segment::open).transpose()?.flatten();
        Ok(Self { rank, size, comm, segment, scratch: network::Scratch::default() })
    }

    /// The communicator of some of the ranks, in this order. They alone must call this.
    pub fn subset(&self, ranks: &[i64]) -> Result<Self> {
        Self::new(self.comm.filter(|_| ranks.len() > 1).map(|comm| comm.subset(ranks)).transpose()?)
    }

    /// The caller's rank, and the number of ranks.
    pub fn place(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    pub fn is_shared(&self) -> bool {
        self.segment.is_some()
    }

    pub fn is_crowded(&self) -> bool {
        self.segment.as_ref().is_some_and(Segment::is_crowded)
    }

    /// Gives the plan that ran, unless the rank is alone.
    #[inline]
    pub fn run(&mut self, request: &Request<'_>, mut work: Work<'_>) -> Result<Option<Plan>> {
        let Some(comm) = self.comm else {
            if let Work::Blocks(from, into) = &mut work {
                into.keep(from, 0, 0..from.length);
            }
            return Ok(None);
        };
        let settings = settings()?;
        let segment = self.segment.as_mut().filter(|_| settings.plan != Some(Plan::Mpi));
        let plan = match segment {
            None => Plan::Mpi,
            Some(_) => settings.plan.unwrap_or_else(|| {
                select::on_one_node(request.call.op, self.size, work.block_bytes())
            }),
        };
        match (segment, plan) {
            (Some(segment), Plan::OneShot | Plan::TwoShot) => {
                shared::run(segment.begin(request), plan, &mut work)?
            }
            (segment, _) => {
                match segment {
                    // An empty round compares the ranks' requests.
                    Some(segment) => segment.begin(request).round(0, |_| {}).map(drop)?,
                    None if settings.check => network::compare(comm, request)?,
                    None => {}
                }
                network::run(comm, self.rank, &mut self.scratch, request, &mut work)?;
                if !request.has_result(self.rank) {
                    work.result().fill(0);
                }
            }
        }
        Ok(Some(plan))
    }

    /// Tells peers on this node that this rank will make no further call.
    pub fn leave(&mut self, reason: &str) {
        self.segment.iter_mut().for_each(|segment| segment.leave(&reason));
    }
}

impl Work<'_> {
    /// The bytes that go from one rank to another.
    fn block_bytes(&self) -> usize {
        match self {
            Self::InPlace(data) => data.len(),
            Self::Blocks(from, _) => from.length,
        }
    }

    fn result(&mut self) -> &mut [u8] {
        match self {
            Self::InPlace(data) => data,
            Self::Blocks(_, into) => into.data,
        }
    }
}

/// Ranks that chose differently would wait for one another in different places.
fn agree_on(settings: &Settings, comm: Comm) -> Result<()> {
    let own = settings.plan.map_or(0, |plan| plan as u8 + 1) << 1 | u8::from(settings.check);
    let mut all = [own, !own];
    comm.allreduce(&mut all, DType::UI8, Reduction::And)?;
    if all[0] != !all[1] {
        return Err(Error::Mismatch(
            "HLOLINK_PLAN or HLOLINK_CHECK differs between the ranks".into(),
        ));
    }
    Ok(())
}
