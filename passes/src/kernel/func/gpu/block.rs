//! Runs a launch of serial code on one block, whose threads share the parallel loops in it between barriers.
//!
//! Every thread follows the control flow, and so does every op that writes nothing. The first thread, the leader,
//! does all other serial ops, and hands their results on through the scratch memory. Only a block's threads are
//! sure to run at the same time, so a launch of more blocks could not wait like this.

use hlolink_contract::Launch;
use hlolink_dialect::ir::{self, Op, Val, attributes, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{TypeLike, ValueLike};

use super::code::{self, Test};
use super::scratch::Scratch;
use super::threads::{self, WARP};
use crate::build;
use crate::kernel::func::flatten::flatten;
use crate::kernel::func::unit::{Outcome, Unit, parameters};
use crate::kernel::func::{allocations, cost, memory};

/// CUDA's limit.
pub const MOST_THREADS: u64 = 1024;
/// The leader does this much in the time that barriers would take.
const MOST_SERIAL_COST: u64 = 64;
/// The ops that all threads can go through together.
const CONTROL: [&str; 5] =
    ["scf.execute_region", "scf.for", "scf.if", "scf.index_switch", "scf.while"];
/// Unlike its aligned form, it lets a warp's threads arrive apart.
const BARRIER: &str = "llvm.nvvm.barrier.cta.sync.all";

pub struct Block<'c> {
    pub threads: u32,
    function: Op<'c>,
    /// The loops that the threads share.
    loops: Vec<Op<'c>>,
}

/// What threads may have done to memory since the last barrier.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    None,
    AllRead,
    LeaderWrites,
    AllWrite,
}

impl<'c> Block<'c> {
    /// Chooses the loops to share, and moves the buffers that they share off the leader's stack. Gives `None` if
    /// one thread is to run the function.
    pub fn plan(
        unit: &Unit<'c>,
        function: Op<'c>,
        scratch: &mut Scratch,
    ) -> Outcome<'c, Option<Self>> {
        let mut loops = threads::outer_loops(function);
        if loops.is_empty() {
            return Ok(None);
        }
        // A loop that still has results has been given its reason.
        loops.retain(|op| op.result_count() == 0);
        let need_the_heap = threads::need_the_heap(&loops);
        let is_private = has_private_memory(function);
        loops.retain(|&op| {
            let obstacle = if cost::of(op).is_some_and(|cost| cost <= MOST_SERIAL_COST) {
                "it takes only microseconds"
            } else if need_the_heap && !structure::find_all(op, &memory::ALLOCATIONS).is_empty() {
                "each trip takes memory from the heap"
            } else if is_private {
                "its launch has a memref with no rank, or allocates one with a layout"
            } else if !structure::ancestors(op)
                .take_while(|&around| around != function)
                .all(is_structured)
            {
                "the control flow around it is not structured"
            } else {
                return true;
            };
            unit.remark(op, format!("runs on one thread: {obstacle}"));
            false
        });
        move_to_scratch(unit, function, &loops, scratch)?;
        let Some(trips) = loops.iter().map(|&op| threads::trips(op).unwrap_or(u64::MAX)).max()
        else {
            return Ok(None);
        };
        let threads = trips.clamp(1, MOST_THREADS).next_multiple_of(WARP) as u32;
        Ok(Some(Self { threads, function, loops }))
    }

    pub fn launch(&self) -> Launch {
        Launch { block: [self.threads, 1, 1], ..threads::ONE }
    }

    /// Rewrites the function as what one of the block's threads does.
    pub fn share(&self, unit: &Unit<'c>, scratch: &mut Scratch) -> Outcome<'c> {
        unit.absorb(&unit.sibling(&format!("func.func private @{BARRIER}(i32)"))?);
        let body = structure::blocks(self.function).next().expect("it was made with a body");
        let ops: Vec<_> = structure::ops(body).collect();
        let thread = threads::thread(unit, ops[0])?;
        let is_leader = code::compare(ops[0], Test::Equal, thread, unit.index(ops[0], 0));
        let mut writer =
            Writer { unit, block: self, scratch, thread, is_leader, last: Access::None };
        ops[..ops.len() - 1].iter().try_for_each(|&op| writer.rewrite(op))
    }
}

struct Writer<'a, 'c> {
    unit: &'a Unit<'c>,
    block: &'a Block<'c>,
    scratch: &'a mut Scratch,
    thread: Val<'c>,
    is_leader: Val<'c>,
    last: Access,
}

