//! Prints a plan for people, with its indices resolved.

use std::fmt::Write;

use crate::Error;
use crate::format::{Name, Plan};
use crate::program::{Action, Cell, Form, Program, Site};

impl Plan {
    /// Each rank's steps, numbered as faults number them. The plan need not be right.
    pub fn show(&self) -> Result<String, Error> {
        let program = Program::of(self)?;
        let mut text = format!("{}\n", self.summary());
        for thread in program.threads.iter().filter(|thread| !thread.steps.is_empty()) {
            let Site { rank, block, .. } = thread.steps[0].0;
            _ = writeln!(text, "rank {rank}, block {block}");
            for steps in thread.steps.chunk_by(|a, b| a.0.op == b.0.op) {
                let runs = steps.chunk_by(|a, b| continues(&a.1, &b.1));
                let parts: Vec<_> =
                    runs.filter_map(|run| describe(&program, &run[0], run.len())).collect();
                _ = writeln!(
                    text,
                    "  {:3} {:11} {}{}",
                    steps[0].0.op,
                    steps[0].0.name.to_string(),
                    parts.join("; "),
                    if steps[0].0.is_piped { " (pipelined)" } else { "" }
                );
            }
        }
        Ok(text)
    }

    /// Its name, and what it is for.
    pub fn summary(&self) -> String {
        let mut text = format!(
            "{}: {} on {} ranks, {}",
            self.name.escape_debug(),
            self.collective.escape_debug(),
            self.ranks(),
            self.protocol
        );
        text.extend(self.ranks_per_node.map(|count| format!(", {count} on a node")));
        text.extend(self.inplace.then_some(", in place"));
        text.extend((self.root > 0).then(|| format!(", root {}", self.root)));
        text.extend(
            (self.min_message_size > 0).then(|| format!(", from {} bytes", self.min_message_size)),
        );
        text.extend(
            (self.max_message_size < u64::MAX)
                .then(|| format!(", up to {} bytes", self.max_message_size)),
        );
        text.extend(
            self.tags
                .iter()
                .map(|(key, value)| format!(", {}={}", key.escape_debug(), value.escape_debug())),
        );
        text
    }
}

/// Whether the second moves the cells that follow the first's.
fn continues(first: &Action, second: &Action) -> bool {
    let (Action::Move { sources: a, targets: b }, Action::Move { sources: c, targets: d }) =
        (first, second)
    else {
        return false;
    };
    a.iter()
        .chain(b)
        .map(|(cell, _)| Cell { index: cell.index + 1, ..*cell })
        .eq(c.iter().chain(d).map(|side| side.0))
}

fn describe(program: &Program, (site, action): &(Site, Action), cells: usize) -> Option<String> {
    let chunks = |cells: usize| (100.0 * cells as f64 / program.parts as f64).round() / 100.0;
    let range = |&(cell, form): &(Cell, Form)| {
        let whose =
            if cell.rank == site.rank { String::new() } else { format!("rank {}'s ", cell.rank) };
        let form = if form == Form::Plain { "" } else { " (packets)" };
        format!(
            "{whose}{}[{}..{}]{form}",
            cell.buffer,
            chunks(cell.index),
            chunks(cell.index + cells)
        )
    };
    let list =
        |side: &[(Cell, Form)], between| side.iter().map(range).collect::<Vec<_>>().join(between);
    match action {
        Action::Move { sources, targets } => {
            Some(format!("{} -> {}", list(sources, " + "), list(targets, ", ")))
        }
        Action::Signal(_) if site.name == Name::Barrier => None,
        Action::Signal(counter) | Action::Wait(counter) | Action::Meet(counter) => {
            Some(program.counters[*counter].what.to_string())
        }
    }
}
