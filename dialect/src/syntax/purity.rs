//! Which of the table's ops only compute.

#![forbid(unsafe_code)]

use std::collections::HashSet;
use std::sync::LazyLock;

use super::grammar::DIALECTS;

/// Whether a StableHLO, CHLO or Shardy op of this name has no effect but that of its regions.
/// It is false for a name that the table lacks.
pub fn is_known_pure(name: &str) -> bool {
    PURE.contains(name)
}

static PURE: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut names = HashSet::new();
    for (dialect, rows) in DIALECTS {
        for row in rows.iter().filter(|row| row.is_pure) {
            names.extend(row.ops.split_whitespace().map(|op| format!("{dialect}.{op}")));
        }
    }
    names
});
