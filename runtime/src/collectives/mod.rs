//! Collectives over a set of ranks, each by the algorithm that suits it.

mod blocks;
mod execute;
mod fused;
mod network;
mod planner;
pub mod registry;
mod request;
mod select;
mod shared;
pub mod text;

pub use blocks::{Blocks, parts};
use hlolink_contract::{DType, Reduction};
pub use request::Request;

use self::planner::Planner;
use self::select::Route;
use self::shared::Segment;
use crate::cuda::{self, Routes, Stream};
use crate::error::{Error, Result};
use crate::intern::hash;
use crate::mpi::Comm;
use crate::pairing::{Monitored, Stamp, Thread};
use crate::settings::{Settings, settings};

/// Ranks that make collectives together.
pub struct Communicator {
    rank: usize,
    size: usize,
    /// `None` for a rank that is alone.
    comm: Option<Comm>,
    /// The memory that it shares with the other ranks of its node.
    segment: Option<Segment>,
    /// Shared memory compares the ranks' calls in every round. Where it is not used, this does.
    ledger: Option<Monitored>,
    /// The host's thread that its calls are for.
    pub thread: Thread,
    planner: Planner,
    scratch: network::Scratch,
    workspace: execute::Workspace,
    packed: Vec<u8>,
    /// Once it has had a call on device buffers.
    routes: Option<Routes>,
}

/// The buffers of a collective.
pub enum Work<'a> {
    InPlace(&'a mut [u8]),
    /// The operand and the result of an op that splits or joins.
    Blocks(Blocks<&'a [u8]>, Blocks<&'a mut [u8]>),
}

impl Communicator {
    /// Takes over a private communicator. Every rank of it must call this. `name` gives what messages
    /// call one of them.
    pub fn new(comm: Option<Comm>, name: impl Fn(usize) -> String) -> Result<Self> {
        let (rank, size) = comm.map_or(Ok((0, 1)), Comm::place)?;
        let comm = comm.filter(|_| size > 1);
        let settings = settings()?;
        registry::check_variable(settings)?;
        comm.map_or(Ok(()), |comm| agree_on(settings, comm))?;
        let (nodes, segment) = comm.map_or(Ok((vec![0], None)), Segment::open)?;
        let is_shared = segment.as_ref().is_some_and(|segment| segment.size() == size);
        let ledger = match comm {
            Some(comm) if !is_shared || settings.plan.as_deref() == Some("mpi") => {
                Some(Monitored::new(comm, name)?)
            }
            _ => None,
        };
        Ok(Self {
            rank,
            size,
            comm,
            planner: Planner::new(
                rank,
                nodes,
                segment.as_ref().is_some_and(Segment::can_copy_once),
            ),
            segment,
            ledger,
            thread: Thread::default(),
            scratch: Default::default(),
            workspace: Default::default(),
            packed: Vec::new(),
            routes: None,
        })
    }

    /// The communicator of some of the ranks, in this order. They alone must call this.
    pub fn subset(&self, ranks: &[i64], name: impl Fn(usize) -> String) -> Result<Self> {
        let comm =
            self.comm.filter(|_| ranks.len() > 1).map(|comm| comm.subset(ranks)).transpose()?;
        Ok(Self { thread: self.thread, ..Self::new(comm, name)? })
    }

    /// The caller's rank, and the number of ranks.
    pub fn place(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    pub fn comm(&self) -> Option<Comm> {
        self.comm
    }

    /// How many ranks of the caller's node come before it.
    pub fn local_rank(&self) -> usize {
        self.planner.local_rank()
    }

    /// Whether all of its ranks share memory.
    pub fn is_shared(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.size() == self.size)
    }

    /// Lines of `name: value` about how its data would travel. Every rank must call this.
    pub fn describe(&self) -> Result<Vec<String>> {
        let route = match self.is_shared() {
            true => "shared memory",
            false => "MPI, since the ranks span nodes or /dev/shm has no room",
        };
        let device = cuda::device_for(self.local_rank()).ok();
        let on_device = cuda::survey(self.comm, device).unwrap_or_else(|error| error.to_string());
        let lines = [
            self.comm.map(|_| format!("collectives: {route}")),
            Some(format!("CUDA: {}", cuda::describe())),
            device.map(|_| format!("GPU route: {on_device}")),
        ];
        Ok(lines.into_iter().flatten().collect())
    }

    pub fn is_crowded(&self) -> bool {
        self.segment.as_ref().is_some_and(Segment::is_crowded)
    }

