//! Asks the registry how each kind of call runs, once, and prepares the plans that it chooses.

use std::collections::HashMap;

use hlolink_contract::{Kind, Op, Reduction};
use hlolink_plans::{self as plans, Algorithm, Checked, Choice, Collective, Spec};

use super::select::{self, Layout, OnNode, Prepared, Route};
use super::{Request, Work, execute, registry};
use crate::error::{Error, Result, report};
use crate::intern::{hash, mix};
use crate::mpi::rank_prefix;
use crate::settings::Settings;

/// One communicator's choices.
pub struct Planner {
    rank: usize,
    /// Each rank's node.
    nodes: Vec<usize>,
    layout: Layout,
    chosen: HashMap<Key, Route>,
    /// By the plan's id, or for a built-in one by a hash of what it was built for.
    prepared: HashMap<u64, &'static Prepared>,
}

/// All that a choice depends on. A call on a GPU is staged in parts, so equal requests can differ in
/// their bytes, and in how those lie.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    signature: u64,
    bytes: usize,
    is_whole: bool,
    /// Hashes of the call's plan and of its hints.
    steering: [u64; 2],
    registry_changes: u64,
}

impl Planner {
    pub fn new(rank: usize, nodes: Vec<usize>, can_copy_once: bool) -> Self {
        let mut counts = vec![0; nodes.len()];
        nodes.iter().for_each(|&node| counts[node] += 1);
        let ranks_per_node = counts.into_iter().max().unwrap_or(1);
        let layout = Layout { ranks: nodes.len(), ranks_per_node, can_copy_once };
        Self { rank, nodes, layout, chosen: HashMap::new(), prepared: HashMap::new() }
    }

    /// The default route on one node, if nothing could overrule it. That needs no look-up.
    #[inline]
    pub fn unsteered(
        &self,
        request: &Request<'_>,
        bytes: usize,
        is_whole: bool,
        settings: &Settings,
    ) -> Option<Route> {
        let is_steered =
            settings.plan.is_some() || request.call.plan.is_some() || registry::changes() > 0;
        (self.is_one_node() && !is_steered)
            .then(|| select::on_one_node(request.call.op, self.layout, bytes, is_whole))
    }

    /// Chooses, and makes the choice part of what the ranks compare.
    #[inline]
    pub fn route(
        &mut self,
        request: &mut Request<'_>,
        work: &Work<'_>,
        settings: &Settings,
    ) -> Result<Route> {
        let is_whole = !matches!(work, Work::Blocks(from, into) if !from.is_contiguous() || !into.is_contiguous());
        let route = match self.unsteered(request, work.block_bytes(), is_whole, settings) {
            Some(route) => route,
            None => self.remembered(request, work.block_bytes(), is_whole, settings)?,
        };
        request.route = Some(route);
        Ok(route)
    }

    pub fn local_rank(&self) -> usize {
        self.nodes[..self.rank].iter().filter(|&&node| node == self.nodes[self.rank]).count()
    }

    fn is_one_node(&self) -> bool {
        self.layout.ranks_per_node == self.layout.ranks
    }

    #[inline(never)]
    fn remembered(
        &mut self,
        request: &Request<'_>,
        bytes: usize,
        is_whole: bool,
        settings: &Settings,
    ) -> Result<Route> {
        let steering = [request.call.plan, request.call.hints]
            .map(|text| hash(text.unwrap_or_default().as_bytes()));
        let key = Key {
            signature: request.signature(),
            bytes,
            is_whole,
            steering,
            registry_changes: registry::changes(),
        };
        if let Some(&route) = self.chosen.get(&key) {
            return Ok(route);
        }
        registry::check_name(request.call.plan)?;
        let (op, forced) = (request.call.op, settings.plan.as_deref().or(request.call.plan));
        let asked = self.as_selectors_see_it(request, bytes);
        let choice = match &asked {
            Some(asked) => registry::lock().choose(asked, forced),
            // The other ops have no plans, but can be given an algorithm by name.
            None => forced
                .map_or(Ok(vec![]), |name| registry::lock().named(name))
                .map(|mut named| named.pop()),
        };
        let route = match (choice.map_err(unusable)?, asked) {
            (Some(Choice::Mpi), _) => Route::Mpi,
            (Some(Choice::BuiltIn(Algorithm::OneShot)), _) if self.is_one_node() => {
                Route::Shared(OnNode::OneShot)
            }
            (Some(Choice::BuiltIn(Algorithm::TwoShot)), _) if self.is_one_node() => {
                Route::Shared(OnNode::TwoShot)
            }
            (Some(Choice::BuiltIn(algorithm)), Some(asked))
                if asked.ranks <= Algorithm::MOST_RANKS =>
            {
                self.build(algorithm, &asked)?
            }
            (Some(Choice::Plan(checked)), Some(_)) => Route::Scheduled(self.prepare(&checked)?),
            _ if self.is_one_node() => select::on_one_node(op, self.layout, bytes, is_whole),
            _ => Route::Mpi,
        };
        let is_taken = |name| {
            registry::lock()
                .named(name)
                .is_ok_and(|named| named.iter().any(|choice| choice.name() == route.name()))
        };
        if let Some(name) = forced.filter(|&name| settings.log && !is_taken(name)) {
            report(&format!("hlolink: {}the plan '{name}' does not fit {request}", rank_prefix()));
        }
        self.chosen.insert(key, route);
        Ok(route)
    }

