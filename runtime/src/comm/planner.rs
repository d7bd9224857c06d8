//! Asks the registry how each kind of call runs, once, and prepares the plans that it chooses.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use hlolink_contract::{Kind, Reduction};
use hlolink_plans::{self as plans, Algorithm, Checked, Choice, Spec};

use super::context::Context;
use crate::error::{Error, Result, report};
use crate::hash::{hash, mix};
use crate::mpi::rank_prefix;
use crate::transport::shared::{self, Layout};
use crate::transport::{self, OnNode, Prepared, Request, Route};

/// One communicator's choices.
pub struct Planner {
    context: Context,
    rank: usize,
    /// Each rank's node.
    nodes: Vec<usize>,
    layout: Layout,
    /// `None` stands for the default.
    chosen: HashMap<Key, Option<Route>>,
    /// By the plan's id, or for a built-in one by a hash of what it was built for.
    prepared: HashMap<u64, Arc<Prepared>>,
}

/// The algorithms that might beat a call's default route.
pub struct Rivals {
    pub algorithms: &'static [OnNode],
    /// They are not if the user has asked for that very route, perhaps on this rank alone.
    pub are_allowed: bool,
}

/// All that a choice depends on. A call on a GPU is staged in parts, so equal requests can differ in
/// their bytes, and in how those lie.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    signature: u64,
    bytes: usize,
    is_contiguous: bool,
    /// Hashes of the call's plan and of its hints.
    steering: [u64; 2],
    registry_changes: u64,
}

impl Planner {
    pub fn new(context: Context, rank: usize, nodes: Vec<usize>, can_copy_once: bool) -> Self {
        let mut counts = vec![0; nodes.len()];
        nodes.iter().for_each(|&node| counts[node] += 1);
        let ranks_per_node = counts.into_iter().max().unwrap_or(1);
        let layout = Layout::new(nodes.len(), ranks_per_node, can_copy_once);
        Self { context, rank, nodes, layout, chosen: HashMap::new(), prepared: HashMap::new() }
    }

    /// `bytes` is what goes from one rank to another, and `is_contiguous` tells whether those lie in one piece.
    #[inline(always)]
    pub fn route(
        &mut self,
        request: &Request<'_>,
        bytes: usize,
        is_contiguous: bool,
    ) -> Result<Route> {
        if let Some(route) = self.unsteered(request, bytes, is_contiguous) {
            return Ok(route);
        }
        let steered = self.steered(request, bytes, is_contiguous)?;
        Ok(steered.unwrap_or_else(|| self.by_default(request, bytes, is_contiguous)))
    }

    /// Ranks that take the same route have the same rivals for it.
    #[inline(always)]
    pub fn rivals(
        &mut self,
        request: &Request<'_>,
        bytes: usize,
        is_contiguous: bool,
    ) -> Result<Option<Rivals>> {
        let algorithms = shared::rivals(request.collective, self.layout, bytes, is_contiguous);
        if algorithms.is_empty() || !self.is_one_node() {
            return Ok(None);
        }
        if self.unsteered(request, bytes, is_contiguous).is_some() {
            return Ok(Some(Rivals { algorithms, are_allowed: true }));
        }
        let by_default = self.by_default(request, bytes, is_contiguous);
        Ok(match self.steered(request, bytes, is_contiguous)? {
            Some(route) if route.id() != by_default.id() => None,
            steered => Some(Rivals { algorithms, are_allowed: steered.is_none() }),
        })
    }

    /// The default route on one node, if nothing could overrule it. That needs no look-up.
    #[inline(always)]
    pub fn unsteered(
        &self,
        request: &Request<'_>,
        bytes: usize,
        is_contiguous: bool,
    ) -> Option<Route> {
        if !self.is_one_node() || self.forced(request).is_some() || self.context.plans.changes() > 0
        {
            return None;
        }
        Some(shared::choose(request.collective, self.layout, bytes, is_contiguous))
    }