impl<'c> Writer<'_, 'c> {
    fn rewrite(&mut self, op: Op<'c>) -> Outcome<'c> {
        let name = structure::name(op);
        let is_around = |&shared: &Op<'c>| structure::ancestors(shared).any(|around| around == op);
        if self.block.loops.contains(&op) {
            self.begin(op, Access::AllWrite);
            self.deal_out(op);
        } else if self.block.loops.iter().any(is_around) {
            // Each block of ops begins and ends with nothing to wait for, so they may follow in any order.
            self.begin(op, Access::None);
            structure::blocks(op).try_for_each(|block| self.rewrite_all(block))?;
        } else if name == "memref.load" {
            self.begin(op, Access::AllRead);
        } else if code::is_pure(op) || name == "memref.alloca" {
            // What is still on the stack belongs to a trip of a shared loop.
        } else {
            self.give_to_leader(op)?;
        }
        Ok(())
    }

    fn rewrite_all(&mut self, block: ir::Block<'c>) -> Outcome<'c> {
        let mut ops: Vec<_> = structure::ops(block).collect();
        let end = ops.pop().expect("a block has a terminator");
        ops.into_iter().try_for_each(|op| self.rewrite(op))?;
        self.begin(end, Access::None);
        Ok(())
    }

    /// Puts a barrier in front of an op, unless its access cannot race with those since the last one.
    fn begin(&mut self, op: Op<'c>, access: Access) {
        let is_safe =
            self.last == Access::None || self.last == access && access != Access::AllWrite;
        if !is_safe {
            let callee = [("callee", attributes::symbol(op.context(), BARRIER.as_bytes()))];
            build::insert(op, "func.call", &[self.unit.constant(op, "0 : i32")], &[], &callee);
        }
        self.last = access;
    }

    /// Replaces a loop by one thread's share of it.
    fn deal_out(&self, op: Op<'c>) {
        let (unit, threads) = (self.unit, self.block.threads);
        unit.remark(op, format!("shared by one block of {threads} threads, between barriers"));
        let op = flatten(unit, op);
        let range = [self.thread, cost::ranges(op)[0][1], unit.index(op, threads.into())];
        code::repeat(op, range, &[], |end, index, _| {
            structure::replace_uses(parameters(op)[0], index);
            let body: Vec<_> = structure::blocks(op).flat_map(structure::ops).collect();
            body[..body.len() - 1].iter().for_each(|&inner| structure::move_before(inner, end));
            Vec::new()
        });
        unit.rewriter.erase(op);
    }

    fn give_to_leader(&mut self, op: Op<'c>) -> Outcome<'c> {
        let next = op.next_in_block().expect("a terminator follows");
        self.begin(op, Access::LeaderWrites);
        let end = code::when(op, self.is_leader);
        structure::move_before(op, end);
        for result in
            structure::results(op).into_iter().filter(|&result| structure::is_used(result))
        {
            let slot = self.scratch.slot(op, result)?;
            self.begin(next, Access::AllRead);
            structure::replace_uses(result, slot.load(self.unit, next));
            slot.store(self.unit, end, result);
        }
        // No thread may go on to what a failed check was to prevent.
        if [vec![op], structure::descendants(op)]
            .concat()
            .into_iter()
            .any(|op| structure::name(op) == "cf.assert")
        {
            self.begin(next, Access::None);
        }
        Ok(())
    }
}

fn is_structured(op: Op<'_>) -> bool {
    CONTROL.contains(&structure::name(op)) && structure::blocks(op).count() <= op.region_count()
}

/// Whether the leader may get a memref that leads to its own stack, whatever [`move_to_scratch`] does.
fn has_private_memory(function: Op<'_>) -> bool {
    structure::descendants(function).into_iter().any(|op| {
        let is_in_loop =
            structure::ancestors(op).any(|around| structure::name(around) == "scf.parallel");
        let allocates = memory::ALLOCATIONS.contains(&structure::name(op));
        let is_private = |result: Val<'_>| {
            result.r#type().is_unranked_mem_ref()
                || allocates && memory::has_layout(result.r#type())
        };
        !is_in_loop && structure::results(op).into_iter().any(is_private)
    })
}

/// Moves each buffer that would be on the stack to the scratch memory, unless a trip of these loops owns it.
fn move_to_scratch<'c>(
    unit: &Unit<'c>,
    function: Op<'c>,
    loops: &[Op<'c>],
    scratch: &mut Scratch,
) -> Outcome<'c> {
    for op in structure::find_all(function, &memory::ALLOCATIONS) {
        let memref = structure::results(op)[0];
        let users = memory::users(function, memref);
        let has_one_life =
            structure::name(op) == "memref.alloca" || allocations::stays_in_its_block(op, &users);
        let is_plain = op.operand_count() == 0 && !memory::has_layout(memref.r#type());
        if !has_one_life
            || !is_plain
            || structure::ancestors(op).any(|around| loops.contains(&around))
        {
            continue;
        }
        let frees = users.into_iter().filter(|&user| structure::name(user) == "memref.dealloc");
        frees.for_each(|free| unit.rewriter.erase(free));
        unit.rewriter.replace(op, &[scratch.reserve(op, memref.r#type())?.view(unit, op)]);
    }
    Ok(())
}
