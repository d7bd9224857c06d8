//! Ranks that make collectives together, each by the route that suits it.

#![forbid(unsafe_code)]

use hlolink_contract::Reduction;

use super::context::Context;
use super::device_routes::{self, DeviceRoutes};
use super::layouts::Layouts;
use super::planner::Planner;
use super::trials::CollectiveTrials;
use crate::device;
use crate::error::{Error, Result};
use crate::hash::hash;
use crate::memory::Filling;
use crate::mpi::Comm;
use crate::pairing::{Monitored, Names, Stamp, Thread};
use crate::settings::Settings;
use crate::transport::shared::{self, Exchange, Nodes, Segment};
use crate::transport::{self, BlockWork, OnNode, Request, Route, UnevenWork, Work};

pub struct Communicator {
    pub(super) settings: &'static Settings,
    rank: usize,
    size: usize,
    names: Names,
    /// `None` for a rank that is alone.
    pub(super) comm: Option<Comm>,
    /// The memory that it shares with the other ranks of its node.
    pub(super) segment: Option<Segment>,
    /// Shared memory compares the ranks' calls in every round. Where it is not used, this does.
    ledger: Option<Monitored>,
    /// The host's thread that its calls are for.
    pub(super) thread: Thread,
    pub(super) planner: Planner,
    pub(super) trials: CollectiveTrials,
    pub(super) scratch: Scratch,
    /// Once it has had a call on device buffers.
    pub(super) device_routes: Option<DeviceRoutes>,
}

/// Memory that is kept from call to call.
#[derive(Default)]
pub(super) struct Scratch {
    mpi: transport::mpi::Scratch,
    plans: transport::plans::Workspace,
    pub fused: Vec<u8>,
    pub layouts: Layouts,
}

/// The buffers of a collective, with equal blocks or with counts.
pub trait Routed: BlockWork {
    /// Whether each block lies in one piece, on every rank.
    fn lies_alike_in_one_piece(&self) -> bool;
    fn set_filling(&mut self, filling: Filling);
    fn run_on_node(&mut self, exchange: Exchange<'_>, algorithm: OnNode) -> Result<()>;
    fn run_by_route(
        &mut self,
        communicator: &mut Communicator,
        request: &Request<'_>,
    ) -> Result<()>;
}

impl Routed for Work<'_> {
    #[inline]
    fn lies_alike_in_one_piece(&self) -> bool {
        self.is_contiguous()
    }

    fn set_filling(&mut self, filling: Filling) {
        self.into.filling = filling;
    }

    fn run_on_node(&mut self, exchange: Exchange<'_>, algorithm: OnNode) -> Result<()> {
        shared::run(exchange, algorithm, self)
    }

    #[inline]
    fn run_by_route(
        &mut self,
        communicator: &mut Communicator,
        request: &Request<'_>,
    ) -> Result<()> {
        communicator.run_by_route(request, self)
    }
}

impl Routed for UnevenWork<'_> {
    #[inline]
    fn lies_alike_in_one_piece(&self) -> bool {
        self.is_scattered_in_one_piece
    }

    fn set_filling(&mut self, filling: Filling) {
        self.filling = filling;
    }

    fn run_on_node(&mut self, exchange: Exchange<'_>, algorithm: OnNode) -> Result<()> {
        shared::run_uneven(exchange, algorithm, self)
    }

    #[inline]
    fn run_by_route(
        &mut self,
        communicator: &mut Communicator,
        request: &Request<'_>,
    ) -> Result<()> {
        communicator.run_uneven_by_route(request, self)
    }
}

