//! Makes any function the one that runs.

use std::collections::HashSet;

use hlolink_dialect::ir::{Error, Id, Op, attributes, structure};
use melior::ir::Attribute;
use melior::ir::operation::OperationLike;

use crate::calls::symbol_name;
use crate::entry;
use crate::rewriter::Rewriter;
use crate::symbols::{self, Symbols};

pub fn select<'c>(module: Op<'c>, name: &str, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let chosen = entry::find(module, name)?;
    let symbols = Symbols::of(module);
    let reached = reached_from(chosen, &symbols);
    if name != "main" {
        if let Some(old) = symbols.find(chosen, b"main") {
            rename(module, old, symbols.unused(chosen, "main"));
        }
        rename(module, chosen, b"main");
        attributes::remove(chosen, "sym_visibility");
    }
    for op in structure::blocks(module).flat_map(structure::ops) {
        // A mesh stays, since the attributes that name it are only text here.
        let is_code =
            structure::name(op) == "func.func" || structure::name(op).starts_with("kernel.");
        if is_code && symbol_name(op).is_some() && !reached.contains(&structure::id(op)) {
            rewriter.erase(op);
        }
    }
    Ok(())
}

/// The functions and kernels that a function names, itself or through others.
fn reached_from<'c>(function: Op<'c>, symbols: &Symbols<'c>) -> HashSet<Id> {
    let mut reached = HashSet::from([structure::id(function)]);
    let mut pending = vec![function];
    while let Some(op) = pending.pop() {
        for (user, name) in symbols::references(op) {
            let named = symbols.find(user, name);
            pending.extend(named.filter(|&named| reached.insert(structure::id(named))));
        }
    }
    reached
}

/// Renames a symbol, also where an op's attribute is its name or a list that holds it.
fn rename<'c>(module: Op<'c>, symbol: Op<'c>, new: &[u8]) {
    let (context, old) = (module.context(), symbol_name(symbol));
    let is_old = |value: &Attribute<'c>| old.is_some() && attributes::as_symbol(*value) == old;
    let renamed = |value| if is_old(&value) { attributes::symbol(context, new) } else { value };
    for op in structure::descendants(module) {
        for (key, value) in op.attributes().collect::<Vec<_>>() {
            let key = String::from_utf8_lossy(attributes::identifier_bytes(key));
            let items = attributes::as_list(value).unwrap_or_default();
            if is_old(&value) {
                attributes::set(op, &key, renamed(value));
            } else if items.iter().any(is_old) {
                let items: Vec<_> = items.into_iter().map(renamed).collect();
                attributes::set(op, &key, attributes::list(context, &items));
            }
        }
    }
    attributes::set(symbol, "sym_name", attributes::string(context, new));
}
