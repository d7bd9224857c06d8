//! Finds the functions that communicate, and gives those that are called a token to take and return.

use std::collections::{HashMap, HashSet};

use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, BlockLike, Operation};

use super::is_link;
use crate::calls::{callee, symbol_name};

/// How to call a function that communicates.
#[derive(Clone, Copy)]
pub struct Callee<'c> {
    /// The function itself, or its private clone.
    pub symbol: Attribute<'c>,
    /// Where the token goes in and comes out. One past a call's last means that the call lacks it.
    pub argument: usize,
    pub result: usize,
}

/// The functions that communicate, by their name in the source.
pub struct Callees<'c>(HashMap<&'c [u8], Option<Callee<'c>>>);

/// The attributes through which an op other than `func.call` runs a function.
const REFERENCES: [(&str, &str); 3] = [
    ("stablehlo.composite", "decomposition"),
    ("stablehlo.custom_call", "called_computations"),
    ("func.constant", "value"),
];

impl<'c> Callees<'c> {
    /// Changes signatures as needed, and returns every function whose body must be threaded.
    pub fn prepare(module: Op<'c>) -> Result<(Self, Vec<Op<'c>>), Error<'c>> {
        let mut graph = Graph::default();
        for op in structure::blocks(module).flat_map(structure::ops) {
            graph.add(op)?;
        }
        let communicating = graph.communicating();
        if let Some(&(op, name)) =
            graph.references.iter().find(|(_, name)| communicating.contains(name))
        {
            let name = String::from_utf8_lossy(name);
            return Err(Error::new(
                op,
                format!(
                    "refers to @{name}, which communicates; only func.call keeps that in order"
                ),
            ));
        }

        let (mut callees, mut bodies) = (HashMap::new(), Vec::new());
        for &(name, function) in
            graph.functions.iter().filter(|(name, _)| communicating.contains(name))
        {
            bodies.push(function);
            let is_private = attributes::get(function, "sym_visibility")
                .and_then(attributes::as_str)
                == Some("private");
            let called = if is_private || slots(function).iter().all(Option::is_some) {
                Some(function)
            } else if graph.callers.contains_key(name) {
                bodies.push(private_clone(function, name, &mut graph.symbols));
                bodies.last().copied()
            } else {
                None
            };
            callees.insert(name, called.map(add_token));
        }
        Ok((Self(callees), bodies))
    }

    /// How this op must call its callee, if it is a call of a function that communicates.
    pub fn of(&self, op: Op<'c>) -> Option<Callee<'c>> {
        *self.0.get(callee(op)?)?
    }

    /// The first op within `op` that communicates.
    pub fn first_within(&self, op: Op<'c>) -> Option<Op<'c>> {
        structure::blocks(op).flat_map(structure::ops).find_map(|nested| self.first_at(nested))
    }

    /// `op` if it communicates, or else the first op within it that does.
    pub fn first_at(&self, op: Op<'c>) -> Option<Op<'c>> {
        if is_link(op) || self.of(op).is_some() { Some(op) } else { self.first_within(op) }
    }
}

/// The last token among a function's arguments, and the last among its results.
pub fn slots(function: Op<'_>) -> [Option<usize>; 2] {
    structure::signature(function)
        .map(|side| side.iter().rposition(|&r#type| types::is_token(r#type)))
}

/// Keeps a list of per-value attributes, such as `arg_attrs`, as long as the values that it describes.
pub fn pad_attributes(op: Op<'_>, name: &str, length: usize) {
    if let Some(mut list) = attributes::get(op, name).and_then(attributes::as_list) {
        list.resize(length, attributes::dictionary(op.context(), &[]));
        attributes::set(op, name, attributes::list(op.context(), &list));
    }
}

#[derive(Default)]
struct Graph<'c> {
    functions: Vec<(&'c [u8], Op<'c>)>,
    symbols: HashSet<Vec<u8>>,
    /// The functions that hold an ordered op themselves.
    direct: Vec<&'c [u8]>,
    callers: HashMap<&'c [u8], Vec<&'c [u8]>>,
    references: Vec<(Op<'c>, &'c [u8])>,
}

impl<'c> Graph<'c> {
    fn add(&mut self, top: Op<'c>) -> Result<(), Error<'c>> {
        let name = symbol_name(top).unwrap_or_default();
        self.symbols.insert(name.into());
        match structure::name(top) {
            "builtin.module" => return Ok(()),
            "func.func" => self.functions.push((name, top)),
            _ => {
                let mut stray = is_link(top).then_some(top);
                structure::walk(top, &mut |op| stray = stray.or(is_link(op).then_some(op)));
                if let Some(op) = stray {
                    return Err(Error::new(
                        op,
                        "must be inside a func.func, where it can be ordered",
                    ));
                }
            }
        }
        let is_function = structure::name(top) == "func.func";
        structure::walk(top, &mut |op| {
            if is_link(op) {
                self.direct.push(name);
            } else if let Some(called) = callee(op).filter(|_| is_function) {
                self.callers.entry(called).or_default().push(name);
            } else {
                self.references
                    .extend(referred_to(op).into_iter().chain(callee(op)).map(|name| (op, name)));
            }
        });
        Ok(())
    }

    fn communicating(&self) -> HashSet<&'c [u8]> {
        let (mut found, mut pending) = (HashSet::new(), self.direct.clone());
        while let Some(name) = pending.pop() {
            if found.insert(name) {
                pending.extend(self.callers.get(name).into_iter().flatten());
            }
        }
        found
    }
}

fn referred_to<'c>(op: Op<'c>) -> Vec<&'c [u8]> {
    let attribute = REFERENCES.iter().find(|(name, _)| *name == structure::name(op));
    let Some(value) = attribute.and_then(|(_, attribute)| attributes::get(op, attribute)) else {
        return vec![];
    };
    attributes::as_list(value)
        .unwrap_or(vec![value])
        .into_iter()
        .filter_map(attributes::as_symbol)
        .collect()
}

fn private_clone<'c>(function: Op<'c>, name: &[u8], symbols: &mut HashSet<Vec<u8>>) -> Op<'c> {
    let mut unused = [name, b"_ordered"].concat();
    while !symbols.insert(unused.clone()) {
        unused.push(b'_');
    }
    let block = function.block().expect("a module holds the function");
    let clone = block.insert_operation_after(function, Operation::clone(&function));
    attributes::set(clone, "sym_name", attributes::string(function.context(), &unused));
    attributes::set(clone, "sym_visibility", attributes::string(function.context(), "private"));
    clone
}

/// Adds whichever of the two tokens the signature lacks. Threading the body then returns the one.
fn add_token(function: Op<'_>) -> Callee<'_> {
    let context = function.context();
    let ([argument, result], [mut inputs, mut results]) =
        (slots(function), structure::signature(function));
    if argument.is_none() || result.is_none() {
        let token = types::token(context);
        if argument.is_none() {
            inputs.push(token);
            structure::blocks(function)
                .take(1)
                .for_each(|entry| _ = entry.add_argument(token, function.location()));
        }
        results.extend(result.is_none().then_some(token));
        attributes::set(
            function,
            "function_type",
            TypeAttribute::new(types::function(context, &inputs, &results)).into(),
        );
        pad_attributes(function, "arg_attrs", inputs.len());
        pad_attributes(function, "res_attrs", results.len());
    }
    let name = symbol_name(function).unwrap_or_default();
    Callee {
        symbol: attributes::symbol(context, name),
        argument: argument.unwrap_or(inputs.len() - 1),
        result: result.unwrap_or(results.len() - 1),
    }
}
