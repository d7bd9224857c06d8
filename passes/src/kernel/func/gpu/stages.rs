//! Cuts the body into a function for each launch.
//!
//! Each takes the body's parameters, the scratch memory, and how often it has been launched before.

use std::collections::HashMap;

use hlolink_contract::{Launches, Step};
use hlolink_dialect::ir::{Error, Id, Op, Val, attributes, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{Operation, ValueLike};

use super::scratch::{self, Place, Scratch};
use super::threads;
use crate::build;
use crate::kernel::func::unit::{MAIN, Outcome, Unit, parameters};
use crate::kernel::func::{cost, memory};

pub struct Staged {
    /// In the order of the launches among the steps.
    pub functions: Vec<String>,
    pub steps: Vec<Step>,
    pub scratch_bytes: i64,
}

pub fn cut<'c>(unit: &Unit<'c>, inputs: usize) -> Outcome<'c, Staged> {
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
        functions: Vec::new(),
        steps: Vec::new(),
    };
    cutter.cut(main)?;
    unit.rewriter.erase(main);
    Ok(Staged {
        functions: cutter.functions,
        steps: cutter.steps,
        scratch_bytes: cutter.scratch.bytes,
    })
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
    functions: Vec<String>,
    steps: Vec<Step>,
}

/// The function of a launch.
struct Stage<'c> {
    function: Op<'c>,
    /// What stands in it for each value from elsewhere.
    fetched: HashMap<Id, Val<'c>>,
}

impl<'c> Cutter<'_, 'c> {
    /// Moves all that has an effect out of the body, or out of a serial loop in it.
    fn cut(&mut self, parent: Op<'c>) -> Outcome<'c> {
        let ops = || {
            structure::blocks(parent)
                .flat_map(structure::ops)
                .filter(|op| op.next_in_block().is_some())
                .collect::<Vec<_>>()
        };
        for op in ops().into_iter().filter(|&op| structure::name(op) == "scf.parallel") {
            threads::prepare(self.unit, op)?;
        }
        let mut serial = None;
        for op in ops() {
            if self.is_repeatable(op) || self.keeps_in_scratch(op)? {
                continue;
            }
            if let Some(trips) = self.trips_on_host(op) {
                serial = None;
                let at = self.steps.len();
                self.steps.push(Step::Repeat { trips, steps: 0 });
                self.repeats.push((op, trips));
                self.cut(op)?;
                self.repeats.pop();
                self.steps[at] = Step::Repeat { trips, steps: self.steps.len() - at - 1 };
            } else if structure::name(op) == "scf.parallel" && op.result_count() == 0 {
                serial = None;
                self.unit.remark(op, "a launch of its own, whose threads share it");
                let mut stage = self.begin()?;
                self.take(&mut stage, op)?;
                self.steps.push(Step::Launch(threads::share(self.unit, op)?));
            } else {
                if cost::LOOPS.contains(&structure::name(op)) {
                    self.unit
                        .remark(op, "runs on one thread: it is not an outermost parallel loop");
                }
                let stage = match &mut serial {
                    Some(stage) => stage,
                    None => {
                        self.steps.push(Step::Launch(threads::ONE));
                        serial.insert(self.begin()?)
                    }
                };
                self.take(stage, op)?;
            }
        }
        Ok(())
    }

    /// Whether any thread of any later launch can do the op again, and get the same.
    fn is_repeatable(&self, op: Op<'c>) -> bool {
        const PURE: [&str; 5] = ["arith.", "complex.", "index.", "math.", "ub."];
        let is_input =
            |(memref, _)| self.parameters[1..=self.inputs].contains(&memory::root(memref));
        match structure::name(op) {
            "memref.dim" | "memref.get_global" | "memref.extract_strided_metadata" => true,
            "memref.load" => memory::accessed(op).is_some_and(is_input),
            name => {
                memory::VIEWS.contains(&name)
                    || PURE.iter().any(|dialect| name.starts_with(dialect))
            }
        }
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
        if memory::has_layout(memref.r#type())
            || structure::find_all(parent, &["memref.dealloc", "memref.realloc"])
                .iter()
                .any(may_free)
        {
            return Ok(false);
        }
        self.places.insert(structure::value_id(memref), self.scratch.reserve(op, memref.r#type())?);
        Ok(true)
    }

    /// The trips of a serial loop around parallel ones, if the host can count them.
    fn trips_on_host(&self, op: Op<'c>) -> Option<i64> {
        let fits = structure::name(op) == "scf.for"
            && op.result_count() == 0
            && attributes::get(op, "unsignedCmp").is_none()
            && self.repeats.len() < Launches::MOST_DEPTH
            && !structure::find_all(op, &["scf.parallel"]).is_empty();
        cost::trips(cost::ranges(fits.then_some(op)?)[0])?.try_into().ok()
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
        Ok(Stage { function, fetched })
    }

    /// Moves an op to the end of a launch, with all that it needs.
    fn take(&mut self, stage: &mut Stage<'c>, op: Op<'c>) -> Outcome<'c> {
        let end = structure::blocks(stage.function).flat_map(structure::ops).last();
        structure::move_before(op, end.expect("it was made with a return"));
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
                None => self.induction(stage, anchor, value),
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
                        let mend = "on a GPU, a buffer that outlasts a parallel loop must be a parameter or be allocated with a static shape, and only views and arith.select may hand it on";
                        return Err(Error::new(
                            maker,
                            format!("gives a memref that a later launch needs; {mend}"),
                        )
                        .into());
                    }
                },
                Some(maker) => {
                    let slot = self.stored(maker, value)?.view(self.unit, anchor);
                    build::value(anchor, "memref.load", &[slot], value.r#type(), &[])
                }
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
        let place = self
            .scratch
            .reserve(maker, self.unit.r#type(&format!("memref<{}>", value.r#type())))?;
        let next = maker.next_in_block().expect("a terminator follows");
        build::insert(next, "memref.store", &[value, place.view(self.unit, next)], &[], &[]);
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
