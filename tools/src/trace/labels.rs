//! What the table, the notes and the timeline all say of a call.

use hlolink_trace::{Call, Family, Message, Site, Time};

/// The op's name, or the kernel's without the hash that sets one compilation of it apart from another.
pub fn name(site: &Site) -> &str {
    const HASH_DIGITS: usize = 32;
    let is_hash =
        |text: &str| text.len() == HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match site.name.rsplit_once('.') {
        Some((name, suffix)) if is_hash(suffix) => name,
        _ => &site.name,
    }
}

/// The source position. Python's have no column, which they write as 0.
pub fn source(site: &Site) -> &str {
    site.position.strip_suffix(":0").unwrap_or(&site.position)
}

/// The size of a call's operands. For messages, it is what was sent or what was received, whichever is more.
pub fn bytes(site: &Site, call: &Call) -> u128 {
    let total =
        |messages: &[Message]| messages.iter().map(|one| u128::from(one.bytes)).sum::<u128>();
    match site.family {
        Family::Message => total(&call.sent).max(total(&call.received)),
        Family::Collective | Family::Kernel => call.bytes.into(),
        Family::Query => 0,
    }
}

/// Nanoseconds as `12.3 ms`.
pub fn duration(time: impl Into<i128>) -> String {
    const UNITS: [(&str, Time); 3] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000)];
    let time = time.into();
    if time == 0 {
        return "0".into();
    }
    let (unit, length) =
        UNITS.into_iter().find(|&(_, length)| time >= length.into()).unwrap_or(UNITS[2]);
    format!("{:.2} {unit}", time as f64 / length as f64)
}

/// Escapes what a terminal would take for a command.
pub fn printable(text: &str) -> String {
    let escape = |letter: char| {
        if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
    };
    text.chars().map(escape).collect()
}
