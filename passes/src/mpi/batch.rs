//! `--mpi-batch-messages`: merges independent neighbouring messages of one block into an `mpi.exchange`.
//!
//! A receive that names its source gets the same message whenever that is sent. So a send may start
//! earlier than written, unless the program was waiting for a signal.

use std::collections::HashSet;
use std::iter::successors;

use hlolink_contract::limits::MOST_TENSORS;
use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use hlolink_dialect::is_known_pure;
use hlolink_dialect::ops::{Buffers, MpiCall};
use hlolink_grid::PERMUTE_TAG;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, BlockLike, ValueLike};

use super::merge::Merger;
use crate::build;
use crate::rewriter::Rewriter;

const SINGLES: [&str; 3] = ["mpi.send", "mpi.recv", "mpi.sendrecv"];
const SCOPE: [&str; 2] = ["groups", "comm"];

/// Pure ops that may take long. A message that waited for one would keep its peer waiting too.
const COSTLY: [&str; 9] = [
    "stablehlo.cholesky",
    "stablehlo.convolution",
    "stablehlo.dot",
    "stablehlo.dot_general",
    "stablehlo.dynamic_conv",
    "stablehlo.fft",
    "stablehlo.sort",
    "stablehlo.triangular_solve",
    "stablehlo.while",
];

pub fn batch_messages<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let mut firsts = Vec::new();
    let mut blocks = HashSet::new();
    for op in structure::find_all(module, &[&SINGLES[..], &["mpi.irecv"]].concat()) {
        // Such a receive could take a message that an earlier send has made early.
        if MpiCall::read(op)?.parameters().any_source {
            return Ok(());
        }
        if blocks.insert(op.block().map(|block| block.to_raw().ptr)) {
            firsts.push(op);
        }
    }
    firsts.into_iter().try_for_each(|first| batch_from(first, rewriter))
}

/// A tensor that is sent or received.
struct Message<'c> {
    tensor: Val<'c>,
    peer: Val<'c>,
    tag: i64,
}

/// An op that may join a batch.
struct Single<'c> {
    op: Op<'c>,
    sent: Option<Message<'c>>,
    received: Option<Message<'c>>,
    /// Whether it may be there only to wait for its peer, so that later sends must stay behind it.
    may_be_signal: bool,
}

#[derive(Default)]
struct Batch<'c> {
    merger: Merger<'c>,
    sent: Vec<Message<'c>>,
    received: Vec<Message<'c>>,
    has_signal: bool,
}

fn batch_from<'c>(first: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let mut batch = Batch::default();
    for op in successors(Some(first), |op| op.next_in_block()) {
        if let Some(single) = Single::read(op)? {
            if !batch.takes(&single) {
                std::mem::take(&mut batch).merge(rewriter);
            }
            batch.add(single);
        } else if batch.merger.members().is_empty() {
            continue;
        } else if is_cheap_and_pure(op) {
            batch.merger.pass(op);
        } else {
            std::mem::take(&mut batch).merge(rewriter);
        }
    }
    batch.merge(rewriter);
    Ok(())
}

fn is_cheap_and_pure(op: Op<'_>) -> bool {
    let is_so_itself = |op: Op<'_>| {
        let is_listed = match structure::name(op) {
            "arith.constant" | "mpi.comm_rank" | "mpi.comm_size" => true,
            name => is_known_pure(name) && !COSTLY.contains(&name),
        };
        is_listed && !op.operands().any(|operand| types::is_token(operand.r#type()))
    };
    is_so_itself(op) && structure::descendants(op).into_iter().all(is_so_itself)
}

fn scope(op: Op<'_>) -> Vec<(&'static str, Attribute<'_>)> {
    SCOPE.into_iter().filter_map(|name| Some((name, attributes::get(op, name)?))).collect()
}

impl<'c> Single<'c> {
    /// A batch has no status, and the tag of XLA's permutations has a meaning only in a `sendrecv`.
    fn read(op: Op<'c>) -> Result<Option<Self>, Error<'c>> {
        if !SINGLES.contains(&structure::name(op)) {
            return Ok(None);
        }
        let read = MpiCall::read(op)?;
        let (call, Buffers { operands, results, token }) = (read.parameters(), &read.buffers);
        let is_permutation = [call.send_tag, call.recv_tag].contains(&PERMUTE_TAG);
        if token.is_some() || results.len() > 1 || is_permutation {
            return Ok(None);
        }
        let sent = call.destination_operand().map(|peer| Message {
            tensor: operands[0].value,
            peer: operands[peer].value,
            tag: call.send_tag,
        });
        let received = call.source_operand().map(|peer| Message {
            tensor: results[0].value,
            peer: operands[peer].value,
            tag: call.recv_tag,
        });
        let may_be_signal = results.first().is_some_and(|result| {
            sent.is_none() || result.r#type.bytes() == 0 || !structure::is_used(result.value)
        });
        Ok(Some(Self { op, sent, received, may_be_signal }))
    }
}

impl<'c> Batch<'c> {
    fn takes(&self, single: &Single<'c>) -> bool {
        let Some(&first) = self.merger.members().first() else { return true };
        // Two of its operands are its peers.
        let is_full = self.merger.members().len() + 2 >= MOST_TENSORS;
        let would_skip_signal = self.has_signal && single.sent.is_some();
        scope(first) == scope(single.op)
            && !is_full
            && !would_skip_signal
            && !self.merger.is_needed_by(single.op)
    }

    fn add(&mut self, single: Single<'c>) {
        self.merger.add(single.op);
        self.sent.extend(single.sent);
        self.received.extend(single.received);
        self.has_signal |= single.may_be_signal;
    }

    fn merge(self, rewriter: &Rewriter) {
        let [first, .., last] = self.merger.members()[..] else { return };
        if self.sent.is_empty() {
            return;
        }
        let context = first.context();
        let mut operands: Vec<_> = self.sent.iter().map(|message| message.tensor).collect();
        let mut named = scope(first);
        for (name, messages) in [("send_tags", &self.sent), ("recv_tags", &self.received)] {
            if !messages.is_empty() {
                operands.push(list_of_peers(last, messages));
            }
            if messages.iter().any(|message| message.tag != 0) {
                let tag = |message: &Message<'c>| attributes::int(context, 64, message.tag);
                let tags: Vec<_> = messages.iter().map(tag).collect();
                named.push((name, attributes::list(context, &tags)));
            }
        }
        let results: Vec<_> = self.received.iter().map(|message| message.tensor.r#type()).collect();
        let named = build::identify(first, &named);
        let exchange = build::make(first, "mpi.exchange", &operands, &results, &named, 0);
        self.merger.replace_by(structure::insert_before(last, exchange), rewriter);
    }
}

fn list_of_peers<'c>(anchor: Op<'c>, messages: &[Message<'c>]) -> Val<'c> {
    let context = anchor.context();
    let list = |length: usize| types::tensor(&[length as i64], types::integer(context, 32));
    let entry = |message: &Message<'c>| {
        build::value(anchor, "stablehlo.reshape", &[message.peer], list(1), &[])
    };
    let entries: Vec<_> = messages.iter().map(entry).collect();
    let axis = [("dimension", attributes::int(context, 64, 0))];
    build::value(anchor, "stablehlo.concatenate", &entries, list(entries.len()), &axis)
}
