//! The collectives that have a reducer. One that is a named reduction becomes that, and any other is kept.

use hlolink_contract::Reduction;
use hlolink_dialect::ir::{Block, Error, Val, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Type, ValueLike};

use super::site::{Named, Operands, Site};
use crate::build;
use crate::stablehlo::fill_region;

pub fn all_reduce<'c>(site: &Site<'_, 'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
    let operands = Operands { tensors: site.tensors()?, roots: Vec::new() };
    Reducing::read(site, "mpi.allreduce", &[])?.apply(operands)
}

pub fn reduce<'c>(site: &Site<'_, 'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
    Reducing::read(site, "mpi.reduce", &[])?.apply(site.tensors_and_roots()?)
}

pub fn reduce_scatter<'c>(site: &Site<'_, 'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
    let operands = Operands { tensors: site.tensors()?, roots: Vec::new() };
    Reducing::read(site, "mpi.reduce_scatter", &[("axis", "scatter_dimension")])?.apply(operands)
}

/// The `mpi` op that stands for one of them.
struct Reducing<'a, 'c> {
    site: &'a Site<'a, 'c>,
    name: &'static str,
    named: Named<'c>,
    reducer: Block<'c>,
}

impl<'a, 'c> Reducing<'a, 'c> {
    fn read(
        site: &'a Site<'a, 'c>,
        name: &'static str,
        axes: &[(&'static str, &str)],
    ) -> Result<Self, Error<'c>> {
        let reducer = site.op.regions().next().and_then(structure::only_block);
        let reducer = reducer.filter(|&block| structure::ops(block).next().is_some());
        let reducer =
            reducer.ok_or_else(|| Error::new(site.op, "must have a reducer of one block"))?;
        Ok(Self { site, name, named: site.attributes(axes)?, reducer })
    }

    fn apply(&self, Operands { tensors, roots }: Operands<'c>) -> Result<Vec<Val<'c>>, Error<'c>> {
        let results = self.site.result_types();
        // The results have the reducer's element type, which may be wider than the operands'.
        let widen = |(tensor, &result): (Val<'c>, &Type<'c>)| {
            let wide = types::shape(result)
                .and_then(|(_, element)| types::with_element(tensor.r#type(), element));
            self.site.at().convert(tensor, wide.unwrap_or(tensor.r#type()))
        };
        let tensors: Vec<_> = tensors.into_iter().zip(&results).map(widen).collect();

        // A reducer of two values is for each tensor alone. One of more takes all tensors together.
        let is_joint = self.reducer.argument_count() != 2;
        if is_joint && !roots.is_empty() {
            let fault = "has a root for each operand, so its reducer must take two values";
            return Err(Error::new(self.site.op, fault));
        }
        let reduction = self.named_reduction(&tensors);
        if is_joint || (reduction.is_some() && self.name == "mpi.allreduce") {
            return Ok(self.insert(&tensors, &results, reduction));
        }
        let alone = |index: usize| {
            let mut operands = vec![tensors[index]];
            operands.extend(roots.get(index));
            self.insert(&operands, &results[index..=index], reduction)
        };
        Ok((0..tensors.len()).flat_map(alone).collect())
    }

    fn insert(
        &self,
        operands: &[Val<'c>],
        results: &[Type<'c>],
        reduction: Option<Reduction>,
    ) -> Vec<Val<'c>> {
        let (old, mut named) = (self.site.op, self.named.clone());
        if let Some(reduction) = reduction {
            named.push(("reduction", attributes::string(old.context(), &reduction.to_string())));
            return structure::results(build::insert(old, self.name, operands, results, &named));
        }
        let new = self.site.at().with_regions(self.name, operands, results, &named, 1);
        let taken = structure::types(&structure::arguments(self.reducer));
        fill_region(new, 0, &taken, |at, values| {
            build::inline_copy(at.0, self.reducer, values, self.site.rewriter)
        });
        structure::results(new)
    }

    /// Recognises a reducer that is one op on its two arguments, if the runtime has that for these tensors.
    fn named_reduction(&self, tensors: &[Val<'c>]) -> Option<Reduction> {
        let (arguments, ops) =
            (structure::arguments(self.reducer), Vec::from_iter(structure::ops(self.reducer)));
        let (&[a, b], &[step, end]) = (&arguments[..], &ops[..]) else { return None };
        let is_plain = [[a, b], [b, a]].iter().any(|pair| structure::operands(step) == pair)
            && structure::operands(end) == structure::results(step);
        let name = structure::name(step).strip_prefix("stablehlo.").filter(|_| is_plain)?;
        let reduction = hlolink_grid::reduction_of(name)?;
        let mut known = tensors.iter().flat_map(|tensor| types::static_tensor(tensor.r#type()));
        known.all(|tensor| reduction.applies_to(tensor.dtype)).then_some(reduction)
    }
}
