//! Checks an op of the `mpi` dialect against its row in the contract's table of ops.

#![forbid(unsafe_code)]

use hlolink_contract::{
    self as contract, DType, Family, Mpi, Operands, Results, Scope, TensorType,
};

use super::mpi_attributes::{self, Counts, Groups, Tags};
use super::{Buffers, Reducer, Tensor, mpi_blocks, text};
use crate::ir::{Error, Op, attributes, structure};

/// A valid `mpi` op.
#[derive(Debug)]
pub struct MpiCall<'c> {
    pub buffers: Buffers<'c>,
    /// What a collective has in place of a named reduction. No call of the runtime can stand for such an op.
    pub reducer: Option<Reducer<'c>>,
    call: Mpi<'c>,
    counts: Counts,
    groups: Option<Groups>,
    hints: Option<String>,
    /// Empty unless it is a batch.
    tags: Tags,
}

/// What the MLIR op of this name does, if it is in our `mpi` dialect.
pub fn mpi_op(name: &str) -> Option<contract::Op> {
    name.strip_prefix("mpi.")?.parse().ok().filter(|&op| !contract::Op::is_kernel(op))
}

/// How many of an op's operands are its tensors, if it has so many operands and results apart from its token.
pub fn tensor_count(op: contract::Op, operands: usize, results: usize) -> usize {
    match op.facts().operands {
        Operands::None | Operands::Request => 0,
        Operands::One => 1,
        Operands::Several if op.is_batch() => {
            let lists_of_peers = if results == 0 { 1 } else { 2 };
            operands.saturating_sub(lists_of_peers).max(1)
        }
        Operands::Several if op.sends() => operands.saturating_sub(1).max(1),
        // Each tensor has a result, so a last operand with none is the root.
        Operands::Several if op.has_root() && results > 0 && operands == results + 1 => results,
        Operands::Several => operands.max(1),
    }
}

