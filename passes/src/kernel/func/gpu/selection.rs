//! Decides whether a choice by comparisons, such as an argmax, is associative.
//!
//! Such a function sees only how its values are ordered. So it is associative if it is so for every order of
//! three values, and those are few enough to try.

use std::cmp::Ordering;

use hlolink_dialect::ir::{Op, attributes, structure};
use melior::ir::{Type, TypeLike};

/// The work grows a hundredfold with each.
const MOST_OUTPUTS: usize = 3;
/// The zeros are equal, but can be told apart.
const FLOATS: [f64; 5] = [-1.0, -0.0, 0.0, 1.0, f64::NAN];
const INTEGERS: [f64; 3] = [-1.0, 0.0, 1.0];

/// An op. Its operands count through the outputs' old values, their terms, and the results of the steps.
pub struct Step<'c> {
    pub op: Op<'c>,
    pub operands: Vec<usize>,
}

pub struct Laws {
    pub is_commutative: bool,
    /// If not, it is associative only where no value is a NaN.
    pub hold_for_nans: bool,
}

/// What an op does, on numbers that stand for values of any type. A truth is 0 or 1.
#[derive(Clone, Copy)]
enum Action {
    Truth(bool),
    And,
    Or,
    Xor,
    Select,
    /// Its result if the first is less, equal or greater, or if one is a NaN.
    Compare([bool; 4]),
    Extreme {
        is_max: bool,
        skips_nan: bool,
    },
}

type Values = [f64; MOST_OUTPUTS];

/// Gives `None` if the steps do anything but compare and choose, or are not associative.
pub fn laws(outputs: &[Type<'_>], steps: &[Step<'_>], results: &[usize]) -> Option<Laws> {
    let is_number = |one: &Type<'_>| one.is_float() || one.is_index() || one.is_integer();
    if outputs.len() > MOST_OUTPUTS || !outputs.iter().all(is_number) {
        return None;
    }
    let actions = steps.iter().map(|step| action(step.op)).collect::<Option<Vec<_>>>()?;
    if !keeps_outputs_apart(outputs.len(), steps, &actions, results) {
        return None;
    }
    let mut values = Vec::new();
    let mut join = |earlier: Values, later: Values| {
        values.clear();
        values.extend(earlier[..outputs.len()].iter().chain(&later[..outputs.len()]));
        for (step, &action) in steps.iter().zip(&actions) {
            values.push(apply(action, |at| values[step.operands[at]]));
        }
        std::array::from_fn(|at| results.get(at).map_or(0.0, |&result| values[result]))
    };
    let same = |one: Values, other: Values| one.map(f64::to_bits) == other.map(f64::to_bits);
    for hold_for_nans in [true, false] {
        let samples = samples(outputs, hold_for_nans);
        let pairs = || samples.iter().flat_map(|&a| samples.iter().map(move |&b| (a, b)));
        let is_associative = pairs().all(|(a, b)| {
            let first = join(a, b);
            samples.iter().all(|&c| {
                let last = join(b, c);
                same(join(first, c), join(a, last))
            })
        });
        if is_associative {
            let is_commutative = pairs().all(|(a, b)| same(join(a, b), join(b, a)));
            return Some(Laws { is_commutative, hold_for_nans });
        }
    }
    None
}