    /// Gives the name of the plan that ran, unless the rank is alone.
    #[inline]
    pub fn run(
        &mut self,
        request: &mut Request<'_>,
        mut work: Work<'_>,
    ) -> Result<Option<&'static str>> {
        let Some(comm) = self.comm else {
            if let Work::Blocks(from, into) = &mut work {
                into.keep(from, 0, 0..from.length);
            }
            return registry::check_name(request.call.plan).map(|()| None);
        };
        let settings = settings()?;
        let route = self.planner.route(request, &work, settings)?;
        let outcome = self
            .enter_in_ledger(comm, request, settings.check)
            .and_then(|()| self.run_by(route, comm, request, work));
        outcome.map(|()| Some(route.name())).map_err(|error| self.explain(error))
    }

    #[inline]
    fn run_by(
        &mut self,
        route: Route,
        comm: Comm,
        request: &Request<'_>,
        mut work: Work<'_>,
    ) -> Result<()> {
        let exchange = self.segment.as_mut().map(|segment| segment.begin(request, self.thread));
        match (route, exchange) {
            (Route::Scheduled(prepared), exchange) => {
                execute::run(&prepared.schedule, request, work, exchange, comm, &mut self.workspace)
            }
            (Route::Shared(algorithm), Some(exchange)) => {
                shared::run(exchange, algorithm, &mut work)
            }
            (Route::Mpi | Route::Shared(_), exchange) => {
                if let (Some(mut exchange), None) = (exchange, &self.ledger) {
                    exchange.round(0, |_| {})?;
                }
                network::run(comm, self.rank, &mut self.scratch, request, &mut work)?;
                if !request.has_result(self.rank) {
                    work.result().fill(0);
                }
                Ok(())
            }
        }
    }

    /// Lists a call for the ranks to compare later, and if need be now too, unless shared memory does that.
    #[inline]
    fn enter_in_ledger(&self, comm: Comm, request: &Request<'_>, is_urgent: bool) -> Result<()> {
        let Some(ledger) = &self.ledger else { return Ok(()) };
        let stamp = Stamp::new(request.signature(), self.thread);
        let is_new = ledger.record(stamp, hash(request.site.as_bytes()), || request.describe())?;
        // A call that is new is compared at once, since most disagreements are there from the start.
        if is_new || is_urgent { network::compare(comm, request) } else { Ok(()) }
    }

    /// The cause of a call's error, where the ledger knows better than MPI.
    #[cold]
    fn explain(&self, error: Error) -> Error {
        match &self.ledger {
            Some(ledger) => ledger.explain(error),
            None => error,
        }
    }

    /// Has the ranks compare a call on device buffers, which NCCL would not, and whose wait for a
    /// missing peer no watchdog would see. Gives the routes that it may take, unless the rank is alone.
    pub fn meet_on_device(
        &mut self,
        mut request: Request<'_>,
        stream: &Stream,
    ) -> Result<Option<Routes>> {
        let Some(comm) = self.comm else {
            return registry::check_name(request.call.plan).map(|()| None);
        };
        let settings = settings()?;
        request.is_on_device = true;
        match (&mut self.segment, &self.ledger) {
            (Some(segment), None) => {
                segment.begin(&request, self.thread).round(0, |_| {}).map(drop)?
            }
            _ => self.enter_in_ledger(comm, &request, true).map_err(|error| self.explain(error))?,
        }
        // A plan runs on the host.
        if settings.plan.as_deref().or(request.call.plan).is_some_and(|plan| plan != "mpi") {
            return Ok(Some(Routes::STAGED));
        }
        let routes = self.routes.map_or_else(|| Routes::agree(comm, stream), Ok)?;
        Ok(Some(*self.routes.insert(routes)))
    }

    /// Notes that this rank will make no further call. Peers on its node see that at once.
    pub fn leave(&mut self, reason: &str) {
        self.segment.iter_mut().for_each(|segment| segment.leave(&reason));
        self.ledger.iter().for_each(|ledger| ledger.end(reason));
    }

    /// After [`Self::leave`], one step of comparing the last calls. Gives true once all are known to agree.
    pub fn settle(&self) -> Result<bool> {
        self.ledger.as_ref().map_or(Ok(true), Monitored::settle)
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
    let plan = hash(settings.plan.as_deref().unwrap_or_default().as_bytes());
    let own = plan ^ u64::from(settings.check);
    let mut all = [own, !own];
    comm.allreduce(bytemuck::cast_slice_mut(&mut all), DType::UI64, Reduction::And)?;
    if all[0] != !all[1] {
        return Err(Error::Mismatch(
            "HLOLINK_PLAN or HLOLINK_CHECK differs between the ranks".into(),
        ));
    }
    Ok(())
}
