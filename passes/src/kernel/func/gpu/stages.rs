//! Cuts the body into a function for each launch.
//!
//! Each takes the body's parameters, the scratch memory, and how often it has been launched before.

use std::collections::{BTreeMap, HashMap, HashSet};

use hlolink_contract::{Launches, Step};
use hlolink_dialect::ir::{self, Error, Id, Op, Val, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{Operation, ValueLike};

use super::block::Block;
use super::scratch::{self, Place, Scratch};
use super::{code, control, threads};
use crate::build;
use crate::kernel::func::flatten::flatten;
use crate::kernel::func::unit::{MAIN, Outcome, Unit, parameters};
use crate::kernel::func::{cost, memory};

pub struct Staged<'c> {
    /// In the order of the launches among the steps.
    pub functions: Vec<String>,
    pub steps: Vec<Step>,
    pub scratch: Scratch,
    /// The launches whose threads are yet to share their loops, by their places among the functions.
    pub blocks: BTreeMap<usize, Block<'c>>,
}

pub fn cut<'c>(unit: &Unit<'c>, inputs: usize) -> Outcome<'c, Staged<'c>> {
    let main = unit.function(MAIN);
    if structure::blocks(main).count() > 1 {
        return Err(unit.error("its branches have no structured form, which a GPU needs"));
    }
    let mut cutter = Cutter {
        unit,
        parameters: parameters(main),
        inputs,
        scratch: Scratch::default(),
        places: HashMap::new(),
        repeats: Vec::new(),
        guards: Vec::new(),
        serial: None,
        serials: Vec::new(),
        functions: Vec::new(),
        steps: Vec::new(),
    };
    structure::blocks(main).try_for_each(|body| cutter.cut(body, &[]))?;
    unit.rewriter.erase(main);
    let Cutter { functions, mut steps, mut scratch, serials, .. } = cutter;
    let mut blocks = BTreeMap::new();
    for (step, function) in serials {
        if let Some(block) = Block::plan(unit, unit.function(&functions[function]), &mut scratch)? {
            steps[step] = Step::Launch(block.launch());
            blocks.insert(function, block);
        }
    }
    Ok(Staged { functions, steps, scratch, blocks })
}

struct Cutter<'a, 'c> {
    unit: &'a Unit<'c>,
    parameters: Vec<Val<'c>>,
    inputs: usize,
    scratch: Scratch,
    /// Where a buffer of the body's is, or where a value has been stored.
    places: HashMap<Id, Place<'c>>,
    /// The serial loops around the current op that the host runs, from the outside in, with their trips.
    repeats: Vec<(Op<'c>, i64)>,
    /// What must hold for the current op to run, from the outside in. The host launches it either way.
    guards: Vec<Val<'c>>,
    /// The last launch, if it is of serial code and more may join it.
    serial: Option<Stage<'c>>,
    /// Each launch of serial code, as its places among the steps and among the functions.
    serials: Vec<(usize, usize)>,
    functions: Vec<String>,
    steps: Vec<Step>,
}

/// The function of a launch.
struct Stage<'c> {
    function: Op<'c>,
    /// Ops go in front of this, which is within all guards.
    end: Op<'c>,
    /// What stands in it for each value from elsewhere.
    fetched: HashMap<Id, Val<'c>>,
}