/// Every combination of a sample for each output.
fn samples(outputs: &[Type<'_>], has_nans: bool) -> Vec<Values> {
    let mut all = vec![Values::default()];
    for (at, output) in outputs.iter().enumerate() {
        let numbers = if output.is_float() { &FLOATS[..] } else { &INTEGERS[..] };
        let mut longer = Vec::new();
        for &number in numbers.iter().filter(|number| has_nans || !number.is_nan()) {
            for mut values in all.iter().copied() {
                values[at] = number;
                longer.push(values);
            }
        }
        all = longer;
    }
    all
}

/// Whether each output's values meet only one another, and are always ordered in the same way. Only then do
/// the samples stand for all values.
fn keeps_outputs_apart(
    count: usize,
    steps: &[Step<'_>],
    actions: &[Action],
    results: &[usize],
) -> bool {
    // The output that each value is of, or none for a truth.
    let mut owners: Vec<_> = (0..count).chain(0..count).map(Some).collect();
    let mut signs = vec![None; count];
    for (step, action) in steps.iter().zip(actions) {
        let of: Vec<_> = step.operands.iter().map(|&at| owners[at]).collect();
        let owner = match (action, &of[..]) {
            (Action::Truth(_), []) | (Action::And | Action::Or | Action::Xor, [None, None]) => None,
            (Action::Select, &[None, yes, no]) if yes == no => yes,
            (Action::Compare(_) | Action::Extreme { .. }, &[Some(one), Some(other)])
                if one == other =>
            {
                if is_signed(step.op).is_some_and(|sign| *signs[one].get_or_insert(sign) != sign) {
                    return false;
                }
                if let Action::Compare(_) = action { None } else { Some(one) }
            }
            _ => return false,
        };
        owners.push(owner);
    }
    results.iter().enumerate().all(|(output, &result)| owners[result] == Some(output))
}

fn predicate(op: Op<'_>) -> Option<i64> {
    attributes::get(op, "predicate").and_then(attributes::as_number)
}

/// How an op orders integers, if it does.
fn is_signed(op: Op<'_>) -> Option<bool> {
    match (structure::name(op), predicate(op)) {
        ("arith.maxsi" | "arith.minsi", _) | ("arith.cmpi", Some(2..=5)) => Some(true),
        ("arith.maxui" | "arith.minui", _) | ("arith.cmpi", Some(6..)) => Some(false),
        _ => None,
    }
}

fn action(op: Op<'_>) -> Option<Action> {
    // In the order of each op's predicates: the cases in which it holds, with `?` for a NaN.
    const OF_INTEGERS: [&str; 10] = ["=", "<>", "<", "<=", ">", ">=", "<", "<=", ">", ">="];
    const OF_FLOATS: [&str; 16] = [
        "", "=", ">", ">=", "<", "<=", "<>", "<=>", "=?", ">?", ">=?", "<?", "<=?", "<>?", "?",
        "<=>?",
    ];
    let compare = |table: &[&str]| {
        let cases = table.get(usize::try_from(predicate(op)?).ok()?)?;
        Some(Action::Compare(['<', '=', '>', '?'].map(|case| cases.contains(case))))
    };
    match structure::name(op).strip_prefix("arith.")? {
        "constant" => attributes::get(op, "value").and_then(attributes::as_bool).map(Action::Truth),
        "andi" => Some(Action::And),
        "ori" => Some(Action::Or),
        "xori" => Some(Action::Xor),
        "select" => Some(Action::Select),
        "cmpi" => compare(&OF_INTEGERS),
        "cmpf" => compare(&OF_FLOATS),
        name if name.starts_with("max") || name.starts_with("min") => Some(Action::Extreme {
            is_max: name.starts_with("max"),
            skips_nan: name.ends_with("numf"),
        }),
        _ => None,
    }
}

fn apply(action: Action, operand: impl Fn(usize) -> f64) -> f64 {
    let holds = |at| operand(at) != 0.0;
    match action {
        Action::Truth(truth) => truth.into(),
        Action::And => (holds(0) && holds(1)).into(),
        Action::Or => (holds(0) || holds(1)).into(),
        Action::Xor => (holds(0) != holds(1)).into(),
        Action::Select => operand(if holds(0) { 1 } else { 2 }),
        Action::Compare([less, equal, greater, unordered]) => {
            match operand(0).partial_cmp(&operand(1)) {
                Some(Ordering::Less) => less.into(),
                Some(Ordering::Equal) => equal.into(),
                Some(Ordering::Greater) => greater.into(),
                None => unordered.into(),
            }
        }
        Action::Extreme { is_max, skips_nan } => {
            let (first, second) = (operand(0), operand(1));
            let takes_first = match (first.is_nan(), second.is_nan()) {
                (true, _) => !skips_nan,
                (_, true) => skips_nan,
                _ => first.total_cmp(&second).is_gt() == is_max,
            };
            if takes_first { first } else { second }
        }
    }
}
