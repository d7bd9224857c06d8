//! Checks an op of the `mpi` dialect against its row in the contract's table of ops.

#![forbid(unsafe_code)]

use hlolink_contract::{
    self as contract, DType, Mpi, Operands, Results, Scope, TensorType, as_blocks,
};

use super::mpi_attributes::{self, Groups, Tags};
use super::{Buffers, Tensor, text};
use crate::ir::{Error, Op, structure};

/// A valid `mpi` op.
#[derive(Debug)]
pub struct MpiCall<'c> {
    pub buffers: Buffers<'c>,
    call: Mpi<'c>,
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
        Operands::None => 0,
        Operands::One => 1,
        Operands::Several if op.is_batch() => {
            let lists_of_peers = if results == 0 { 1 } else { 2 };
            operands.saturating_sub(lists_of_peers).max(1)
        }
        Operands::Several => operands.max(1),
    }
}

impl<'c> MpiCall<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let kind = mpi_op(structure::name(op)).ok_or_else(|| Error::new(op, "has no lowering"))?;
        let mut read = Self {
            buffers: Buffers::read(op)?,
            call: mpi_attributes::parameters(op, kind)?,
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
        read.check().map_err(|fault| Error::new(op, fault))?;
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
        let (send_tags, recv_tags) = (&self.tags.sent, &self.tags.received);
        Mpi { scope, hints: self.hints.as_deref(), send_tags, recv_tags, ..self.call }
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

    /// How many operands the op reads: its tensors, its destination and its source.
    fn operand_count(&self) -> usize {
        self.tensor_count() + usize::from(self.call.op.sends()) + usize::from(self.reads_source())
    }

    /// With `any_source` an op may still have a source, which the runtime does not get.
    fn drop_unread_source(&mut self) {
        if self.call.any_source && self.buffers.operands.len() == self.operand_count() + 1 {
            self.buffers.operands.pop();
        }
    }

    fn check(&self) -> Result<(), String> {
        self.check_counts()?;
        let (tensors, peers) = self.buffers.operands.split_at(self.tensor_count());
        if self.call.op.is_batch() {
            let counts = [tensors.len(), self.buffers.results.len()];
            peers.iter().zip(counts).try_for_each(|(list, count)| check_peers(list, count))?;
        } else {
            peers.iter().try_for_each(check_number)?;
        }
        self.check_reduction(tensors)?;
        self.check_results(tensors)?;
        self.check_groups()
    }

    fn check_counts(&self) -> Result<(), String> {
        let (has, gives) = (self.buffers.operands.len(), self.buffers.results.len());
        let operands = self.operand_count();
        let results = match self.call.op.facts().results {
            Results::None => 0,
            Results::InPlace => self.tensor_count(),
            Results::Blocks { .. } | Results::Number => 1,
            // The second is the status.
            Results::Received => gives.clamp(1, 2),
            Results::Batch | Results::Declared => gives,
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
                check_blocks(&self.call, &tensors[0].r#type, &results[0].r#type)
            }
            Results::Received => results.get(1).map_or(Ok(()), check_status),
            Results::Number => check_number(&results[0]),
            Results::None | Results::Batch | Results::Declared => Ok(()),
        }
    }

    /// Checks here what the runtime would, where the groups say how many ranks there are.
    fn check_groups(&self) -> Result<(), String> {
        let Mpi { op, root, .. } = self.call;
        for &size in self.groups.iter().flat_map(|groups| &groups.sizes) {
            // C18
            if root >= size {
                return Err(format!("has root {root}, but a group of {size} ranks"));
            }
            // C19
            if op.splits() || op.joins() {
                let from = &self.buffers.operands[0].r#type;
                let to = &self.buffers.results[0].r#type;
                if !self.call.fits(&from.dims, &to.dims, size) {
                    return Err(format!(
                        "cannot take '{from}' to '{to}' in a group of {size} ranks"
                    ));
                }
            }
        }
        Ok(())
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

fn check_blocks(call: &Mpi<'_>, from: &TensorType, to: &TensorType) -> Result<(), String> {
    // C14
    let axis = call.split_axis.max(call.concat_axis);
    if axis as usize >= as_blocks(&from.dims).len() {
        return Err(format!("has axis {axis}, which '{from}' lacks"));
    }
    // C15
    let ranks = call.implied_ranks(&from.dims, &to.dims).unwrap_or(1).max(1);
    if from.dtype != to.dtype || !call.fits(&from.dims, &to.dims, ranks) {
        return Err(format!("cannot take '{from}' to '{to}' on any number of ranks"));
    }
    Ok(())
}