impl<'c> Cutter<'_, 'c> {
    /// Moves all that has an effect out of a block of ops. What it yields goes into `slots`.
    fn cut(&mut self, block: ir::Block<'c>, slots: &[Place<'c>]) -> Outcome<'c> {
        let ops: Vec<_> = structure::ops(block).collect();
        // The ops before this one need a buffer that only the current launch has.
        let mut first_free = 0;
        for (at, &op) in ops[..ops.len() - 1].iter().enumerate() {
            if self.is_repeatable(op) || self.keeps_in_scratch(op)? {
                continue;
            }
            if at >= first_free && self.cut_apart(op)? {
                continue;
            }
            if cost::LOOPS.contains(&structure::name(op)) && !control::holds_parallel_loop(op) {
                self.unit.remark(op, "runs on one thread: it is not a parallel loop");
            }
            first_free = first_free.max(at + self.life_of_buffers(&ops[at..]));
            let mut stage = self.serial_stage()?;
            self.take(&mut stage, op)?;
            self.serial = Some(stage);
        }
        self.hand_on(&structure::operands(ops[ops.len() - 1]), slots)
    }

    /// Gives an op launches of its own, if it can use them.
    fn cut_apart(&mut self, op: Op<'c>) -> Outcome<'c, bool> {
        let repeats = self.repeats.iter().fold(1i64, |all, repeat| all.saturating_mul(repeat.1));
        match structure::name(op) {
            "scf.parallel" if op.result_count() == 0 => {
                self.serial = None;
                self.unit.remark(op, "a launch of its own, whose threads share it");
                let (op, mut stage) = (flatten(self.unit, op), self.begin()?);
                self.take(&mut stage, op)?;
                self.steps.push(Step::Launch(threads::share(self.unit, op)?));
            }
            "scf.for" if self.repeats.len() < Launches::MOST_DEPTH => {
                let Some(trips) = control::trips_on_host(op, repeats) else { return Ok(false) };
                self.repeat(op, trips)?;
            }
            "scf.if" | "scf.index_switch" if control::is_worth_launches(op) => self.branch(op)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Has the host repeat the launches of a serial loop.
    fn repeat(&mut self, op: Op<'c>, trips: i64) -> Outcome<'c> {
        self.unit.remark(op, "the host repeats its launches");
        let slots = self.slots_for_results(op)?;
        for (&carried, &slot) in parameters(op)[1..].iter().zip(&slots) {
            self.places.insert(structure::value_id(carried), slot);
        }
        self.hand_on(&structure::operands(op)[3..], &slots)?;
        let at = self.steps.len();
        self.steps.push(Step::Repeat { trips, steps: 0 });
        self.repeats.push((op, trips));
        structure::blocks(op).try_for_each(|body| self.cut(body, &slots))?;
        self.repeats.pop();
        self.steps[at] = Step::Repeat { trips, steps: self.steps.len() - at - 1 };
        Ok(())
    }

    /// Has the host make the launches of every branch. Those of a branch that is not taken return at once.
    fn branch(&mut self, op: Op<'c>) -> Outcome<'c> {
        self.unit
            .remark(op, "the launches of all its branches are made, and each tests its condition");
        let slots = self.slots_for_results(op)?;
        self.serial = None;
        for (block, guard) in structure::blocks(op).zip(control::conditions(self.unit, op)) {
            self.guards.push(guard);
            self.cut(block, &slots)?;
            self.guards.pop();
        }
        Ok(())
    }

    fn slots_for_results(&mut self, op: Op<'c>) -> Outcome<'c, Vec<Place<'c>>> {
        control::number_buffers(self.unit, op);
        let mut slots = Vec::new();
        for result in structure::results(op) {
            let slot = self.scratch.slot(op, result)?;
            self.places.insert(structure::value_id(result), slot);
            slots.push(slot);
        }
        Ok(slots)
    }

    /// Ends the serial launch, which first stores a value into each slot.
    fn hand_on(&mut self, values: &[Val<'c>], slots: &[Place<'c>]) -> Outcome<'c> {
        if !slots.is_empty() {
            let mut stage = self.serial_stage()?;
            let end = stage.end;
            // One may depend on what another's slot holds now.
            let own = values.iter().map(|&value| self.fetch(&mut stage, end, value));
            for (value, slot) in own.collect::<Outcome<'c, Vec<_>>>()?.into_iter().zip(slots) {
                slot.store(self.unit, end, value);
            }
        }
        self.serial = None;
        Ok(())
    }

    fn serial_stage(&mut self) -> Outcome<'c, Stage<'c>> {
        if let Some(stage) = self.serial.take() {
            return Ok(stage);
        }
        self.serials.push((self.steps.len(), self.functions.len()));
        self.steps.push(Step::Launch(threads::ONE));
        self.begin()
    }

    /// How many of these ops there are up to the last that needs a memref which the first gives.
    fn life_of_buffers(&self, ops: &[Op<'c>]) -> usize {
        let buffers = structure::results(ops[0]).into_iter().filter(|&one| memory::is_memref(one));
        let mut needing: HashSet<_> = buffers.map(structure::value_id).collect();
        if needing.is_empty() {
            return 0;
        }
        let mut life = 0;
        for (at, &op) in ops.iter().enumerate() {
            let users = [vec![op], structure::descendants(op)].concat();
            let mut used = users.into_iter().flat_map(structure::operands);
            if !used.any(|value| needing.contains(&structure::value_id(value))) {
                continue;
            }
            if self.is_repeatable(op) {
                needing.extend(structure::results(op).into_iter().map(structure::value_id));
            } else {
                life = at + 1;
            }
        }
        if ops[..life].iter().any(|&op| control::holds_parallel_loop(op)) {
            self.unit.remark(ops[0], "all ops up to the last use of its memref are one launch, since that is not a buffer of static shape or a view of one");
        }
        life
    }

    /// Whether any thread of any later launch can do the op again, and get the same.
    fn is_repeatable(&self, op: Op<'c>) -> bool {
        let is_input =
            |(memref, _)| self.parameters[1..=self.inputs].contains(&memory::root(memref));
        code::is_pure(op)
            || structure::name(op) == "memref.load" && memory::accessed(op).is_some_and(is_input)
    }

    /// Whether the op makes or frees a buffer that is now part of the scratch memory.
    fn keeps_in_scratch(&mut self, op: Op<'c>) -> Outcome<'c, bool> {
        let name = structure::name(op);
        if name == "memref.dealloc" {
            return Ok(self
                .places
                .contains_key(&structure::value_id(memory::root(structure::operands(op)[0]))));
        }
        if !memory::ALLOCATIONS.contains(&name) || op.operand_count() > 0 {
            return Ok(false);
        }
        let memref = structure::results(op)[0];
        // Scratch memory cannot be freed, so whatever might free this must be an op that can be dropped.
        let parent = op.parent_operation().unwrap_or(op);
        let may_free = |&other: &Op<'c>| {
            let freed = memory::root(structure::operands(other)[0]);
            let is_dropped = structure::name(other) == "memref.dealloc"
                && other.parent_operation().map(structure::id) == Some(structure::id(parent));
            let is_another = structure::definition(freed)
                .is_some_and(|maker| structure::name(maker) == "memref.alloc");
            if freed == memref { !is_dropped } else { !is_another }
        };
        let frees = structure::find_all(parent, &["memref.dealloc", "memref.realloc"]);
        if memory::has_layout(memref.r#type())
            || name == "memref.alloc" && frees.iter().any(may_free)
        {
            return Ok(false);
        }
        self.places.insert(structure::value_id(memref), self.scratch.reserve(op, memref.r#type())?);
        Ok(true)
    }

    fn begin(&mut self) -> Outcome<'c, Stage<'c>> {
        let name = format!("hlolink.stage{}", self.functions.len());
        let own = self
            .parameters
            .iter()
            .enumerate()
            .map(|(index, value)| format!("%{index}: {}, ", value.r#type()));
        self.unit.absorb(&self.unit.sibling(&format!(
            "func.func @{name}({}%scratch: {}, %count: index) -> i32 {{
               %fine = arith.constant 0 : i32
               return %fine : i32
             }}",
            String::from_iter(own),
            scratch::TYPE
        ))?);
        let function = self.unit.function(&name);
        self.functions.push(name);
        let fetched = self
            .parameters
            .iter()
            .map(|&value| structure::value_id(value))
            .zip(parameters(function))
            .collect();
        let end = structure::blocks(function).flat_map(structure::ops).last();
        let mut stage = Stage { function, end: end.expect("it was made with a return"), fetched };
        for guard in self.guards.clone() {
            let end = stage.end;
            stage.end = code::when(end, self.fetch(&mut stage, end, guard)?);
        }
        Ok(stage)
    }

    /// Moves an op to the end of a launch, with all that it needs.
    fn take(&mut self, stage: &mut Stage<'c>, op: Op<'c>) -> Outcome<'c> {
        structure::move_before(op, stage.end);
        let users = [vec![op], structure::descendants(op)].concat();
        let defined = |&op: &Op<'c>| {
            structure::blocks(op).flat_map(structure::arguments).chain(structure::results(op))
        };
        stage.fetched.extend(
            users.iter().flat_map(defined).map(|value| (structure::value_id(value), value)),
        );
        for user in users {
            let operands =
                structure::operands(user).into_iter().map(|value| self.fetch(stage, op, value));
            structure::set_operands(user, &operands.collect::<Outcome<'c, Vec<_>>>()?);
        }
        Ok(())
    }

    /// A value of the body, as the launch has it in front of `anchor`.
    fn fetch(
        &mut self,
        stage: &mut Stage<'c>,
        anchor: Op<'c>,
        wanted: Val<'c>,
    ) -> Outcome<'c, Val<'c>> {
        // Not by recursion, since a chain of ops can be of any length.
        let mut pending = vec![wanted];
        while let Some(&value) = pending.last() {
            let id = structure::value_id(value);
            if stage.fetched.contains_key(&id) {
                pending.pop();
                continue;
            }
            let own = match structure::definition(value) {
                None => match self.places.get(&id) {
                    Some(slot) => slot.load(self.unit, anchor),
                    None => self.induction(stage, anchor, value),
                },
                Some(maker) if self.is_repeatable(maker) => {
                    let operands = structure::operands(maker);
                    let known =
                        |value: &Val<'c>| stage.fetched.get(&structure::value_id(*value)).copied();
                    let Some(operands) = operands.iter().map(known).collect::<Option<Vec<_>>>()
                    else {
                        pending.extend(operands);
                        continue;
                    };
                    let copy = structure::insert_before(anchor, Operation::clone(&maker));
                    structure::set_operands(copy, &operands);
                    stage.fetched.extend(
                        structure::results(maker)
                            .into_iter()
                            .map(structure::value_id)
                            .zip(structure::results(copy)),
                    );
                    continue;
                }
                Some(maker) if memory::is_memref(value) => match self.places.get(&id) {
                    Some(place) => place.view(self.unit, anchor),
                    None => {
                        return Err(
                            Error::new(maker, "gives a memref that a later launch needs").into()
                        );
                    }
                },
                Some(maker) => self.stored(maker, value)?.load(self.unit, anchor),
            };
            stage.fetched.insert(id, own);
        }
        Ok(stage.fetched[&structure::value_id(wanted)])
    }

    /// Has the serial launch that computes a value store it.
    fn stored(&mut self, maker: Op<'c>, value: Val<'c>) -> Outcome<'c, Place<'c>> {
        if let Some(&place) = self.places.get(&structure::value_id(value)) {
            return Ok(place);
        }
        let place = self.scratch.slot(maker, value)?;
        place.store(self.unit, maker.next_in_block().expect("a terminator follows"), value);
        self.places.insert(structure::value_id(value), place);
        Ok(place)
    }

    /// The index of a loop that the host runs, from the launch's count.
    fn induction(&self, stage: &Stage<'c>, anchor: Op<'c>, value: Val<'c>) -> Val<'c> {
        let unit = self.unit;
        let depth = self
            .repeats
            .iter()
            .position(|&(op, _)| parameters(op)[0] == value)
            .expect("no other block's argument is in scope");
        let (op, trips) = self.repeats[depth];
        let inner = self.repeats[depth + 1..]
            .iter()
            .fold(1i64, |product, repeat| product.saturating_mul(repeat.1));
        let [lower, _, step] =
            cost::ranges(op)[0].map(|bound| cost::constant(bound).unwrap_or_default());
        let count = parameters(stage.function).pop().expect("it was made with a count");
        let steps = [
            ("arith.divui", inner.max(1)),
            ("arith.remui", trips.max(1)),
            ("arith.muli", step),
            ("arith.addi", lower),
        ];
        let index = steps.into_iter().fold(count, |index, (name, number)| {
            unit.apply(anchor, name, &[index, unit.index(anchor, number)])
        });
        match value.r#type() == index.r#type() {
            true => index,
            false => build::value(anchor, "arith.index_cast", &[index], value.r#type(), &[]),
        }
    }
}
