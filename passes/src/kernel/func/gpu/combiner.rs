//! Finds how the body of a `linalg.generic` folds a term into each output, and whether threads may share that.

use std::collections::{BTreeSet, HashMap};

use hlolink_dialect::ir::{Id, Op, Val, structure};
use melior::ir::operation::OperationLike;
use melior::ir::{Operation, Type, TypeLike, ValueLike};

use super::code;
use super::selection::{self, Step};
use crate::kernel::func::reductions;
use crate::kernel::func::unit::{Unit, parameters};

const UNKNOWN: &str =
    "its body is neither a plain fold nor a choice by comparisons that can be regrouped";
const ORDERED: &str =
    "that would reorder its reduction, which only a named op or fastmath<reassoc> allows";

/// An associative function on the outputs' values.
pub struct Combiner<'c> {
    /// What a trip folds into each output. None depends on an output's old value.
    pub terms: Vec<Val<'c>>,
    pub is_commutative: bool,
    groups: Vec<Group<'c>>,
    /// The outputs for which it is associative only while no value is a NaN. If there are any, its values end
    /// in one more, which says whether one has been.
    wary: Vec<usize>,
}

/// Outputs whose new values depend on one another's old ones, and on no others'.
struct Group<'c> {
    outputs: Vec<usize>,
    /// For each op, in order, where its operands come from.
    steps: Vec<Step<'c>>,
    /// Where each output's new value comes from.
    results: Vec<usize>,
}

/// For each value of a body, the outputs whose old values it depends on.
struct Sources(HashMap<Id, BTreeSet<usize>>);

impl<'c> Combiner<'c> {
    /// The error says why there is none.
    pub fn read(unit: &Unit<'c>, op: Op<'c>, inputs: usize) -> Result<Self, &'static str> {
        let body = || structure::blocks(op).flat_map(structure::ops);
        let (olds, end) = (parameters(op).split_off(inputs), body().last().ok_or(UNKNOWN)?);
        // The body is also copied without its outputs' values, so nothing may fail on those.
        let sources = Sources::of(op, &olds);
        let is_unsafe =
            |op: Op<'c>| !code::is_pure(op) && op != end && !sources.of_op(op).is_empty();
        if body().any(is_unsafe) {
            return Err(UNKNOWN);
        }
        let news: Vec<_> = structure::operands(end)
            .into_iter()
            .map(|new| sources.as_one_fold(unit, end, new))
            .collect();
        let sources = Sources::of(op, &olds);

