//! Turns diagnostics into text of a length that one can read.

#![forbid(unsafe_code)]

use melior::diagnostic::Diagnostic;

use crate::{context, site};

/// The most bytes of one line, and the most lines, that a message keeps.
pub const LONGEST_LINE: usize = 1000;
const MOST_LINES: usize = 60;

/// `file:line:column: error: message`, shortened. `source` names the place of one that has none.
pub fn describe(diagnostic: &Diagnostic<'_>, source: &str) -> String {
    let place = match position(diagnostic) {
        Some((file, line, column)) => format!("{file}:{line}:{column}"),
        None => source.into(),
    };
    let severity = format!("{:?}", diagnostic.severity()).to_lowercase();
    shorten(&format!("{place}: {severity}: {}", context::message(diagnostic)))
}

/// The `(file, line, column)` that a diagnostic is about.
pub fn position(diagnostic: &Diagnostic<'_>) -> Option<(String, usize, usize)> {
    site::position(diagnostic.location()).filter(|&(_, line, _)| line > 0)
}

/// Whether [`describe`] would cut the diagnostic's message.
pub fn is_long(diagnostic: &Diagnostic<'_>) -> bool {
    let message = context::message(diagnostic);
    shorten(&message) != message
}

/// Cuts the middle out of each long line, and out of a long run of lines. A message may quote a
/// whole op or type, and says what is wrong before or after that.
pub fn shorten(message: &str) -> String {
    let mut lines: Vec<_> = message.split('\n').map(shorten_line).collect();
    if lines.len() > MOST_LINES {
        let middle = MOST_LINES / 2..lines.len() - MOST_LINES / 4;
        let gap = format!("[{} lines left out]", middle.len());
        lines.splice(middle, [gap]);
    }
    lines.join("\n")
}

fn shorten_line(line: &str) -> String {
    const KEPT_AT_EACH_END: usize = LONGEST_LINE / 4;
    if line.len() <= LONGEST_LINE {
        return line.into();
    }
    let (start, end) = (KEPT_AT_EACH_END, line.len() - KEPT_AT_EACH_END);
    let head = String::from_utf8_lossy(&line.as_bytes()[..start]);
    let tail = String::from_utf8_lossy(&line.as_bytes()[end..]);
    format!("{head} [{} bytes left out] {tail}", end - start)
}
