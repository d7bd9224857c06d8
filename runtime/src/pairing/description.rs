//! A collective in words, which a rank gives a peer so that a message can show both sides.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// What to say when a call that came about by differentiation has no partner.
pub const ONE_SIDED_DERIVATIVE: &str = "only some ranks differentiate this call. Have every rank apply \
    the same jvp or grad, with the call's operand depending on the differentiated input (choose with \
    jnp.where and not with if, or give a receive depends_on), or put stop_gradient on the operand on every rank. To \
    pair a gradient with plain calls, make them in the rule of a custom_vjp";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// `mpi.reduce sum on tensor<2xf32> with root 0 at main.mlir:9:3 (plan mpi)`.
    pub text: String,
    /// As the contract spells it.
    pub derivative: String,
    /// The types of a call that has several tensors. `text` has only the first few.
    pub leaves: Vec<String>,
}

impl Description {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it holds only strings")
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let unknown = || Self { text: "something else".into(), ..Self::default() };
        serde_json::from_slice(bytes).unwrap_or_else(|_| unknown())
    }

    /// The error for a peer that asked for something else. Both ranks come by their names.
    pub fn disagreement(&self, rank: &dyn Display, peer: &dyn Display, theirs: &Self) -> Error {
        let mut message = format!(
            "the ranks disagree: {rank} calls {}, but {peer} calls {}",
            self.text, theirs.text
        );
        let mut leaves = self.leaves.iter().zip(&theirs.leaves).enumerate();
        if let Some((index, (own, other))) = leaves.find(|(_, (own, other))| own != other) {
            message += &format!(
                "; they first differ at leaf {index}, counting from 0, which is {own} on {rank} and {other} on {peer}"
            );
        }
        if self.derivative != theirs.derivative {
            message += &format!("; {ONE_SIDED_DERIVATIVE}");
        }
        Error::Mismatch(message)
    }
}

/// What a call moves, by the last step of differentiation that made it.
pub fn derivative_role(derivative: &str) -> &'static str {
    match derivative.trim_end_matches('p').chars().last() {
        Some('t') => "a tangent",
        Some(_) => "a cotangent",
        None if derivative.is_empty() => "a plain value",
        None => "a value that is being differentiated",
    }
}
