//! Chooses a plan for a call, from what is the same on every rank.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hlolink_cache::Cache;
use hlolink_contract::DType;

use crate::{Algorithm, Checked, Collective, Error, Plan};

/// A call, as selectors see it.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub collective: Collective,
    pub ranks: usize,
    /// The most on any node.
    pub ranks_per_node: usize,
    pub dtype: DType,
    /// Of an allgather's output, or else of the input.
    pub bytes: u64,
    pub in_place: bool,
    pub root: usize,
    /// Whether the order of a reduction changes its bits.
    pub is_inexact: bool,
    /// A JSON object of strings.
    pub hints: &'a str,
}

/// A way to run a collective.
#[derive(Clone)]
pub enum Choice {
    Mpi,
    BuiltIn(Algorithm),
    Plan(Arc<Checked>),
}

/// Gives the index of one of the choices that fit, or `None` to leave it to the default.
pub type Selector = Box<dyn Fn(&Request<'_>, &[Choice]) -> Option<usize> + Send>;

#[derive(Default)]
pub struct Registry {
    plans: Vec<Arc<Checked>>,
    selector: Option<Selector>,
    /// What each path, and each name in the cache, has turned out to be.
    found: BTreeMap<String, Vec<Arc<Checked>>>,
}

impl Choice {
    pub fn name(&self) -> &str {
        match self {
            Self::Mpi => "mpi",
            Self::BuiltIn(algorithm) => algorithm.into(),
            Self::Plan(checked) => &checked.plan.name,
        }
    }
}

impl Checked {
    /// A plan runs in place or not, whichever it was written for.
    pub fn fits(&self, request: &Request<'_>) -> bool {
        let plan = &self.plan;
        (self.collective, plan.ranks()) == (request.collective, request.ranks)
            && plan.ranks_per_node.is_none_or(|count| count == request.ranks_per_node)
            && (plan.min_message_size..=plan.max_message_size).contains(&request.bytes)
            && (self.collective != Collective::Broadcast || plan.root == request.root)
            && (self.has_one_order || !request.is_inexact)
    }
}

impl Registry {
    pub const fn new() -> Self {
        Self { plans: Vec::new(), selector: None, found: BTreeMap::new() }
    }

    pub fn register(&mut self, plan: Checked) {
        self.plans.push(plan.into());
    }

    pub fn set_selector(&mut self, selector: Option<Selector>) {
        self.selector = selector;
    }

    /// All that a name stands for: `mpi`, a built-in algorithm, registered plans, a JSON file, or
    /// plans in the cache.
    pub fn named(&mut self, name: &str) -> Result<Vec<Choice>, Error> {
        let known: Vec<_> = self.choices().filter(|choice| choice.name() == name).collect();
        if !known.is_empty() {
            return Ok(known);
        }
        if !self.found.contains_key(name) {
            let plans = match Path::new(name) {
                path if path.is_file() || name.contains('/') || name.ends_with(".json") => {
                    vec![Plan::read(path)?]
                }
                _ => Plan::cached(&Cache::from_environment(), Some(name)),
            };
            if plans.is_empty() {
                let names: Vec<_> = self.choices().map(|choice| choice.name().to_owned()).collect();
                return Err(Error::Invalid(format!(
                    "must be a JSON file, a plan in the cache, or one of {}",
                    names.join(", ")
                )));
            }
            self.found.insert(
                name.into(),
                plans
                    .into_iter()
                    .map(|plan| plan.check().map(Arc::new))
                    .collect::<Result<_, _>>()?,
            );
        }
        Ok(self.found[name].iter().cloned().map(Choice::Plan).collect())
    }

    /// Asks the `forced` name, then the selector, then the registered plans' tags. Gives `None` if
    /// none of them has an answer that fits.
    pub fn choose(
        &mut self,
        request: &Request<'_>,
        forced: Option<&str>,
    ) -> Result<Option<Choice>, Error> {
        let fits =
            |choice: &Choice| !matches!(choice, Choice::Plan(checked) if !checked.fits(request));
        if let Some(choice) =
            forced.map(|name| self.named(name)).transpose()?.into_iter().flatten().find(fits)
        {
            return Ok(Some(choice));
        }
        let choices: Vec<_> = self.choices().filter(fits).collect();
        if let Some(index) = self.selector.as_ref().and_then(|selector| selector(request, &choices))
        {
            let count = choices.len();
            let chosen = choices.into_iter().nth(index).map(Some);
            return chosen.ok_or_else(|| {
                Error::Invalid(format!("the selector chose number {index} of {count}"))
            });
        }
        let hints: BTreeMap<String, String> =
            serde_json::from_str(request.hints).unwrap_or_default();
        let is_wanted =
            |plan: &Plan| plan.tags.iter().all(|(key, value)| hints.get(key) == Some(value));
        let wanted =
            self.plans.iter().filter(|checked| checked.fits(request) && is_wanted(&checked.plan));
        Ok(wanted.max_by_key(|checked| checked.plan.tags.len()).cloned().map(Choice::Plan))
    }

    /// The newest registered plans come first.
    fn choices(&self) -> impl Iterator<Item = Choice> {
        let built_in = Algorithm::ALL.iter().copied().map(Choice::BuiltIn);
        self.plans.iter().rev().cloned().map(Choice::Plan).chain(built_in).chain([Choice::Mpi])
    }
}