impl Communicator {
    /// Takes over a private communicator, or none for a rank that is alone. Every rank of it must call
    /// this, and they share memory only if all of them may.
    pub(super) fn new(
        context: Context,
        comm: Option<Comm>,
        names: Names,
        may_share_memory: bool,
    ) -> Result<Self> {
        let settings = context.settings;
        // A mistake is reported at once, and not at the first call that the plan might fit.
        context.plans.check("HLOLINK_PLAN", settings.plan.as_deref())?;
        let (rank, size) = comm.as_ref().map_or(Ok((0, 1)), Comm::place)?;
        let mut nodes = Nodes::apart(size);
        let mut ledger = None;
        if let Some(comm) = &comm {
            agree_on(settings, comm)?;
            if comm.all(may_share_memory)? {
                nodes = shared::open(comm, &names)?;
            }
            let is_shared = nodes.segment.as_ref().is_some_and(|segment| segment.size() == size);
            if !is_shared || settings.plan.as_deref() == Some("mpi") {
                ledger = Some(Monitored::new(comm.clone(), &names)?);
            }
        }
        Ok(Self {
            settings,
            rank,
            size,
            names,
            comm,
            segment: nodes.segment,
            ledger,
            thread: Thread::default(),
            planner: Planner::new(context, rank, nodes.leaders, nodes.can_copy_once),
            trials: CollectiveTrials::default(),
            scratch: Scratch::default(),
            device_routes: None,
        })
    }

