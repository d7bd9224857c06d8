//! `--mpi-expand-reducers`: replaces each op that has a reducer by a scan of messages.
//!
//! The scan is Hillis and Steele's. In the round with a distance d, which doubles from 1, each rank puts
//! what the rank d below it holds in front of its own. The last rank ends with the reduction of all, and
//! hands it out, so all ranks get the same bits.

use std::collections::HashSet;

use hlolink_contract::{self as contract, Collective, Operation};
use hlolink_dialect::ir::{Error, Op, Val, attributes, structure};
use hlolink_dialect::ops::{self, MpiCall, Reducer};
use hlolink_grid::PERMUTE_TAG;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, Type, ValueLike};

use crate::rewriter::Rewriter;
use crate::stablehlo::{Before, dims_of, fill_region};
use crate::symbols::{self, Symbols};
use crate::{build, custom_call};

pub fn expand_reducers<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let has_reducer = |op: Op<'c>| {
        op.region_count() > 0 && ops::mpi_op(structure::name(op)).is_some_and(contract::Op::reduces)
    };
    let found = structure::find_outermost(module, &has_reducer);
    if found.is_empty() {
        return Ok(());
    }
    let symbols = Symbols::of(module);
    found.iter().try_for_each(|&op| check_is_local(op, &symbols))?;
    for op in found {
        let call = MpiCall::read(op)?;
        let Some(reducer) = call.reducer else { continue };
        let mut results = Expansion { op, reducer, rewriter }.results(&call);
        // Threading puts the new ops on the chain.
        results.extend(call.buffers.token);
        rewriter.replace(op, &results);
    }
    Ok(())
}

/// Ranks apply a reducer different numbers of times, so their calls in it would not pair up.
fn check_is_local<'c>(op: Op<'c>, symbols: &Symbols<'c>) -> Result<(), Error<'c>> {
    let mut pending = vec![op];
    let mut seen = HashSet::new();
    while let Some(holder) = pending.pop() {
        for inner in structure::descendants(holder) {
            let is_lowered = custom_call::target(inner).is_some_and(|to| to.op.communicates());
            if is_lowered || ops::is_ordered(inner) {
                let outer = structure::name(op);
                let fault =
                    format!("cannot run in the reducer of '{outer}', which must only compute");
                return Err(Error::new(inner, fault));
            }
            let names = symbols::named_by(inner).into_iter();
            let callees = names.filter_map(|name| symbols.find(inner, name));
            pending.extend(callees.filter(|&callee| seen.insert(structure::id(callee))));
        }
    }
    Ok(())
}

struct Expansion<'a, 'c> {
    op: Op<'c>,
    reducer: Reducer<'c>,
    rewriter: &'a Rewriter,
}

/// The caller's rank and the number of ranks, in the op's communicator.
#[derive(Clone, Copy)]
struct Place<'c> {
    rank: Val<'c>,
    size: Val<'c>,
}

