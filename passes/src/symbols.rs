//! Finds what an op names.

#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet, VecDeque};

use hlolink_contract::Platform;
use hlolink_dialect::ir::{Error, Id, Op, attributes, structure};
use hlolink_dialect::ops::Declaration;
use melior::ir::AttributeLike;
use melior::ir::operation::OperationLike;

use crate::calls::symbol_name;

/// The symbols of a module and of those nested in it.
#[derive(Default)]
pub struct Symbols<'c>(HashMap<(Id, &'c [u8]), Op<'c>>);

impl<'c> Symbols<'c> {
    pub fn of(module: Op<'c>) -> Self {
        let mut symbols = Self::default();
        symbols.add_all(module);
        symbols
    }

    /// Learns of a new op that has a name.
    pub fn add(&mut self, op: Op<'c>) {
        if let (Some(scope), Some(name)) = (op.parent_operation(), symbol_name(op)) {
            self.0.insert((structure::id(scope), name), op);
        }
    }

    /// What a name means where `user` is.
    pub fn find(&self, user: Op<'c>, name: &'c [u8]) -> Option<Op<'c>> {
        self.0.get(&(structure::id(scope(user)?), name)).copied()
    }

    /// The declaration that a call runs on this platform.
    pub fn callee(&self, call: Op<'c>, platform: Platform) -> Result<Op<'c>, Error<'c>> {
        let named = |user, attribute: &str| {
            let name = attributes::get(user, attribute).and_then(attributes::as_symbol);
            Declaration::named_by(user, attribute, name.and_then(|name| self.find(user, name)))
        };
        let callee = named(call, "callee")?;
        if structure::name(callee) != "kernel.variants" {
            return Ok(callee);
        }
        let platform = platform.to_string();
        if attributes::get(callee, &platform).is_none() {
            let name = String::from_utf8_lossy(symbol_name(callee).unwrap_or_default());
            return Err(Error::new(
                call,
                format!("calls @{name}, which has no variant for {platform}"),
            ));
        }
        named(callee, &platform)
    }

    /// A name that starts with `stem` and means nothing yet where `user` is.
    pub fn unused(&self, user: Op<'c>, stem: &str) -> &'c [u8] {
        let name = |number| {
            attributes::as_bytes(attributes::string(user.context(), &format!("{stem}_{number}")))
        };
        (0..).filter_map(name).find(|name| self.find(user, name).is_none()).unwrap_or_default()
    }

    fn add_all(&mut self, module: Op<'c>) {
        for op in structure::blocks(module).flat_map(structure::ops) {
            self.add(op);
            if structure::name(op) != "func.func" {
                self.add_all(op);
            }
        }
    }
}

/// The nearest op around `user` that holds symbols.
fn scope(user: Op<'_>) -> Option<Op<'_>> {
    structure::ancestors(user).find(|&op| structure::name(op).ends_with(".module"))
}

/// The names that an op, or any nested in it, refers to in an attribute; each with the op that does.
pub fn references<'c>(op: Op<'c>) -> Vec<(Op<'c>, &'c [u8])> {
    let mut found = Vec::new();
    let mut visit = |user| found.extend(named_by(user).into_iter().map(|name| (user, name)));
    visit(op);
    structure::walk(op, &mut visit);
    found
}

/// The names in an op's own attributes, also within lists and dictionaries.
pub fn named_by<'c>(op: Op<'c>) -> Vec<&'c [u8]> {
    let mut names = Vec::new();
    let mut pending: VecDeque<_> = op.attributes().map(|(_, value)| value).collect();
    // Aliases share attributes, so a short text can stand for a vast tree.
    let mut seen = HashSet::new();
    while let Some(value) = pending.pop_front() {
        if let Some(name) = attributes::as_symbol(value) {
            names.push(name);
        } else if (value.is_array() || value.is_dictionary()) && seen.insert(value.to_raw().ptr) {
            pending.extend(attributes::as_list(value).unwrap_or_default());
            let entries = attributes::as_dictionary(value).unwrap_or_default();
            pending.extend(entries.into_iter().map(|(_, entry)| entry));
        }
    }
    names
}
