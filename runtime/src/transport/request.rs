//! What one rank asks of a collective, in the forms that ranks compare.

#![forbid(unsafe_code)]

use std::fmt;

use hlolink_contract::{Collective, DType, Mpi, as_blocks};

use super::route::Route;
use crate::buffer::{Buffer, Shape};
use crate::error::Result;
use crate::hash::{hash, mix};
use crate::pairing::{Description, derivative_role};
use crate::reduce::{self, Combine};

/// How many of a call's tensors a message lists.
const MOST_LISTED: usize = 6;

#[derive(Clone)]
pub struct Request<'a> {
    pub collective: Collective,
    pub call: &'a Mpi<'a>,
    pub site: &'a str,
    /// The operand's type. A barrier has none.
    pub shape: Option<Shape<'a>>,
    /// Several tensors that travel as one, with a hash of their types.
    fused: Option<(&'a [Buffer<'a>], u64)>,
    /// Once it is chosen.
    pub route: Option<Route>,
    /// Whether it stands for a call on device buffers as a whole.
    pub is_on_device: bool,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(collective: Collective, call: &'a Mpi<'a>, site: &'a str) -> Self {
        Self { collective, call, site, shape: None, fused: None, route: None, is_on_device: false }
    }

    /// The same call on a tensor of this type.
    #[inline]
    pub fn on(self, shape: Shape<'a>) -> Self {
        Self { shape: Some(shape), ..self }
    }

    /// The same call on several tensors.
    pub fn on_all(self, all: &'a [Buffer<'a>]) -> Self {
        let hash = all.iter().fold(0, |hash, tensor| Shape::hashed_into(hash, &tensor.shape()));
        Self { fused: Some((all, hash)), ..self }
    }

    pub fn root(&self) -> usize {
        self.call.root as usize
    }

    /// Whether a rank's operand is read.
    #[inline]
    pub fn sends(&self, rank: usize) -> bool {
        self.call.op.facts().senders.include(rank, self.root())
    }

    /// Whether a rank gets more than zeros.
    #[inline]
    pub fn receives(&self, rank: usize) -> bool {
        self.call.op.facts().receivers.include(rank, self.root())
    }

    /// The loop that reduces its elements.
    #[inline]
    pub fn combine(&self) -> Result<Combine> {
        reduce::select(self.dtype(), self.call.reduction)
    }

    pub fn dtype(&self) -> DType {
        self.shape.map_or(DType::UI8, |shape| shape.dtype)
    }

    /// A hash of all that the ranks must agree on.
    #[inline(always)]
    pub fn signature(&self) -> u64 {
        let Mpi { op, reduction, root, split_axis, concat_axis, derivative, .. } = *self.call;
        let mut kind = mix(
            self.fused.map_or(0, |fused| fused.1)
                ^ self.route.as_ref().map_or(0, Route::id).rotate_left(8),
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
        let shaped = if self.call.is_uneven() || self.call.tensors != 1 {
            self.hash_shared_lengths(kind, dims)
        } else {
            dims.iter().fold(kind, |hash, &dim| mix(hash, dim as u64))
        };
        mix(shaped, (split_axis << 32 | concat_axis) as u64)
    }

    pub fn describe(&self) -> Description {
        let tensors = self.fused.map_or(&[][..], |(all, _)| all);
        Description {
            text: self.to_string(),
            derivative: self.call.derivative.into(),
            leaves: tensors.iter().map(|buffer| buffer.shape().to_string()).collect(),
        }
    }

    /// Adds its count of tensors, and those of its counts and dimensions that all ranks have alike.
    #[inline(never)]
    fn hash_shared_lengths(&self, kind: u64, dims: &[i64]) -> u64 {
        let call = self.call;
        let is_own = |axis| call.is_uneven() && call.op.joins() && axis as i64 == call.concat_axis;
        let add = |hash, &length: &i64| mix(hash, length as u64);
        let mut hash = mix(kind, (call.tensors as u64) << 1 | u64::from(call.is_uneven()));
        for (axis, dim) in as_blocks(dims).iter().enumerate() {
            hash = add(hash, if is_own(axis) { &-1 } else { dim });
        }
        if call.has_own_counts() {
            return hash;
        }
        call.split_counts.iter().chain(call.concat_counts).fold(hash, add)
    }

    fn write_tensors(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.fused, self.shape) {
            (Some((all, _)), _) => {
                let first = all.iter().take(MOST_LISTED).map(|buffer| buffer.shape().to_string());
                let listed = first.collect::<Vec<_>>().join(", ");
                let rest = if all.len() > MOST_LISTED { ", ..." } else { "" };
                write!(f, " on {} tensors ({listed}{rest})", all.len())
            }
            (None, Some(shape)) => write!(f, " on {shape}"),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Mpi { op, reduction, root, split_axis, concat_axis, derivative, .. } = *self.call;
        write!(f, "{}", op.source_name())?;
        if op.reduces() {
            write!(f, " {reduction}")?;
        }
        self.write_tensors(f)?;
        if self.call.tensors > self.fused.map_or(1, |(all, _)| all.len()) {
            write!(f, " of its {} tensors", self.call.tensors)?;
        }
        if op.has_root() {
            write!(f, " with root {root}")?;
        }
        if op.splits() {
            write!(f, " split on axis {split_axis}")?;
            write_counts(f, self.call.split_counts)?;
        }
        if op.joins() {
            write!(f, " joined on axis {concat_axis}")?;
            write_counts(f, self.call.concat_counts)?;
        }
        if self.is_on_device {
            write!(f, " on a GPU")?;
        }
        write!(f, " at {}", self.site)?;
        if self.call.checks_cotangents {
            write!(f, " to compare cotangents")?;
        } else if !derivative.is_empty() {
            write!(f, " for {}", derivative_role(derivative))?;
        }
        match &self.route {
            Some(Route::Plan(prepared)) => {
                write!(f, " (plan {}, id {:016x})", prepared.name, prepared.id)
            }
            Some(route) => write!(f, " (plan {})", route.name()),
            None => Ok(()),
        }
    }
}

fn write_counts(f: &mut fmt::Formatter<'_>, counts: &[i64]) -> fmt::Result {
    if counts.is_empty() { Ok(()) } else { write!(f, " with the counts {counts:?}") }
}