    /// The caller's rank, and the number of ranks.
    #[inline]
    pub fn place(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    /// How many ranks of the caller's node come before it.
    pub fn local_rank(&self) -> usize {
        self.planner.local_rank()
    }

    /// Lines of `name: value` about how its data would travel. Every rank must call this.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.segment.as_ref().is_some_and(|segment| segment.size() == self.size) {
            lines.push("collectives: shared memory".into());
        } else if self.comm.is_some() {
            lines.push(
                "collectives: MPI, since the ranks span nodes or /dev/shm has no room".into(),
            );
        }
        for device in device::all() {
            lines.push(format!("{}: {}", device.name(), device.describe()));
            let ordinal = device::ordinal_for(device, self.local_rank()).ok();
            let route = device_routes::survey(self.comm.as_ref(), self.settings, device, ordinal);
            if ordinal.is_some() {
                lines.push(format!(
                    "GPU route: {}",
                    route.unwrap_or_else(|error| error.to_string())
                ));
            }
        }
        lines
    }

    /// Leaves the route that was taken in the request, unless the rank is alone.
    #[inline(always)]
    pub fn run(&mut self, request: &mut Request<'_>, mut work: impl Routed) -> Result<()> {
        // Passing the work on by value would copy it at each step, which a short call notices.
        self.route_and_run(request, &mut work)
    }

    fn route_and_run(&mut self, request: &mut Request<'_>, work: &mut impl Routed) -> Result<()> {
        let bytes = work.block_bytes();
        if self.comm.is_none() {
            self.planner.check_name(request)?;
            work.keep(0, 0..bytes);
            return Ok(());
        }
        // The choice is part of what the ranks compare.
        request.route = Some(self.planner.route(request, bytes, work.lies_alike_in_one_piece())?);
        self.enter_in_ledger(request, self.settings.check)?;
        let outcome = if bytes < shared::LEAST_TRIED {
            work.run_by_route(self, request)
        } else {
            self.run_in_quickest_way(request, work)
        };
        outcome.map_err(|error| self.explain(error))
    }

    /// Has the ranks compare a call now, without making it.
    pub(super) fn meet(&mut self, request: &Request<'_>) -> Result<()> {
        match (&mut self.segment, &self.ledger) {
            (Some(segment), None) => segment.begin(request, self.thread).meet(),
            _ => self.enter_in_ledger(request, true),
        }
    }

    /// From now on lists every call in a ledger, since NCCL's are not compared in shared memory. Every rank
    /// must call this.
    pub(super) fn keep_ledger(&mut self) -> Result<()> {
        if let (None, Some(comm)) = (&self.ledger, &self.comm) {
            self.ledger = Some(Monitored::new(comm.clone(), &self.names)?);
        }
        Ok(())
    }

    /// Lists a call for the ranks to compare later, if they keep a ledger. Tells whether it is the first of its kind.
    #[inline]
    pub(super) fn list(&self, request: &Request<'_>) -> Result<bool> {
        let Some(ledger) = &self.ledger else { return Ok(false) };
        let stamp = Stamp::new(request.signature(), self.thread);
        ledger.record(stamp, hash(request.site.as_bytes()), || request.describe())
    }

    /// Notes that this rank will make no further call. Peers on its node see that at once.
    pub(super) fn leave(&mut self, reason: &str) {
        if let Some(segment) = &mut self.segment {
            segment.leave(reason);
        }
        if let Some(ledger) = &self.ledger {
            ledger.end(reason);
        }
    }

    /// After [`Self::leave`], gives back what only calls need.
    pub(super) fn release(&mut self) {
        self.segment = None;
        self.device_routes = None;
        self.scratch = Scratch::default();
    }

    /// After [`Self::leave`], one step of comparing the last calls. Gives true once all are known to agree.
    pub(super) fn settle(&self) -> Result<bool> {
        self.ledger.as_ref().map_or(Ok(true), Monitored::settle)
    }

    #[inline(always)]
    fn run_by_route(&mut self, request: &Request<'_>, work: &mut Work<'_>) -> Result<()> {
        let (Some(comm), Some(route)) = (&self.comm, &request.route) else {
            unreachable!("`run` has chosen a route")
        };
        if !matches!(route, Route::Shared(_)) && request.call.op.works_in_place() {
            if request.sends(self.rank) { work.bring_in_place() } else { work.forget_operand() }
        }
        let exchange = self.segment.as_mut().map(|segment| segment.begin(request, self.thread));
        match route {
            Route::Shared(algorithm) => {
                shared::run(exchange.expect("the ranks are on one node"), *algorithm, work)
            }
            Route::Plan(prepared) => {
                let workspace = &mut self.scratch.plans;
                transport::plans::run(
                    &prepared.schedule,
                    request,
                    work.reborrow(),
                    exchange,
                    comm,
                    workspace,
                )
            }
            Route::Mpi => {
                if let (Some(mut exchange), None) = (exchange, &self.ledger) {
                    exchange.meet()?;
                }
                transport::mpi::run(
                    comm,
                    self.rank,
                    &mut self.scratch.mpi,
                    request,
                    work.reborrow(),
                )
            }
        }
    }

    /// No plan serves an op with counts.
    #[inline]
    fn run_uneven_by_route(
        &mut self,
        request: &Request<'_>,
        work: &mut UnevenWork<'_>,
    ) -> Result<()> {
        let (comm, place) = (self.comm.as_ref().expect("the rank is not alone"), self.place());
        let exchange = self.segment.as_mut().map(|segment| segment.begin(request, self.thread));
        match (exchange, &request.route) {
            (Some(exchange), &Some(Route::Shared(algorithm))) => {
                return shared::run_uneven(exchange, algorithm, work);
            }
            (Some(mut exchange), _) if self.ledger.is_none() => exchange.meet()?,
            _ => {}
        }
        transport::mpi::run_uneven(comm, place, &mut self.scratch.mpi, request, work.reborrow())
    }

    /// Lists a call for the ranks to compare later, and if need be now too, unless shared memory does that.
    #[inline(always)]
    pub(super) fn enter_in_ledger(&self, request: &Request<'_>, is_urgent: bool) -> Result<()> {
        match (&self.ledger, &self.comm) {
            (Some(_), Some(comm)) => self.list_and_compare(comm, request, is_urgent),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn list_and_compare(&self, comm: &Comm, request: &Request<'_>, is_urgent: bool) -> Result<()> {
        // A call that is new is compared at once, since most disagreements are there from the start.
        if self.list(request)? || is_urgent {
            transport::mpi::compare(comm, &self.names, request).map_err(|error| self.explain(error))
        } else {
            Ok(())
        }
    }

    /// The cause of a call's error, where the ledger knows better than MPI.
    #[cold]
    fn explain(&self, error: Error) -> Error {
        match &self.ledger {
            Some(ledger) => ledger.explain(error),
            None => error,
        }
    }
}

/// Ranks that chose differently would wait for one another in different places.
fn agree_on(settings: &Settings, comm: &Comm) -> Result<()> {
    let plan = hash(settings.plan.as_deref().unwrap_or_default().as_bytes());
    let own = plan ^ u64::from(settings.check);
    let traces = u64::from(settings.trace.is_some());
    let mut all = [own, !own, traces, !traces];
    comm.allreduce(&mut all, Reduction::And)?;
    if all[0] != !all[1] {
        return Err(Error::Mismatch(
            "HLOLINK_PLAN or HLOLINK_CHECK differs between the ranks".into(),
        ));
    }
    if all[2] != !all[3] {
        return Err(Error::Mismatch("HLOLINK_TRACE is set on only some of the ranks".into()));
    }
    Ok(())
}