    /// The name of the plan that the call is told to use.
    #[inline]
    pub fn forced<'a>(&self, request: &Request<'a>) -> Option<&'a str> {
        self.context.settings.plan.as_deref().or(request.call.plan)
    }

    /// Fails if the call names a plan that does not exist.
    pub fn check_name(&self, request: &Request<'_>) -> Result<()> {
        self.context.plans.check("its plan", request.call.plan)
    }

    /// How many ranks of the caller's node come before it.
    pub fn local_rank(&self) -> usize {
        self.nodes[..self.rank].iter().filter(|&&node| node == self.nodes[self.rank]).count()
    }

    /// For each rank, the first rank of its node.
    pub fn leaders(&self) -> &[usize] {
        &self.nodes
    }

    /// Whether the ranks of the caller's node may read and write one another's own memory.
    pub fn can_copy_once(&self) -> bool {
        self.layout.can_copy_once
    }

    fn is_one_node(&self) -> bool {
        self.layout.ranks_per_node == self.layout.ranks
    }

    #[inline(never)]
    fn by_default(&self, request: &Request<'_>, bytes: usize, is_contiguous: bool) -> Route {
        if self.is_one_node() {
            shared::choose(request.collective, self.layout, bytes, is_contiguous)
        } else {
            Route::Mpi
        }
    }

    /// The route that a plan's name, a hint or a selector leads to, if any.
    #[inline(never)]
    fn steered(
        &mut self,
        request: &Request<'_>,
        bytes: usize,
        is_contiguous: bool,
    ) -> Result<Option<Route>> {
        let steering = [request.call.plan, request.call.hints]
            .map(|text| hash(text.unwrap_or_default().as_bytes()));
        let registry_changes = self.context.plans.changes();
        let signature = request.signature();
        let key = Key { signature, bytes, is_contiguous, steering, registry_changes };
        if let Some(route) = self.chosen.get(&key) {
            return Ok(route.clone());
        }
        self.check_name(request)?;
        let route = self.ask_registry(request, bytes)?;
        if self.context.settings.log {
            let by_default = self.by_default(request, bytes, is_contiguous);
            self.log_misfit(request, route.as_ref().unwrap_or(&by_default));
        }
        self.chosen.insert(key, route.clone());
        Ok(route)
    }

    /// Gives `None` if the registry has no answer that can run here.
    fn ask_registry(&mut self, request: &Request<'_>, bytes: usize) -> Result<Option<Route>> {
        let asked = self.as_selectors_see_it(request, bytes);
        let choice = match (&asked, self.forced(request)) {
            (Some(asked), forced) => self.context.plans.lock().choose(asked, forced),
            // The other ops have no plans, but can be given an algorithm by name.
            (None, Some(name)) => self.context.plans.lock().named(name).map(|mut all| all.pop()),
            (None, None) => Ok(None),
        };
        Ok(match (choice.map_err(unusable)?, asked) {
            (Some(Choice::Mpi), _) => Some(Route::Mpi),
            (Some(Choice::BuiltIn(Algorithm::OneShot)), _) if self.is_one_node() => {
                Some(Route::Shared(OnNode::OneShot))
            }
            (Some(Choice::BuiltIn(Algorithm::TwoShot)), _) if self.is_one_node() => {
                Some(Route::Shared(OnNode::TwoShot))
            }
            (Some(Choice::BuiltIn(algorithm)), Some(asked))
                if asked.ranks <= Algorithm::MOST_RANKS =>
            {
                Some(Route::Plan(self.build(algorithm, &asked)?))
            }
            (Some(Choice::Plan(checked)), Some(_)) => Some(Route::Plan(self.prepare(&checked)?)),
            _ => None,
        })
    }

    fn log_misfit(&self, request: &Request<'_>, route: &Route) {
        let Some(name) = self.forced(request) else { return };
        let named = self.context.plans.lock().named(name).unwrap_or_default();
        if named.iter().all(|choice| choice.name() != route.name()) {
            report(&format!("hlolink: {}the plan '{name}' does not fit {request}", rank_prefix()));
        }
    }

    fn as_selectors_see_it<'a>(
        &self,
        request: &Request<'a>,
        bytes: usize,
    ) -> Option<plans::Request<'a>> {
        let collective = transport::plans::planned_as(request.collective)?;
        if request.call.is_uneven() {
            return None;
        }
        let Layout { ranks, ranks_per_node, .. } = self.layout;
        let call = request.call;
        let [sent, received] = call.op.blocks(ranks);
        let is_rounded = matches!(request.dtype().kind(), Kind::Float | Kind::Complex);
        Some(plans::Request {
            collective,
            ranks,
            ranks_per_node,
            dtype: request.dtype(),
            bytes: (bytes * sent.max(received)) as u64,
            in_place: call.op.works_in_place(),
            root: request.root(),
            is_inexact: is_rounded && matches!(call.reduction, Reduction::Sum | Reduction::Prod),
            hints: call.hints.unwrap_or("{}"),
        })
    }

    fn build(&mut self, algorithm: Algorithm, asked: &plans::Request<'_>) -> Result<Arc<Prepared>> {
        let key =
            [algorithm as u64, asked.collective as u64, asked.root as u64].into_iter().fold(1, mix);
        if !self.prepared.contains_key(&key) {
            let mut spec = Spec::new(algorithm.into(), asked.collective, asked.ranks);
            spec.nodes = self.nodes.clone();
            spec.root = asked.root;
            let checked =
                algorithm.compile(&spec).and_then(plans::Plan::check).map_err(unusable)?;
            let prepared = self.prepare(&checked)?;
            self.prepared.insert(key, prepared);
        }
        Ok(self.prepared[&key].clone())
    }

    fn prepare(&mut self, checked: &Checked) -> Result<Arc<Prepared>> {
        let id = checked.id.as_bytes().first_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes));
        let name = &checked.plan.name;
        let prepared = self.prepared.entry(id).or_insert_with(|| {
            let schedule = checked.schedule(self.rank, &self.nodes);
            Arc::new(Prepared { name: name.clone(), id, schedule })
        });
        if !transport::plans::can_run(&prepared.schedule) {
            let message = format!("the plan '{name}' moves too many chunks at once");
            return Err(Error::Unavailable(message));
        }
        Ok(prepared.clone())
    }
}