impl<'c> Expansion<'_, 'c> {
    fn results(&self, call: &MpiCall<'c>) -> Vec<Val<'c>> {
        let at = Before(self.op);
        let query = |name| self.insert(at, name, &[], &[at.integers(&[])], &[])[0];
        let place = Place { rank: query("mpi.comm_rank"), size: query("mpi.comm_size") };
        let tensors: Vec<_> = call.tensors().iter().map(|tensor| tensor.value).collect();
        let scanned = self.scan(&tensors, place);

        let last = || at.binary("subtract", place.size, at.filled(&[], 1));
        let from_last = |name, kept: &[&'static str]| {
            let operands = [&scanned[..], &[last()]].concat();
            let results: Vec<_> =
                call.buffers.results.iter().map(|result| result.value.r#type()).collect();
            self.insert(at, name, &operands, &results, &self.attributes(kept))
        };
        match call.parameters().operation() {
            Some(Operation::Collective(Collective::Scan { .. })) => scanned,
            Some(Operation::Collective(Collective::Allreduce { .. })) => {
                from_last("mpi.bcast", &[])
            }
            Some(Operation::Collective(Collective::ReduceScatter { .. })) => {
                from_last("mpi.scatter", &["axis", "counts"])
            }
            Some(Operation::Collective(Collective::Reduce { .. })) => {
                let root = self.checked_root(call, place);
                self.hand_over(&scanned, [last(), root], place)
            }
            _ => unreachable!("the verifier allows no other op a reducer"),
        }
    }

    /// Gives each rank the reduction of the ranks up to and including it.
    fn scan(&self, tensors: &[Val<'c>], place: Place<'c>) -> Vec<Val<'c>> {
        let at = Before(self.op);
        let initial = [&[at.filled(&[], 1)], tensors].concat();
        let carried = structure::types(&initial);
        let r#loop = at.with_regions("stablehlo.while", &initial, &carried, &[], 2);
        fill_region(r#loop, 0, &carried, |at, state| vec![at.compare("LT", state[0], place.size)]);
        fill_region(r#loop, 1, &carried, |at, state| {
            let (distance, own) = (state[0], &state[1..]);
            let combined = self.round(at, own, distance, place);
            [&[at.binary("add", distance, distance)], &combined[..]].concat()
        });
        structure::results(r#loop).split_off(1)
    }

    fn round(
        &self,
        at: Before<'c>,
        own: &[Val<'c>],
        distance: Val<'c>,
        Place { rank, size }: Place<'c>,
    ) -> Vec<Val<'c>> {
        let nobody = at.filled(&[], -1);
        let above = at.binary("add", rank, distance);
        let destination = at.select(at.compare("LT", above, size), above, nobody);
        let source = at.binary("maximum", at.binary("subtract", rank, distance), nobody);
        let lower = self.exchange(at, own, destination, source);

        let has_source = at.compare("NE", source, nobody);
        let branch = at.with_regions("stablehlo.if", &[has_source], &structure::types(own), &[], 2);
        fill_region(branch, 0, &[], |at, _| self.combine(at, &lower, own));
        fill_region(branch, 1, &[], |_, _| own.to_vec());
        structure::results(branch)
    }

    fn combine(&self, at: Before<'c>, lower: &[Val<'c>], higher: &[Val<'c>]) -> Vec<Val<'c>> {
        let Reducer { block, is_elementwise } = self.reducer;
        let operands = [lower, higher].concat();
        if !is_elementwise {
            return build::inline_copy(at.0, block, &operands, self.rewriter);
        }
        // A map has one result, so there is a map for each tensor.
        let scalars = structure::types(&structure::arguments(block));
        let axes: Vec<_> = (0..dims_of(lower[0]).len() as i64).collect();
        let axes = [("dimensions", attributes::i64_array(self.op.context(), &axes))];
        let map = |(index, tensor): (usize, &Val<'c>)| {
            let map = at.with_regions("stablehlo.map", &operands, &[tensor.r#type()], &axes, 1);
            fill_region(map, 0, &scalars, |at, elements| {
                vec![build::inline_copy(at.0, block, elements, self.rewriter)[index]]
            });
            structure::results(map)[0]
        };
        lower.iter().enumerate().map(map).collect()
    }

    /// The root's rank. The runtime checks a broadcast's root, and would not check a message's peer so well.
    fn checked_root(&self, call: &MpiCall<'c>, Place { rank, .. }: Place<'c>) -> Val<'c> {
        let mut operands = vec![rank];
        operands.extend(call.root_operand().map(|root| root.value));
        let named = self.attributes(&["root"]);
        self.insert(Before(self.op), "mpi.bcast", &operands, &[rank.r#type()], &named)[0]
    }

    /// Moves tensors from one rank to another. All other ranks get zeros.
    fn hand_over(
        &self,
        tensors: &[Val<'c>],
        [sender, receiver]: [Val<'c>; 2],
        Place { rank, .. }: Place<'c>,
    ) -> Vec<Val<'c>> {
        let at = Before(self.op);
        let nobody = at.filled(&[], -1);
        let destination = at.select(at.compare("EQ", rank, sender), receiver, nobody);
        let source = at.select(at.compare("EQ", rank, receiver), sender, nobody);
        self.exchange(at, tensors, destination, source)
    }

    /// Its tag keeps these messages from the program's own receives, even those with `any_tag`.
    fn exchange(
        &self,
        at: Before<'c>,
        tensors: &[Val<'c>],
        destination: Val<'c>,
        source: Val<'c>,
    ) -> Vec<Val<'c>> {
        let peers =
            [destination, source].map(|peer| at.broadcast(peer, &[tensors.len() as i64], &[]));
        let tags = attributes::i64_array(self.op.context(), &vec![PERMUTE_TAG; tensors.len()]);
        let operands = [tensors, &peers].concat();
        let named = [("send_tags", tags), ("recv_tags", tags)];
        self.insert(at, "mpi.exchange", &operands, &structure::types(tensors), &named)
    }

    /// Inserts an `mpi` op in the old one's communicator, and gives its results.
    fn insert(
        &self,
        at: Before<'c>,
        name: &str,
        operands: &[Val<'c>],
        results: &[Type<'c>],
        named: &[(&'static str, Attribute<'c>)],
    ) -> Vec<Val<'c>> {
        let named = [&self.attributes(&["groups", "comm"]), named].concat();
        structure::results(build::insert(at.0, name, operands, results, &named))
    }

    /// Those of these attributes that the old op has.
    fn attributes(&self, names: &[&'static str]) -> Vec<(&'static str, Attribute<'c>)> {
        names.iter().filter_map(|&name| Some((name, attributes::get(self.op, name)?))).collect()
    }
}
