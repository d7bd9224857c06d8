//! Bounds how deep a text nests, since MLIR parses and prints by recursion.

use std::collections::HashMap;

/// How deep brackets may nest.
pub const MOST_NESTING: usize = 256;
/// The same, counting through aliases. Each frame of a Python call stack takes two of these levels.
pub const MOST_THROUGH_ALIASES: usize = 1024;

/// Which of the two limits a text passes.
pub enum Limit {
    Nesting,
    ThroughAliases,
}

/// The offset at which nesting first passes a limit.
pub fn too_deep(text: &[u8]) -> Option<(usize, Limit)> {
    let end_of = |from: usize, is_part: fn(&u8) -> bool| {
        from + text[from..].iter().take_while(|byte| is_part(byte)).count()
    };
    // An alias is as deep as what it stands for, so a flat chain of them can still overflow the stack.
    let mut aliases: HashMap<&[u8], usize> = HashMap::new();
    let mut defining: Option<&[u8]> = None;
    let mut open: Vec<u8> = Vec::new();
    // Affine expressions recurse on each operator, with no bracket to show for it.
    let (mut affine_from, mut operators) = (None, 0);
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        let start = at;
        let mut within = 0;
        at += 1;
        match byte {
            b'"' => {
                while text.get(at).is_some_and(|byte| !b"\"\n".contains(byte)) {
                    at += if text[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
                continue;
            }
            b'/' if text.get(at) == Some(&b'/') => {
                at = end_of(at, |byte| !b"\n\r".contains(byte));
                continue;
            }
            b'-' if text.get(at) == Some(&b'>') => at += 1,
            b'#' | b'!' => {
                at = end_of(at, |byte| byte.is_ascii_alphanumeric() || b"_.$-".contains(byte));
                if open.is_empty() && text[at..].trim_ascii_start().starts_with(b"=") {
                    defining = Some(&text[start..at]);
                    aliases.insert(&text[start..at], 0);
                } else {
                    within = aliases.get(&text[start..at]).copied().unwrap_or(0);
                }
            }
            b'<' | b'(' | b'[' | b'{' => {
                // A region after an alias is the module's code, not more of the alias.
                if byte == b'{'
                    && open.is_empty()
                    && !text[..start].trim_ascii_end().ends_with(b"=")
                {
                    defining = None;
                }
                open.push(byte);
            }
            b'>' if open.last() != Some(&b'<') => continue,
            b'>' | b')' | b']' | b'}' => {
                open.pop();
                if affine_from.is_some_and(|from| open.len() <= from) {
                    (affine_from, operators) = (None, 0);
                }
                continue;
            }
            b'a' if text[start..].starts_with(b"affine_map")
                || text[start..].starts_with(b"affine_set") =>
            {
                affine_from = affine_from.or(Some(open.len()));
            }
            b',' => operators = 0,
            b'-' | b'+' | b'*' if affine_from.is_some() => operators += 1,
            b'd' | b'm'
                if affine_from.is_some()
                    && [b"div", b"mod"].iter().any(|word| text[start..].starts_with(*word)) =>
            {
                operators += 1
            }
            _ => continue,
        }
        let depth = open.len() + within + operators;
        if depth - within > MOST_NESTING {
            return Some((start, Limit::Nesting));
        }
        if depth > MOST_THROUGH_ALIASES {
            return Some((start, Limit::ThroughAliases));
        }
        if let Some(known) = defining.and_then(|name| aliases.get_mut(name)) {
            *known = depth.max(*known);
        }
    }
    None
}
