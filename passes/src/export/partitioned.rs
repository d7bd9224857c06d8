//! Clears away what XLA leaves in a module that it has partitioned and turned back into StableHLO.

use hlolink_dialect::ir::{Op, attributes, structure};
use melior::ir::operation::OperationLike;

use crate::rewriter::Rewriter;
use crate::{build, collectives};

/// The functions that come back as `mhlo` ops, which an older XLA may know only as `chlo` ones.
const FROM_CHLO: [&str; 8] = ["acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh"];

/// Hints of a layout, which the XLA that runs the module picks anew.
const LAYOUT_HINTS: [&str; 2] = ["result_layout", "xla_shape"];

pub fn tidy(module: Op<'_>, partitions: i64, rewriter: &Rewriter) {
    for op in structure::descendants(module) {
        collectives::forget_shardings(op);
        LAYOUT_HINTS.into_iter().for_each(|name| attributes::remove(op, name));
        let (operands, results) = (structure::operands(op), structure::results(op));
        let name = structure::name(op).strip_prefix("mhlo.");
        match (name, &operands[..], &structure::types(&results)[..]) {
            (Some("copy"), [_], [_]) => rewriter.replace(op, &operands),
            (Some(name), [_], &[r#type]) if FROM_CHLO.contains(&name) => {
                let value = build::value(op, &format!("chlo.{name}"), &operands, r#type, &[]);
                rewriter.replace(op, &[value]);
            }
            _ => {}
        }
    }
    // They describe the whole program: its shardings, layouts and aliases.
    for (name, _) in attributes::discardable(module).collect::<Vec<_>>() {
        attributes::remove(module, &String::from_utf8_lossy(attributes::identifier_bytes(name)));
    }
    for (name, count) in [("mhlo.num_replicas", 1), ("mhlo.num_partitions", partitions)] {
        attributes::set(module, name, attributes::int(module.context(), 32, count));
    }
}