fn unusable(fault: plans::Error) -> Error {
    Error::Unavailable(format!("its plan cannot be used: {fault}"))
}

#[cfg(test)]
mod tests {
    use hlolink_contract::{DType, Mpi, Op, Operation};

    use super::*;
    use crate::buffer::Shape;

    const ONE_NODE: [usize; 4] = [0, 0, 0, 0];
    const TWO_NODES: [usize; 4] = [0, 0, 2, 2];

    fn planner(nodes: &[usize]) -> Planner {
        Planner::new(Context::for_test(nodes.len()), 0, nodes.into(), true)
    }

    fn route(
        planner: &mut Planner,
        call: Mpi<'_>,
        bytes: usize,
        is_contiguous: bool,
    ) -> Result<Route> {
        let Some(Operation::Collective(collective)) = call.operation() else { unreachable!() };
        let shape = Shape { dtype: DType::UI8, dims: &[4, 1 << 20] };
        planner.route(&Request::new(collective, &call, "").on(shape), bytes, is_contiguous)
    }

    fn name(planner: &mut Planner, call: Mpi<'_>, bytes: usize) -> String {
        route(planner, call, bytes, true).unwrap().name().into()
    }

    fn with_plan(op: Op, plan: &str) -> Mpi<'_> {
        Mpi { plan: Some(plan), ..Mpi::new(op) }
    }

    #[test]
    fn the_default_follows_the_op_the_length_and_the_nodes() {
        for (nodes, op, bytes, expected) in [
            (ONE_NODE, Op::Allreduce, 8, "one-shot"),
            (ONE_NODE, Op::Allreduce, 1 << 20, "two-shot"),
            (ONE_NODE, Op::Scan, 1 << 20, "mpi"),
            (ONE_NODE, Op::Bcast, 8 << 10, "mpi"),
            (ONE_NODE, Op::Bcast, 1 << 20, "single-copy"),
            (TWO_NODES, Op::Allreduce, 8, "mpi"),
        ] {
            assert_eq!(name(&mut planner(&nodes), Mpi::new(op), bytes), expected, "{op} {bytes}");
        }
    }

    #[test]
    fn a_named_plan_runs_where_it_fits() {
        let mut planner = planner(&TWO_NODES);
        assert_eq!(name(&mut planner, with_plan(Op::Allreduce, "ring"), 8), "ring");
        assert_eq!(name(&mut planner, with_plan(Op::Scan, "ring"), 8), "mpi");
        let error = route(&mut planner, with_plan(Op::Allreduce, "no-such-plan"), 8, true).err();
        assert!(error.unwrap().to_string().starts_with("its plan is 'no-such-plan', but"));
    }

    #[test]
    fn a_new_selector_overrules_what_was_chosen_before() {
        let mut planner = planner(&TWO_NODES);
        assert_eq!(name(&mut planner, Mpi::new(Op::Allreduce), 8), "mpi");
        let ring = |_: &plans::Request<'_>, choices: &[Choice]| {
            choices.iter().position(|choice| choice.name() == "ring")
        };
        planner.context.plans.change(|registry| registry.set_selector(Some(Box::new(ring))));
        assert_eq!(name(&mut planner, Mpi::new(Op::Allreduce), 8), "ring");
    }

    #[test]
    fn a_remembered_route_is_not_given_to_blocks_that_lie_otherwise() {
        let mut planner = planner(&ONE_NODE);
        planner.context.plans.change(|_| {});
        let mut name = |bytes, is_contiguous| {
            route(&mut planner, Mpi::new(Op::Scatter), bytes, is_contiguous)
                .unwrap()
                .name()
                .to_owned()
        };
        assert_eq!(name(1 << 20, true), "single-copy");
        assert_eq!(name(1 << 20, false), "mpi");
        assert_eq!(name(16, true), "one-shot");
    }

    #[test]
    fn schedules_go_with_their_planner() {
        let mut planner = planner(&TWO_NODES);
        let Ok(Route::Plan(prepared)) =
            route(&mut planner, with_plan(Op::Allreduce, "ring"), 8, true)
        else {
            panic!("no plan was chosen")
        };
        drop(planner);
        assert_eq!(Arc::strong_count(&prepared), 1);
    }
}