    fn as_selectors_see_it<'a>(
        &self,
        request: &Request<'a>,
        bytes: usize,
    ) -> Option<plans::Request<'a>> {
        let (call, Layout { ranks, ranks_per_node, .. }, dtype) =
            (request.call, self.layout, request.dtype());
        let collective = if call.op == Op::Barrier {
            Collective::Allreduce
        } else {
            <&str>::from(call.op).parse().ok()?
        };
        let is_rounded = matches!(dtype.kind(), Kind::Float | Kind::Complex);
        Some(plans::Request {
            collective,
            ranks,
            ranks_per_node,
            dtype,
            bytes: (bytes * collective.blocks(ranks).into_iter().max().unwrap_or(1)) as u64,
            in_place: call.op.works_in_place(),
            root: request.root(),
            is_inexact: is_rounded && matches!(call.reduction, Reduction::Sum | Reduction::Prod),
            hints: call.hints.unwrap_or("{}"),
        })
    }

    fn build(&mut self, algorithm: Algorithm, asked: &plans::Request<'_>) -> Result<Route> {
        let key =
            [algorithm as u64, asked.collective as u64, asked.root as u64].into_iter().fold(1, mix);
        if !self.prepared.contains_key(&key) {
            let mut spec = Spec::new(algorithm.into(), asked.collective, asked.ranks);
            (spec.nodes, spec.root) = (self.nodes.clone(), asked.root);
            let prepared = self.prepare(
                &algorithm.compile(&spec).and_then(plans::Plan::check).map_err(unusable)?,
            )?;
            self.prepared.insert(key, prepared);
        }
        Ok(Route::Scheduled(self.prepared[&key]))
    }

    /// A communicator lasts as long as the process, and so do its schedules.
    fn prepare(&mut self, checked: &Checked) -> Result<&'static Prepared> {
        let id = checked.id.as_bytes().first_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes));
        let name = &checked.plan.name;
        let make = || Prepared {
            name: name.clone(),
            id,
            schedule: checked.schedule(self.rank, &self.nodes),
        };
        let prepared = *self.prepared.entry(id).or_insert_with(|| Box::leak(make().into()));
        match execute::can_run(&prepared.schedule) {
            true => Ok(prepared),
            false => {
                Err(Error::Unavailable(format!("the plan '{name}' moves too many chunks at once")))
            }
        }
    }
}

fn unusable(fault: plans::Error) -> Error {
    Error::Unavailable(format!("its plan cannot be used: {fault}"))
}

#[cfg(test)]
mod tests {
    use hlolink_contract::{DType, Mpi};

    use super::*;
    use crate::frame::Shape;

    #[test]
    fn a_remembered_route_is_not_given_to_blocks_that_lie_otherwise() {
        let mut planner = Planner::new(0, vec![0, 0], true);
        let call = Mpi::new(Op::Scatter);
        let request =
            Request::new(&call, "", Some(Shape { dtype: DType::UI8, dims: &[2, 1 << 20] }));
        let mut route = |bytes, is_whole| {
            planner.remembered(&request, bytes, is_whole, &Settings::default()).unwrap().name()
        };
        assert_eq!(route(1 << 20, true), "single-copy");
        assert_eq!(route(1 << 20, false), "one-shot");
        assert_eq!(route(16, true), "one-shot");
    }
}
