//! Copies a `kernel.func`, with all that it uses, out of its module.

use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Location, Module, Operation, ValueLike};

use crate::site;
use crate::symbols::{Symbols, references};

pub struct Extract<'c> {
    /// A module whose first op is the kernel. In place of a location each op has an index into the
    /// lists below, so moving a kernel or its file does not change these bytes.
    pub bytecode: Vec<u8>,
    pub locations: Vec<Location<'c>>,
    /// The same as messages give them, if the kernel can fail at run time.
    pub sites: Vec<String>,
}

const DIALECTS: [&str; 13] = [
    "affine",
    "arith",
    "bufferization",
    "cf",
    "complex",
    "func",
    "index",
    "linalg",
    "math",
    "memref",
    "scf",
    "tensor",
    "vector",
];
const OTHER_OPS: [&str; 3] = ["kernel.func", "kernel.return", "ub.poison"];
/// These need what a kernel does not have, such as a printing library, or have no lowering.
const REFUSED_OPS: [&str; 7] = [
    "tensor.gather",
    "tensor.scatter",
    "func.call_indirect",
    "func.constant",
    "vector.print",
    "vector.vscale",
    "memref.dma_start",
];

/// How deep calls and the regions around them may nest. Inlining them takes cubic time, and recurses.
const MOST_LEVELS: usize = 512;

const ORIGIN: &str = "origin";

impl<'c> Extract<'c> {
    pub fn of(kernel: Op<'c>, symbols: &Symbols<'c>, checked: bool) -> Result<Self, Error<'c>> {
        let context = kernel.context();
        // SAFETY: the reference does not outlive `context`, which is on this frame.
        let marker = |index| Location::new(unsafe { context.to_ref() }, ORIGIN, index, 0);
        let module = Module::new(marker(0));
        for op in with_all_it_uses(kernel, symbols)? {
            module.body().append_operation(Operation::clone(&op));
        }
        // SAFETY: `module` outlives these handles.
        let copy: Op<'c> = unsafe { Op::from_raw(module.as_operation().to_raw()) };
        let ops = structure::descendants(copy);
        ops.iter().try_for_each(|&op| check(op))?;
        let locations: Vec<_> = ops.iter().map(|op| op.location()).collect();
        for (index, &op) in ops.iter().enumerate() {
            let marker = marker(index).to_raw();
            // SAFETY: the op and its blocks' arguments are live, and of the marker's context.
            unsafe {
                mlir_sys::mlirOperationSetLocation(op.to_raw(), marker);
                for argument in structure::blocks(op).flat_map(structure::arguments) {
                    mlir_sys::mlirBlockArgumentSetLocation(argument.to_raw(), marker);
                }
            }
        }
        let can_fail = checked || ops.iter().any(|&op| structure::name(op) == "cf.assert");
        let sites =
            locations.iter().filter(|_| can_fail).map(|&location| site::site(location)).collect();
        Ok(Self { bytecode: copy.write_bytecode(), locations, sites })
    }
}

/// The index that a location in the copy stands for.
pub fn origin(location: Location<'_>) -> Option<usize> {
    site::position(location).filter(|(file, ..)| file == ORIGIN).map(|(_, index, _)| index)
}

fn with_all_it_uses<'c>(kernel: Op<'c>, symbols: &Symbols<'c>) -> Result<Vec<Op<'c>>, Error<'c>> {
    // Each with the calls and regions on the first way to it.
    let mut used = vec![(kernel, 0)];
    let mut next = 0;
    while let Some(&(op, level)) = used.get(next) {
        next += 1;
        for (user, name) in references(op) {
            check(user)?;
            let Some(found) = symbols.find(user, name) else { continue };
            if structure::name(found) == "func.func" && structure::blocks(found).next().is_none() {
                return Err(Error::new(
                    user,
                    format!("uses @{}, which has no body", String::from_utf8_lossy(name)),
                ));
            }
            if used.iter().any(|&(known, _)| structure::id(known) == structure::id(found)) {
                continue;
            }
            let regions = structure::ancestors(user)
                .position(|outer| structure::id(outer) == structure::id(op))
                .unwrap_or(0);
            let level = level + regions + 1;
            if level > MOST_LEVELS {
                let fault =
                    format!("nests a kernel's calls and regions past the limit of {MOST_LEVELS}");
                return Err(Error::new(user, fault));
            }
            used.push((found, level));
        }
    }
    Ok(used.into_iter().map(|(op, _)| op).collect())
}

fn check(op: Op<'_>) -> Result<(), Error<'_>> {
    let name = structure::name(op);
    let is_known = name.split_once('.').is_some_and(|(dialect, _)| DIALECTS.contains(&dialect));
    if !(is_known || OTHER_OPS.contains(&name)) || REFUSED_OPS.contains(&name) {
        let hint = if is_known {
            String::new()
        } else {
            format!("; its dialects are {}", DIALECTS.join(", "))
        };
        return Err(Error::new(op, format!("cannot be in a kernel.func{hint}")));
    }
    if name == "memref.global" && attributes::get(op, "initial_value").is_none() {
        return Err(Error::new(
            op,
            "has no value, and a kernel is not linked with anything that could give it one",
        ));
    }
    let mut results = op.results().map(|result| result.r#type());
    match results.find(|&r#type| types::is_scalable_vector(r#type)) {
        Some(r#type) => Err(Error::new(
            op,
            format!("gives a '{type}', but a kernel.func's vectors have fixed lengths"),
        )),
        None => Ok(()),
    }
}
