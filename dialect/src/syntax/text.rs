//! The text that stands for a dialect's own attributes and types.

#![forbid(unsafe_code)]

/// Drops comments and evens out spacing, so that equal attributes have equal text.
pub fn normalize(text: &[u8]) -> Vec<u8> {
    let mut out: Vec<u8> = Vec::with_capacity(text.len());
    let mut bytes = text.iter().copied().peekable();
    let mut spaced = false;
    while let Some(byte) = bytes.next() {
        if byte == b'/' && bytes.peek() == Some(&b'/') {
            while bytes.next_if(|byte| !ends_line(byte)).is_some() {}
            continue;
        }
        if is_space(&byte) {
            spaced = true;
            continue;
        }
        let wants_space = match out.last() {
            None | Some(b'<' | b'(' | b'[' | b'{') => false,
            Some(b',') => true,
            // Without it, a closing bracket would become part of an arrow.
            Some(b'-') if byte == b'>' => spaced,
            Some(&last) => spaced && !b">)]},".contains(&byte) && !(byte == b'<' && is_word(last)),
        };
        if wants_space {
            out.push(b' ');
        }
        spaced = false;
        out.push(byte);
        if byte == b'"' {
            while let Some(byte) = bytes.next() {
                out.push(byte);
                match byte {
                    b'\\' => out.extend(bytes.next()),
                    b'"' => break,
                    _ => {}
                }
            }
        }
    }
    out
}

/// The first `#name` or `!name` that is not a dialect's attribute or type, outside strings and comments.
pub fn find_alias(body: &[u8]) -> Option<&[u8]> {
    let mut rest = body;
    while let Some((&byte, after)) = rest.split_first() {
        let length = match (byte, after.first()) {
            (b'"', _) => {
                let mut is_escaped = false;
                let is_end = |&byte: &u8| {
                    let ends = !is_escaped && byte == b'"';
                    is_escaped = !is_escaped && byte == b'\\';
                    ends
                };
                after.iter().position(is_end)? + 1
            }
            (b'/', Some(b'/')) => after.iter().position(ends_line)?,
            (b'#' | b'!', _) => {
                let length = after.iter().take_while(|&&byte| is_word(byte)).count();
                if length > 0
                    && !after[..length].contains(&b'.')
                    && after.get(length) != Some(&b'<')
                {
                    return Some(&rest[..=length]);
                }
                length
            }
            _ => 0,
        };
        rest = &after[length..];
    }
    None
}

/// What stands between a prefix and a suffix.
pub fn between<'a>(text: &'a [u8], prefix: &str, suffix: &str) -> Option<&'a [u8]> {
    text.strip_prefix(prefix.as_bytes())?.strip_suffix(suffix.as_bytes())
}

/// MLIR's lexer also skips a NUL.
fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0
}

/// Whether the byte ends a comment.
pub fn ends_line(byte: &u8) -> bool {
    b"\n\r".contains(byte)
}

/// Whether the byte can be part of a keyword.
pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)
}

/// Integers with commas between.
pub fn join(values: impl IntoIterator<Item = impl ToString>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn spacing_and_comments_go_but_strings_stay() {
        let messy = b"dot <\r\n  a = [ 0 ,1 ], // why\r\n  b = \"x  ,\\\" //\",<c>\r\n> ";
        assert_eq!(normalize(messy), b"dot<a = [0, 1], b = \"x  ,\\\" //\", <c>>");
    }
}
