//! Puts all of a module's calls on one chain of tokens, through its loops, branches and calls.
//!
//! XLA orders only by data. Every rank compiles the same module, and so chains the calls in the same order.

use std::collections::{HashMap, HashSet};

use crate::builder::{Builder, Output, Value};
use crate::calls::Calls;
use crate::carries::Carries;
use crate::collectives::{Collective, is_collective};
use crate::groups::Placement;
use crate::proto::{Computation, Instruction, Module, Shape};
use crate::{Error, Fault, Job, site};

/// How a computation on the chain is called, which decides how it takes and gives the token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It starts the chain.
    Entry,
    /// It takes the pair of its old parameter and the token, and gives its old result.
    Condition,
    /// It takes such a pair, and gives the pair of its old result and the token.
    Body,
    /// The same.
    Branch,
    /// It takes the token as a further parameter, and gives a pair.
    Called,
}

struct Rewrite<'a> {
    module: &'a Module,
    computations: HashMap<i64, &'a Computation>,
    roles: HashMap<i64, Role>,
    /// A fault here is reported for the first collective.
    placement: Result<Placement, Fault>,
}

pub fn rewrite_computations(module: &Module, job: &Job) -> Result<Vec<Computation>, Error> {
    let rewrite = Rewrite {
        module,
        computations: module.computations.iter().map(|one| (one.id, one)).collect(),
        roles: roles(module)?,
        placement: Placement::new(&module.devices, job),
    };
    let mut output = Output::beside(&module.computations);
    for computation in &module.computations {
        match rewrite.roles.get(&computation.id) {
            Some(&role) => rewrite.computation(computation, role, &mut output)?,
            None => output.computations.push(computation.clone()),
        }
    }
    Ok(output.computations)
}

/// The computations on the chain: those that communicate, and the others of the same loop or conditional.
fn roles(module: &Module) -> Result<HashMap<i64, Role>, Error> {
    let mut callers = HashMap::<i64, usize>::new();
    for instruction in module.computations.iter().flat_map(|one| &one.instructions) {
        for &callee in &instruction.callee_ids {
            *callers.entry(callee).or_default() += 1;
        }
    }

    let mut roles = HashMap::from([(module.entry_id, Role::Entry)]);
    let mut communicating = HashSet::new();
    for computation in &module.computations {
        for instruction in &computation.instructions {
            let callees = &instruction.callee_ids;
            let holds_collective = callees.iter().any(|callee| communicating.contains(callee));
            if holds_collective || is_collective(instruction) {
                communicating.insert(computation.id);
            }
            if !holds_collective {
                continue;
            }
            let refuse = |fault: &str| unmappable(instruction, computation, module, fault.into());
            let callee_roles = match &*instruction.opcode {
                "while" => vec![Role::Body, Role::Condition],
                "conditional" => vec![Role::Branch; callees.len()],
                "call" => vec![Role::Called],
                _ => return Err(refuse("holds a collective, which hlolink cannot order there")),
            };
            // XLA has given each loop, branch and call computations of its own by now.
            if callees.iter().any(|callee| callers[callee] > 1) {
                return Err(refuse("holds a collective, and shares a computation with another op"));
            }
            roles.extend(callees.iter().copied().zip(callee_roles));
        }
    }
    Ok(roles)
}

impl Rewrite<'_> {
    fn computation(&self, old: &Computation, role: Role, output: &mut Output) -> Result<(), Error> {
        let mut builder = Builder::replacing(old, output);
        let (parameters, others): (Vec<_>, Vec<_>) =
            old.instructions.iter().partition(|instruction| instruction.opcode == "parameter");
        let mut token = take_parameters(&mut builder, &parameters, role);
        let carries = if role == Role::Body { Carries::in_body(old) } else { Carries::default() };

        for instruction in others {
            builder.metadata = instruction.metadata.clone();
            if is_collective(instruction) {
                let in_place = carries.all_reduces.contains(&instruction.id);
                let site = site::of(instruction, &old.instructions, self.module);
                let mut calls = Calls {
                    builder: &mut builder,
                    token,
                    site: &site,
                    control_predecessors: &instruction.control_predecessor_ids,
                };
                self.collective(instruction, in_place, &mut calls)
                    .map_err(|fault| unmappable(instruction, old, self.module, fault))?;
                token = calls.token;
            } else if instruction.callee_ids.iter().any(|callee| self.roles.contains_key(callee)) {
                token = pass_token_through(&mut builder, instruction, token);
            } else if carries.copies.contains(&instruction.id) {
                builder.keep(Instruction { opcode: "bitcast".into(), ..instruction.clone() });
            } else {
                builder.keep(instruction.clone());
            }
        }

        let root = match role {
            Role::Entry | Role::Condition => old.root_id,
            Role::Body | Role::Branch | Role::Called => builder.tuple(&[old.root_id, token]),
        };
        builder.finish(root);
        Ok(())
    }

    fn collective(
        &self,
        instruction: &Instruction,
        in_place: bool,
        calls: &mut Calls<'_, '_>,
    ) -> Result<(), Fault> {
        let collective = Collective {
            instruction,
            reducer: instruction.callee_ids.first().map(|id| self.computations[id]),
            placement: self.placement.as_ref()?,
            in_place,
        };
        let result = collective.replace(calls)?;
        calls.builder.hand_over(result, instruction);
        Ok(())
    }
}

/// Writes a computation's parameters, and gives the token that it starts with.
fn take_parameters(builder: &mut Builder<'_>, old: &[&Instruction], role: Role) -> Value {
    if let (Role::Condition | Role::Body | Role::Branch, &[parameter]) = (role, old) {
        let pair = builder.parameter(0, with_token(&parameter.shape));
        return unpair(builder, pair, parameter);
    }
    for &parameter in old {
        builder.keep(parameter.clone());
    }
    if role == Role::Entry {
        builder.add("after-all", Shape::token(), &[])
    } else {
        builder.parameter(old.len(), Shape::token())
    }
}

/// Writes a loop, a conditional or a call that takes the token, and gives the token after it.
fn pass_token_through(builder: &mut Builder<'_>, old: &Instruction, token: Value) -> Value {
    let mut operands = old.operand_ids.clone();
    if old.opcode == "call" {
        operands.push(token);
    } else {
        // A conditional's first operand chooses the branch.
        let first_state = usize::from(old.opcode == "conditional");
        for state in &mut operands[first_state..] {
            *state = builder.tuple(&[*state, token]);
        }
    }
    // Its other fields, such as its sharding, describe its old shape.
    let rest = Instruction {
        callee_ids: old.callee_ids.clone(),
        control_predecessor_ids: old.control_predecessor_ids.clone(),
        backend_config: old.backend_config.clone(),
        ..Instruction::default()
    };
    let pair = builder.add_with(&old.opcode, with_token(&old.shape), &operands, rest);
    unpair(builder, pair, old)
}

/// Puts a pair's first element in the place of an old instruction, and gives its token.
fn unpair(builder: &mut Builder<'_>, pair: Value, old: &Instruction) -> Value {
    let token = builder.element(pair, 1, Shape::token());
    let value = builder.element(pair, 0, Shape::clone(&old.shape));
    builder.hand_over(value, old);
    token
}

fn with_token(shape: &Shape) -> Shape {
    Shape::tuple(vec![shape.clone(), Shape::token()])
}

fn unmappable(
    instruction: &Instruction,
    within: &Computation,
    module: &Module,
    fault: Fault,
) -> Error {
    let site = site::of(instruction, &within.instructions, module);
    Error::Unmappable { site, opcode: instruction.opcode.clone(), fault }
}
