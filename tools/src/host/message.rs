//! Tidies what XLA says of a module that it cannot compile.

#![forbid(unsafe_code)]

use anyhow::anyhow;
use hlolink_passes::messages::shorten;

/// XLA ends every error in a module's text with a line that starts so, and blames an old plugin.
const REMARK: &str = "<unknown>:0: error: Failed to parse using StableHLO ";

/// What an XLA says of an op, attribute or type that is newer than it is.
const NOT_KNOWN: [&str; 4] =
    ["unregistered operation", "is unknown", "unknown stablehlo", "unknown chlo"];

/// XLA's message, shortened. It speaks of the XLA's age only where that may be the cause.
pub fn tidy(error: anyhow::Error) -> anyhow::Error {
    let whole = format!("{error:#}");
    let (cause, remark) = whole.split_once(REMARK).unwrap_or((&whole, ""));
    let mut message = shorten(cause.trim_end());
    if let Some((version, _)) = remark.split_once(',')
        && NOT_KNOWN.iter().any(|words| cause.contains(words))
    {
        message += &format!("\nthis XLA reads StableHLO {version}, and a newer one may know that");
    }
    anyhow!(message)
}
