//! Shows work that may take long on one line of standard error, if that is a terminal.

#![forbid(unsafe_code)]

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// The line goes when this is dropped.
pub type Shown = ProgressBar;

pub fn show(what: &str) -> Shown {
    let line = ProgressBar::new_spinner();
    if !line.is_hidden() {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
        line.set_style(style.expect("the template is valid"));
        line.set_message(what.escape_debug().to_string());
        line.enable_steady_tick(Duration::from_millis(200));
    }
    line
}

pub fn show_compiles() {
    hlolink_passes::watch_compiles(|name| Box::new(show(&format!("compiling @{name}"))));
}
