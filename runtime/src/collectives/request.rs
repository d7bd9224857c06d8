//! What one rank asks of a collective, in the forms that ranks compare.

use std::fmt;

use hlolink_contract::{DType, Mpi, Op};

use super::select::Route;
use crate::error::Error;
use crate::frame::{Buffer, Shape};
use crate::intern::{hash, mix};
use crate::pairing::{Description, derivative_role};

pub struct Request<'a> {
    pub call: &'a Mpi<'a>,
    pub site: &'a str,
    /// The operand's type. A barrier has none.
    pub shape: Option<Shape<'a>>,
    /// All the tensors of an allreduce that has several, with a hash of their types.
    pub fused: Option<(&'a [Buffer<'a>], u64)>,
    /// Once it is chosen.
    pub route: Option<Route>,
    /// Whether it stands for a call on device buffers as a whole.
    pub is_on_device: bool,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(call: &'a Mpi<'a>, site: &'a str, shape: Option<Shape<'a>>) -> Self {
        Self { call, site, shape, fused: None, route: None, is_on_device: false }
    }

    /// For an allreduce of several tensors.
    pub fn of_all(call: &'a Mpi<'a>, site: &'a str, all: &'a [Buffer<'a>]) -> Self {
        let add = |hash, shape: Shape<'_>| {
            // With its rank, so that a dimension cannot pass for the next tensor's element type.
            let kind = (shape.dims.len() as u64) << 8 | shape.dtype as u64;
            shape.dims.iter().fold(mix(hash, kind), |hash, &dim| mix(hash, dim as u64))
        };
        let hash = all.iter().map(Buffer::shape).fold(0, add);
        Self { fused: Some((all, hash)), ..Self::new(call, site, None) }
    }

    pub fn root(&self) -> usize {
        self.call.root as usize
    }

    /// Whether the rank gets more than zeros.
    pub fn has_result(&self, rank: usize) -> bool {
        rank == self.root() || !matches!(self.call.op, Op::Reduce | Op::Gather)
    }

    pub fn dtype(&self) -> DType {
        self.shape.map_or(DType::UI8, |shape| shape.dtype)
    }

    /// A hash of all that the ranks must agree on.
    #[inline]
    pub fn signature(&self) -> u64 {
        let Mpi { op, reduction, root, split_axis, concat_axis, derivative, .. } = *self.call;
        let mut kind = mix(
            self.fused.map_or(0, |fused| fused.1) ^ self.route.map_or(0, Route::id).rotate_left(8),
            u64::from(self.is_on_device) << 63
                | (root as u64) << 24
                | (op as u64) << 16
                | (reduction as u64) << 8
                | self.dtype() as u64,
        );
        if !derivative.is_empty() || self.call.checks_cotangents {
            kind = mix(kind, hash(derivative.as_bytes()) ^ u64::from(self.call.checks_cotangents));
        }
        // The whole shape, since equal counts can hide a transposed field.
        let dims = self.shape.map_or(&[][..], |shape| shape.dims);
        dims.iter()
            .chain(&[split_axis << 32 | concat_axis])
            .fold(kind, |hash, &word| mix(hash, word as u64))
    }

    pub fn describe(&self) -> Description {
        let tensors = self.fused.map_or(&[][..], |(all, _)| all);
        Description {
            text: self.to_string(),
            derivative: self.call.derivative.into(),
            leaves: tensors.iter().map(|buffer| buffer.shape().to_string()).collect(),
        }
    }

    /// The error for a peer that asked for something else.
    pub fn disagreement(&self, rank: usize, peer: usize, theirs: &Description) -> Error {
        self.describe().disagreement(&self.name(rank), &self.name(peer), theirs)
    }

    /// A rank of the communicator, as messages name it.
    pub fn name(&self, rank: usize) -> String {
        crate::groups::rank_name(self.call.scope, rank)
    }
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Mpi { op, reduction, root, split_axis, concat_axis, .. } = *self.call;
        let details = [
            op.reduces().then(|| format!(" {reduction}")),
            match self.fused {
                Some((all, _)) => {
                    let first: Vec<_> =
                        all.iter().take(6).map(|buffer| buffer.shape().to_string()).collect();
                    Some(format!(
                        " on {} tensors ({}{})",
                        all.len(),
                        first.join(", "),
                        if all.len() > 6 { ", ..." } else { "" }
                    ))
                }
                None => self.shape.map(|shape| format!(" on {shape}")),
            },
            op.has_root().then(|| format!(" with root {root}")),
            op.splits().then(|| format!(" split on axis {split_axis}")),
            op.joins().then(|| format!(" joined on axis {concat_axis}")),
            self.is_on_device.then(|| " on a GPU".into()),
        ];
        let details: String = details.into_iter().flatten().collect();
        write!(f, "{}{details} at {}", op.source_name(), self.site)?;
        if self.call.checks_cotangents {
            write!(f, " to compare cotangents")?;
        } else if !self.call.derivative.is_empty() {
            write!(f, " for {}", derivative_role(self.call.derivative))?;
        }
        match self.route {
            Some(Route::Scheduled(prepared)) => {
                write!(f, " (plan {}, id {:016x})", prepared.name, prepared.id)
            }
            Some(route) => write!(f, " (plan {})", route.name()),
            None => Ok(()),
        }
    }
}