impl<'c> MpiCall<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let kind = mpi_op(structure::name(op)).ok_or_else(|| Error::new(op, "has no lowering"))?;
        let mut read = Self {
            buffers: Buffers::read(op)?,
            reducer: None,
            call: mpi_attributes::parameters(op, kind)?,
            counts: mpi_attributes::counts(op, kind)?,
            groups: mpi_attributes::groups(op)?,
            hints: mpi_attributes::hints(op)?,
            tags: Tags::default(),
        };
        if let Some(name) = text(op, "comm")? {
            // C17
            if read.groups.is_some() {
                return Err(Error::new(op, "can have 'groups' or 'comm', but not both"));
            }
            read.call.scope = Scope::Named(name);
        }
        read.drop_unread_source();
        if read.root_operand().is_some() {
            // C37
            if attributes::get(op, "root").is_some() {
                let fault = "can have a root as an operand or as an attribute, but not both";
                return Err(Error::new(op, fault));
            }
            read.call.root = Mpi::ROOT_OPERAND;
        }
        read.check_arity().map_err(|fault| Error::new(op, fault))?;
        if kind.takes_tensor() {
            read.call = read.call.on_tensors(read.tensor_count());
        }
        if kind.reduces() && kind.facts().family == Family::Collective {
            read.reducer = Reducer::read(op, read.tensors())?;
        }
        read.check_types().map_err(|fault| Error::new(op, fault))?;
        if kind.is_batch() {
            read.tags = mpi_attributes::tags(op, read.tensor_count(), read.buffers.results.len())?;
        }
        Ok(read)
    }

    pub fn parameters(&self) -> Mpi<'_> {
        let scope = match &self.groups {
            Some(Groups { ranks, sizes }) => Scope::Groups { ranks, sizes },
            None => self.call.scope,
        };
        Mpi {
            scope,
            hints: self.hints.as_deref(),
            send_tags: &self.tags.sent,
            recv_tags: &self.tags.received,
            split_counts: &self.counts.split,
            concat_counts: &self.counts.concat,
            ..self.call
        }
    }

    /// The operands that are data.
    pub fn tensors(&self) -> &[Tensor<'c>] {
        &self.buffers.operands[..self.tensor_count()]
    }

    /// The root, if it is known only at run time.
    pub fn root_operand(&self) -> Option<&Tensor<'c>> {
        if self.call.op.has_root() { self.buffers.operands.get(self.tensor_count()) } else { None }
    }

    fn tensor_count(&self) -> usize {
        tensor_count(self.call.op, self.buffers.operands.len(), self.buffers.results.len())
    }

    fn reads_source(&self) -> bool {
        if self.call.op.is_batch() {
            return !self.buffers.results.is_empty();
        }
        self.call.op.receives() && !self.call.any_source
    }

    /// How many operands the op must have: its tensors, its root, its destination and its source.
    fn operand_count(&self) -> usize {
        if self.call.op.waits() {
            return self.buffers.operands.len().max(1);
        }
        let ranks = [self.call.takes_root_operand(), self.call.op.sends(), self.reads_source()];
        self.tensor_count() + ranks.into_iter().filter(|&has| has).count()
    }

    /// With `any_source` an op may still have a source, which the runtime does not get.
    fn drop_unread_source(&mut self) {
        if self.call.any_source && self.buffers.operands.len() == self.operand_count() + 1 {
            self.buffers.operands.pop();
        }
    }

    fn check_types(&self) -> Result<(), String> {
        let (tensors, others) = self.buffers.operands.split_at(self.tensor_count());
        if self.call.op.is_batch() {
            let counts = [tensors.len(), self.buffers.results.len()];
            others.iter().zip(counts).try_for_each(|(list, count)| check_peers(list, count))?;
        } else if self.call.op.waits() {
            check_request(&others[0])?;
        } else {
            others.iter().try_for_each(check_number)?;
        }
        if self.reducer.is_none() {
            self.check_reduction(tensors)?;
        }
        self.check_results(tensors)?;
        self.check_root()
    }

    fn check_arity(&self) -> Result<(), String> {
        let (has, gives) = (self.buffers.operands.len(), self.buffers.results.len());
        let operands = self.operand_count();
        let results = match self.call.op.facts().results {
            Results::None => 0,
            Results::InPlace | Results::Blocks { .. } => self.tensor_count(),
            Results::Number | Results::Request => 1,
            // The second is the status.
            Results::Received => gives.clamp(1, 2),
            Results::Awaited if self.call.gives_status => gives.max(1),
            Results::Awaited | Results::Batch | Results::Declared => gives,
        };
        // C21
        if self.reads_source() && !self.call.op.is_batch() && has + 1 == operands {
            return Err("needs 'from' and a source, or the attribute 'any_source'".into());
        }
        // C8
        if (has, gives) != (operands, results) {
            return Err(format!(
                "expects {operands} operands and {results} results, got {has} and {gives}"
            ));
        }
        Ok(())
    }

    /// Checks C11.
    fn check_reduction(&self, tensors: &[Tensor<'c>]) -> Result<(), String> {
        let Mpi { op, reduction, .. } = self.call;
        for dtype in tensors.iter().map(|tensor| tensor.r#type.dtype) {
            if op.reduces() && !reduction.applies_to(dtype) {
                return Err(format!("cannot reduce {dtype} with '{reduction}'"));
            }
        }
        Ok(())
    }

    fn check_results(&self, tensors: &[Tensor<'c>]) -> Result<(), String> {
        let results = &self.buffers.results;
        match self.call.op.facts().results {
            Results::InPlace => check_same_types(tensors, results),
            Results::Blocks { .. } => {
                mpi_blocks::check(&self.parameters(), tensors, results, self.group_sizes())
            }
            Results::Received => results.get(1).map_or(Ok(()), check_status),
            Results::Awaited if self.call.gives_status => {
                results.last().map_or(Ok(()), check_status)
            }
            Results::Number => check_number(&results[0]),
            Results::Request => check_request(&results[0]),
            Results::None | Results::Awaited | Results::Batch | Results::Declared => Ok(()),
        }
    }

    /// Checks C18.
    fn check_root(&self) -> Result<(), String> {
        let root = self.call.root;
        match self.group_sizes().iter().find(|&&size| root >= size) {
            Some(size) => Err(format!("has root {root}, but a group of {size} ranks")),
            None => Ok(()),
        }
    }

    fn group_sizes(&self) -> &[i64] {
        self.groups.as_ref().map_or(&[], |groups| &groups.sizes)
    }
}

/// Checks C9.
fn check_number(Tensor { r#type, .. }: &Tensor<'_>) -> Result<(), String> {
    let scalar = TensorType { dtype: DType::I32, dims: vec![] };
    if *r#type != scalar {
        return Err(format!("expects '{scalar}' for a rank or a size, got '{type}'"));
    }
    Ok(())
}

/// Checks C40.
fn check_request(Tensor { r#type, .. }: &Tensor<'_>) -> Result<(), String> {
    let request = TensorType { dtype: DType::I32, dims: vec![] };
    if *r#type != request {
        return Err(format!("expects '{request}' for a request, got '{type}'"));
    }
    Ok(())
}

/// Checks C35.
fn check_peers(Tensor { r#type, .. }: &Tensor<'_>, count: usize) -> Result<(), String> {
    let list = TensorType { dtype: DType::I32, dims: vec![count as i64] };
    if *r#type != list {
        return Err(format!("expects '{list}' for the peers of {count} messages, got '{type}'"));
    }
    Ok(())
}

/// Checks C23.
fn check_status(Tensor { r#type, .. }: &Tensor<'_>) -> Result<(), String> {
    let status = TensorType { dtype: DType::I32, dims: vec![2] };
    if *r#type != status {
        return Err(format!("expects '{status}' for the status, got '{type}'"));
    }
    Ok(())
}

/// Checks C12.
fn check_same_types(operands: &[Tensor<'_>], results: &[Tensor<'_>]) -> Result<(), String> {
    if operands.iter().zip(results).any(|(from, to)| from.r#type != to.r#type) {
        return Err("expects its results to have its operands' types".into());
    }
    Ok(())
}
