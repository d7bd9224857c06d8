//! Keeps MLIR's driver from quoting a huge line or op with an error.
//!
//! The newest handler gets a diagnostic first, and the driver adds its own just before it parses.
//! The first chance to add one after that is when the parser loads the `func` dialect. So
//! [`keep_short`] acts from then on, and [`check_early_lines`] covers the text before.

use std::collections::HashSet;
use std::sync::Arc;

use hlolink_passes::messages::{self, LONGEST_LINE};
use melior::diagnostic::Diagnostic;
use melior::dialect::DialectRegistry;
use melior::{Context, ContextRef};
use memchr::{memchr_iter, memmem};
use mlir_sys::MlirContext;

use crate::report;

/// The input's name, and the numbers of its lines that are too long to quote.
pub struct Source {
    name: String,
    long_lines: HashSet<usize>,
}

/// Has the context print a bulky diagnostic in short. MLIR prints the others, with their source lines.
///
/// # Safety
/// The context must be live.
pub unsafe extern "C" fn keep_short(context: MlirContext, source: &Arc<Source>) {
    let source = source.clone();
    let handler = move |diagnostic: Diagnostic<'_>| source.report_if_bulky(&diagnostic);
    // SAFETY: the caller's promise.
    unsafe { ContextRef::from_raw(context).to_ref().attach_diagnostic_handler(handler) };
}

/// Parses the text beforehand if a long line starts before its first function, which is rare.
pub fn check_early_lines(
    registry: &DialectRegistry,
    name: &str,
    text: &[u8],
) -> Result<(), hlolink_passes::Error> {
    let first_function = memmem::find(text, b"func.func ").unwrap_or(text.len());
    if long_lines(text).all(|(_, start)| start >= first_function) {
        return Ok(());
    }
    let context = Context::new_with_registry(registry, false);
    // The driver may allow them. If it does not, it says so itself.
    context.set_allow_unregistered_dialects(true);
    hlolink_passes::check_parses(&context, text, name)
}

impl Source {
    pub fn new(name: &str, text: &[u8]) -> Self {
        Self { name: name.into(), long_lines: long_lines(text).map(|(number, _)| number).collect() }
    }

    /// Tells whether it has reported the diagnostic.
    fn report_if_bulky(&self, diagnostic: &Diagnostic<'_>) -> bool {
        let notes: Vec<_> =
            (0..diagnostic.note_count()).filter_map(|index| diagnostic.note(index).ok()).collect();
        if !self.is_bulky(diagnostic) && !notes.iter().any(|note| self.is_bulky(note)) {
            return false;
        }
        report(&messages::describe(diagnostic, &self.name));
        // A long note is a copy of the op.
        for note in notes.iter().filter(|note| !messages::is_long(note)) {
            report(&messages::describe(note, &self.name));
        }
        true
    }

    fn is_bulky(&self, diagnostic: &Diagnostic<'_>) -> bool {
        let is_on_long_line = messages::position(diagnostic)
            .is_some_and(|(file, line, _)| file == self.name && self.long_lines.contains(&line));
        is_on_long_line || messages::is_long(diagnostic)
    }
}

/// The number of each long line, and the offset at which it starts.
fn long_lines(text: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    let mut next_start = 0;
    let ends = memchr_iter(b'\n', text).chain([text.len()]);
    ends.zip(1..).filter_map(move |(end, number)| {
        let start = std::mem::replace(&mut next_start, end + 1);
        if end - start > LONGEST_LINE { Some((number, start)) } else { None }
    })
}
