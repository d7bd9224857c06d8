//! Checks a file before MLIR's parser sees it.

use std::collections::HashMap;

/// How deep brackets may nest, counting through aliases. MLIR parses and prints by recursion.
pub const MOST_NESTING: usize = 256;

/// Why a file cannot be parsed. It displays as what follows the file's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(":{line}:{column}: error: nesting is deeper than the limit of {MOST_NESTING}")]
    TooDeep { line: usize, column: usize },
    #[error(
        ": error: this is a serialized StableHLO artifact, not text; convert it with \
         `stablehlo-translate --deserialize`, or write out `exported.mlir_module()` from JAX"
    )]
    Serialized,
    #[error(": error: this is UTF-16 text; save it as UTF-8")]
    Utf16,
}

/// The part of a file that MLIR should parse.
pub fn check(file: &[u8]) -> Result<&[u8], Unreadable> {
    const BYTECODE: &[u8] = b"ML\xefR";
    if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") {
        return Err(Unreadable::Utf16);
    }
    // `jax.export` wraps the artifact in a flatbuffer, which starts with a small offset.
    if file.starts_with(BYTECODE) || file.get(3) == Some(&0) {
        let is_artifact = |at: &[u8]| at.starts_with(BYTECODE) && at[5..].starts_with(b"StableHLO");
        return if file.windows(14).any(is_artifact) {
            Err(Unreadable::Serialized)
        } else {
            Ok(file)
        };
    }
    let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    match too_deep(text) {
        None => Ok(text),
        Some(offset) => {
            let line_start =
                text[..offset].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let line = text[..offset].iter().filter(|&&byte| byte == b'\n').count() + 1;
            Err(Unreadable::TooDeep { line, column: offset - line_start + 1 })
        }
    }
}

/// The offset at which nesting first passes the limit.
fn too_deep(text: &[u8]) -> Option<usize> {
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
                if byte == b'<'
                    && [b"affine_map", b"affine_set"]
                        .iter()
                        .any(|word| text[..start].trim_ascii_end().ends_with(*word))
                {
                    (affine_from, operators) = (affine_from.or(Some(open.len())), 0);
                }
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
        if depth > MOST_NESTING {
            return Some(start);
        }
        if let Some(known) = defining.and_then(|name| aliases.get_mut(name)) {
            *known = depth.max(*known);
        }
    }
    None
}
