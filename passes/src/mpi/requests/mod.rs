//! Checks that each request is waited for once, and by a wait that suits it.
//!
//! It reports only what the module's text shows. The runtime checks the rest.

mod flow;

use hlolink_contract::{self as contract, Mpi, Scope, TensorType};
use hlolink_dialect::ir::{Error, Op, structure};
use hlolink_dialect::ops::{MpiCall, Tensor, mpi_op};
use melior::ir::BlockLike;
use melior::ir::operation::OperationLike;

use self::flow::{Flow, SureWait};
use crate::site::site;

/// `ops` are the module's `mpi` ops.
pub fn check<'c>(module: Op<'c>, ops: &[Op<'c>]) -> Result<(), Error<'c>> {
    let is_start = |op: &Op<'c>| mpi_op(structure::name(*op)).is_some_and(contract::Op::starts);
    let starts: Vec<_> = ops.iter().copied().filter(is_start).collect();
    if starts.is_empty() {
        return Ok(());
    }
    let flow = Flow::of(module);
    starts.into_iter().try_for_each(|op| Start { op, call: MpiCall::read(op)? }.check(&flow))
}

/// An op that gives a request.
struct Start<'c> {
    op: Op<'c>,
    call: MpiCall<'c>,
}

impl<'c> Start<'c> {
    fn check(&self, flow: &Flow<'c>) -> Result<(), Error<'c>> {
        let request = self.call.buffers.results[0].value;
        let sure = flow.sure_waits(request);
        sure.iter().try_for_each(|one| self.check_suits(one.wait))?;
        self.check_once(&sure)?;

        let Some(possible) = flow.possible_waits(request) else { return Ok(()) };
        let Some(&first) = possible.first() else {
            return Err(Error::new(self.op, "gives a request that no 'mpi.wait' waits for"));
        };
        // A branch may steer each request to the wait that suits it.
        if possible.iter().any(|&wait| self.check_suits(wait).is_ok()) {
            return Ok(());
        }
        self.check_suits(first)
    }

    fn check_once(&self, waits: &[SureWait<'c>]) -> Result<(), Error<'c>> {
        for (index, second) in waits.iter().enumerate() {
            let is_in_loop = second.user.parent_operation().is_some_and(|parent| {
                structure::name(parent) == "stablehlo.while"
                    && !is_in_same_block(second.user, self.op)
            });
            if is_in_loop {
                let fault = format!(
                    "waits on every trip of its loop for {}, which is outside the loop",
                    self.describe()
                );
                return Err(Error::new(second.user, fault));
            }
            let both_run = |first: &&SureWait<'c>| {
                is_implied_by(first.user, second.user) || is_implied_by(second.user, first.user)
            };
            if let Some(first) = waits[..index].iter().find(both_run) {
                let (start, first) = (self.describe(), site(first.wait.location()));
                let fault = format!("waits again for {start}; the first wait is at {first}");
                return Err(Error::new(second.user, fault));
            }
        }
        Ok(())
    }

    fn check_suits(&self, wait: Op<'c>) -> Result<(), Error<'c>> {
        match self.misfit(&MpiCall::read(wait)?) {
            Some((has, needs)) => {
                Err(Error::new(wait, format!("{has}, but waits for {}, {needs}", self.describe())))
            }
            None => Ok(()),
        }
    }

    /// What the wait has, and what the start needs instead.
    fn misfit(&self, wait: &MpiCall<'c>) -> Option<(String, String)> {
        let (started, waited) = (self.call.parameters(), wait.parameters());
        if comm(&started) != comm(&waited) {
            return Some((
                format!("has {}", comm(&waited)),
                format!("which has {}", comm(&started)),
            ));
        }
        let mut results = &wait.buffers.results[..];
        if waited.gives_status {
            if !started.op.receives() {
                return Some(("has 'status'".into(), "which has none".into()));
            }
            results = &results[..results.len() - 1];
        }
        let operands = self.call.tensors();
        let needs = if started.op.sends() {
            (!results.is_empty()).then(|| "which gives nothing".into())
        } else if started.op.receives() {
            let count = started.tensors;
            (results.len() != count).then(|| format!("which has tensors = {count}"))
        } else {
            (types(results) != types(operands)).then(|| format!("which reduces {}", list(operands)))
        };
        Some((format!("gives {}", list(results)), needs?))
    }

    fn describe(&self) -> String {
        format!("the '{}' at {}", structure::name(self.op), site(self.op.location()))
    }
}

/// Whether `op` runs whenever `other` does, which is so if its block holds `other` at any depth.
fn is_implied_by<'c>(op: Op<'c>, other: Op<'c>) -> bool {
    [other].into_iter().chain(structure::ancestors(other)).any(|outer| is_in_same_block(outer, op))
}

fn is_in_same_block<'c>(one: Op<'c>, other: Op<'c>) -> bool {
    one.block().map(|block| block.to_raw().ptr) == other.block().map(|block| block.to_raw().ptr)
}

fn comm(call: &Mpi<'_>) -> String {
    match call.scope {
        Scope::Named(name) => format!("the comm '{name}'"),
        Scope::World | Scope::Groups { .. } => "no comm".into(),
    }
}

fn types<'a>(tensors: &'a [Tensor<'_>]) -> Vec<&'a TensorType> {
    tensors.iter().map(|tensor| &tensor.r#type).collect()
}

fn list(tensors: &[Tensor<'_>]) -> String {
    let names: Vec<_> = types(tensors).into_iter().map(TensorType::to_string).collect();
    format!("({})", names.join(", "))
}
