//! The table by source line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hlolink_trace::{Call, Process, Site, Timeline};

use super::labels::{self, duration, printable};

const HEADINGS: [&str; 7] = ["source", "call", "calls", "bytes", "moving", "waiting", "late"];
/// The columns of numbers, which are aligned to the right.
const NUMBERS: std::ops::Range<usize> = 2..6;

/// What the calls of one row have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Line<'a> {
    source: &'a str,
    name: &'a str,
    is_on_device: bool,
}

/// Sums over all ranks.
#[derive(Default)]
struct Totals {
    calls: u64,
    bytes: u128,
    moving: i128,
    waiting: i128,
    /// For how long the others waited for each process.
    caused: BTreeMap<usize, i128>,
}

/// The costliest line comes first.
pub fn text(timeline: &Timeline) -> String {
    let mut lines: BTreeMap<Line<'_>, Totals> = BTreeMap::new();
    for process in &timeline.processes {
        for call in &process.calls {
            let site = &process.sites[call.site];
            let (source, name) = (labels::source(site), labels::name(site));
            let line = Line { source, name, is_on_device: site.is_on_device };
            lines.entry(line).or_default().add(site, call);
        }
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|(_, totals)| Reverse(totals.moving + totals.waiting));
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(lines.iter().map(|(line, totals)| row(line, totals, &timeline.processes)));
    aligned(&rows)
}

impl Totals {
    fn add(&mut self, site: &Site, call: &Call) {
        self.calls += 1;
        self.bytes += labels::bytes(site, call);
        self.moving += i128::from(call.moving());
        self.waiting += i128::from(call.waiting);
        if let Some(late) = call.late {
            *self.caused.entry(late).or_default() += i128::from(call.waiting);
        }
    }
}

fn row(line: &Line<'_>, totals: &Totals, processes: &[Process]) -> [String; 7] {
    let late = match totals.caused.iter().max_by_key(|&(_, caused)| caused) {
        Some((&late, &caused)) => {
            format!("{} ({:.0}%)", processes[late], 100.0 * caused as f64 / totals.waiting as f64)
        }
        None => "-".into(),
    };
    [
        printable(line.source),
        printable(line.name) + if line.is_on_device { " (device)" } else { "" },
        totals.calls.to_string(),
        size(totals.bytes),
        duration(totals.moving),
        duration(totals.waiting),
        late,
    ]
}

/// `512 B`, or `1.5 MiB`.
fn size(bytes: u128) -> String {
    const UNITS: [(&str, u32); 4] = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match UNITS.into_iter().find(|&(_, bits)| bytes >= 1 << bits) {
        Some((unit, bits)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << bits) as f64),
        None => format!("{bytes} B"),
    }
}

fn aligned(rows: &[[String; 7]]) -> String {
    let length = |cell: &String| cell.chars().count();
    let widths: [usize; 7] = std::array::from_fn(|column| {
        rows.iter().map(|row| length(&row[column])).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in rows {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let padding = " ".repeat(widths[column] - length(cell));
            if NUMBERS.contains(&column) { padding + cell } else { format!("{cell}{padding}") }
        });
        text += Vec::from_iter(cells).join("  ").trim_end();
        text += "\n";
    }
    text
}