        let mut combiner =
            Self { terms: Vec::new(), is_commutative: true, groups: Vec::new(), wary: Vec::new() };
        for (&old, &new) in olds.iter().zip(&news) {
            combiner.terms.push(sources.term(old, new).ok_or(UNKNOWN)?);
        }
        for outputs in sources.groups(&news) {
            let pick =
                |values: &[Val<'c>]| outputs.iter().map(|&at| values[at]).collect::<Vec<_>>();
            let given = [pick(&olds), pick(&combiner.terms)].concat();
            let group = Group::read(outputs.clone(), given.clone(), &pick(&news)).ok_or(UNKNOWN)?;
            match &group.steps[..] {
                [step] if is_fold(step.op) => {}
                [step]
                    if ["arith.addf", "arith.mulf", "complex.add"]
                        .contains(&structure::name(step.op)) =>
                {
                    return Err(ORDERED);
                }
                steps => {
                    let types = structure::types(&pick(&olds));
                    let laws = selection::laws(&types, steps, &group.results).ok_or(UNKNOWN)?;
                    combiner.is_commutative &= laws.is_commutative;
                    if !laws.hold_for_nans {
                        combiner
                            .wary
                            .extend(outputs.iter().filter(|&&at| olds[at].r#type().is_float()));
                    }
                }
            }
            combiner.groups.push(group);
        }
        Ok(combiner)
    }

    pub fn types(&self, unit: &Unit<'c>) -> Vec<Type<'c>> {
        let mut types = structure::types(&self.terms);
        if !self.wary.is_empty() {
            types.push(unit.r#type("i1"));
        }
        types
    }

    /// Makes a value of the function from one for each output.
    pub fn note_nans(
        &self,
        unit: &Unit<'c>,
        anchor: Op<'c>,
        mut values: Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let nans = self.wary.iter().map(|&at| code::is_nan(anchor, values[at]));
        let has_nan = nans.reduce(|one, other| unit.apply(anchor, "arith.ori", &[one, other]));
        values.extend(has_nan);
        values
    }

    /// Applies the function in front of `anchor`.
    pub fn join(
        &self,
        unit: &Unit<'c>,
        anchor: Op<'c>,
        earlier: &[Val<'c>],
        later: &[Val<'c>],
    ) -> Vec<Val<'c>> {
        let mut joined = earlier.to_vec();
        for group in &self.groups {
            let pick =
                |side: &[Val<'c>]| group.outputs.iter().map(|&at| side[at]).collect::<Vec<_>>();
            let mut values = [pick(earlier), pick(later)].concat();
            for step in &group.steps {
                let copy = structure::insert_before(anchor, Operation::clone(&step.op));
                structure::set_operands(
                    copy,
                    &step.operands.iter().map(|&at| values[at]).collect::<Vec<_>>(),
                );
                values.extend(structure::results(copy));
            }
            for (&output, &result) in group.outputs.iter().zip(&group.results) {
                joined[output] = values[result];
            }
        }
        if !self.wary.is_empty() {
            let last = self.terms.len();
            joined[last] = unit.apply(anchor, "arith.ori", &[earlier[last], later[last]]);
        }
        joined
    }
}

impl<'c> Group<'c> {
    /// Lists the ops that make `news` of the `known` values. Gives `None` if they need any other.
    fn read(outputs: Vec<usize>, mut known: Vec<Val<'c>>, news: &[Val<'c>]) -> Option<Self> {
        /// A longer one is no choice between two values.
        const MOST_STEPS: usize = 64;
        let place = |known: &[Val<'c>], value| known.iter().position(|&one| one == value);
        if known.iter().enumerate().any(|(at, &value)| place(&known, value) != Some(at)) {
            return None;
        }
        let (mut steps, mut pending) = (Vec::new(), news.to_vec());
        while let Some(&value) = pending.last() {
            if place(&known, value).is_some() {
                pending.pop();
                continue;
            }
            let op = structure::definition(value).filter(|&op| {
                code::is_pure(op) && op.result_count() == 1 && steps.len() < MOST_STEPS
            })?;
            let operands = structure::operands(op);
            match operands.iter().map(|&operand| place(&known, operand)).collect() {
                Some(operands) => {
                    steps.push(Step { op, operands });
                    known.push(value);
                }
                None => pending.extend(operands),
            }
        }
        let results = news.iter().map(|&new| place(&known, new)).collect::<Option<_>>()?;
        Some(Self { outputs, steps, results })
    }
}

impl Sources {
    fn of<'c>(op: Op<'c>, olds: &[Val<'c>]) -> Self {
        let own = olds
            .iter()
            .enumerate()
            .map(|(at, &old)| (structure::value_id(old), BTreeSet::from([at])));
        let mut sources = Self(own.collect());
        for inner in structure::blocks(op).flat_map(structure::ops) {
            let outputs = sources.of_op(inner);
            if !outputs.is_empty() {
                let results = structure::results(inner).into_iter().map(structure::value_id);
                sources.0.extend(results.map(|result| (result, outputs.clone())));
            }
        }
        sources
    }

    fn of_op(&self, op: Op<'_>) -> BTreeSet<usize> {
        let used = [vec![op], structure::descendants(op)]
            .concat()
            .into_iter()
            .flat_map(structure::operands);
        used.filter_map(|value| self.0.get(&structure::value_id(value)))
            .flatten()
            .copied()
            .collect()
    }

    fn is_free(&self, value: Val<'_>) -> bool {
        !self.0.contains_key(&structure::value_id(value))
    }

    /// An op's one operand that depends on an old value, and its other.
    fn sides<'c>(&self, op: Op<'c>) -> Option<[Val<'c>; 2]> {
        match structure::operands(op)[..] {
            [old, term] | [term, old] if !self.is_free(old) && self.is_free(term) => {
                Some([old, term])
            }
            _ => None,
        }
    }

    /// Spells `(old + a) + b` as `old + (a + b)`, and `c ? old + a : old` as `old + (c ? a : 0)`, in front of `end`.
    /// Gives any other value back.
    fn as_one_fold<'c>(&self, unit: &Unit<'c>, end: Op<'c>, new: Val<'c>) -> Val<'c> {
        let fold = |like: Op<'c>, operands: &[Val<'c>]| {
            let copy = structure::insert_before(end, Operation::clone(&like));
            structure::set_operands(copy, operands);
            structure::results(copy)[0]
        };
        let chain = |value: Val<'c>| {
            let op = structure::definition(value).filter(|&op| is_fold(op))?;
            let [mut old, mut term] = self.sides(op)?;
            let is_alike =
                |&inner: &Op<'c>| structure::name(inner) == structure::name(op) && is_fold(inner);
            while let Some([inner, more]) =
                structure::definition(old).filter(is_alike).and_then(|inner| self.sides(inner))
            {
                (old, term) = (inner, fold(op, &[more, term]));
            }
            Some((op, old, term))
        };
        let masked = || {
            let select =
                structure::definition(new).filter(|&op| structure::name(op) == "arith.select")?;
            let [condition, yes, no] = structure::operands(select)[..] else { return None };
            let takes_yes = structure::definition(no).is_none();
            let (changed, kept) = if takes_yes { (yes, no) } else { (no, yes) };
            let (op, old, term) =
                chain(changed).filter(|found| found.1 == kept && self.is_free(condition))?;
            let is_scalar = !old.r#type().is_vector();
            let neutral = is_scalar
                .then(|| reductions::neutral_of(unit, end, op, old))
                .flatten()
                .filter(|&neutral| neutral != old)?;
            let [yes, no] = if takes_yes { [term, neutral] } else { [neutral, term] };
            Some((op, old, code::select(end, condition, yes, no)))
        };
        chain(new).or_else(masked).map_or(new, |(op, old, term)| fold(op, &[old, term]))
    }

    /// The one value besides `old` that `new` is chosen or computed from.
    fn term<'c>(&self, old: Val<'c>, new: Val<'c>) -> Option<Val<'c>> {
        let (mut term, mut seen, mut pending) = (None, Vec::new(), vec![new]);
        while let Some(value) = pending.pop() {
            if value == old || seen.contains(&value) {
                continue;
            }
            seen.push(value);
            if self.is_free(value) {
                if term.replace(value).is_some() {
                    return None;
                }
                continue;
            }
            let op = structure::definition(value)?;
            let conditions = usize::from(structure::name(op) == "arith.select");
            pending.extend(&structure::operands(op)[conditions..]);
        }
        term.filter(|term| term.r#type() == old.r#type() && !self.is_free(new))
    }

    fn groups(&self, news: &[Val<'_>]) -> Vec<Vec<usize>> {
        let mut groups: Vec<BTreeSet<usize>> = Vec::new();
        for (output, &new) in news.iter().enumerate() {
            let mut group = self.0.get(&structure::value_id(new)).cloned().unwrap_or_default();
            group.insert(output);
            let (joined, apart) = groups.into_iter().partition(|other| !group.is_disjoint(other));
            groups = apart;
            group.extend(Vec::into_iter(joined).flatten());
            groups.push(group);
        }
        groups.into_iter().map(Vec::from_iter).collect()
    }
}

/// Whether a fold by this op may take its terms in any order.
fn is_fold(op: Op<'_>) -> bool {
    reductions::takes_any_order(op)
        || structure::name(op) == "complex.add" && reductions::allows(op, "reassoc")
}
