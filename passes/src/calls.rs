//! Checks that XLA can run what a module's calls lead to. It aborts or crashes where it cannot.

#![forbid(unsafe_code)]

use std::collections::HashMap;

use hlolink_dialect::ir::{Error, Op, attributes, structure};

/// The ops whose regions XLA compiles into a function on scalars, which cannot hold a custom call.
const SCALAR_REGIONS: [&str; 9] = [
    "stablehlo.all_reduce",
    "stablehlo.collective_reduce",
    "stablehlo.map",
    "stablehlo.reduce",
    "stablehlo.reduce_scatter",
    "stablehlo.reduce_window",
    "stablehlo.scatter",
    "stablehlo.select_and_scatter",
    "stablehlo.sort",
];

/// The function that a `func.call` calls.
pub fn callee<'c>(op: Op<'c>) -> Option<&'c [u8]> {
    (structure::name(op) == "func.call").then_some(())?;
    attributes::as_symbol(attributes::get(op, "callee")?)
}

pub fn symbol_name<'c>(op: Op<'c>) -> Option<&'c [u8]> {
    attributes::get(op, "sym_name").and_then(attributes::as_bytes)
}

/// Checks that none of `ops` is in a scalar region, itself or through any of `calls`.
pub fn check_placement<'c>(ops: &[Op<'c>], calls: &[Op<'c>]) -> Result<(), Error<'c>> {
    let key = |inside: Op<'c>, name| {
        let module = structure::ancestors(inside)
            .find(|&parent| structure::name(parent) == "builtin.module");
        (module.map(|module| module.to_raw().ptr), name)
    };
    let mut callers: HashMap<_, Vec<_>> = HashMap::new();
    calls.iter().for_each(|&call| callers.entry(key(call, callee(call))).or_default().push(call));
    for &op in ops {
        let mut pending = vec![op];
        while let Some(inner) = pending.pop() {
            for outer in structure::ancestors(inner) {
                match structure::name(outer) {
                    "func.func" => pending.extend(
                        callers.remove(&key(outer, symbol_name(outer))).unwrap_or_default(),
                    ),
                    name if SCALAR_REGIONS.contains(&name) => {
                        return Err(Error::new(
                            op,
                            format!(
                                "cannot run inside '{name}'; compute its result before that op"
                            ),
                        ));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
