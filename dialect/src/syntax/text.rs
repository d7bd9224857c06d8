//! The text that stands for a dialect's own attributes and types.

/// Drops comments and evens out spacing, so that equal attributes have equal text.
pub fn normalize(text: &[u8]) -> Vec<u8> {
    let mut out: Vec<u8> = Vec::with_capacity(text.len());
    let mut bytes = text.iter().copied().peekable();
    let mut spaced = false;
    while let Some(byte) = bytes.next() {
        if byte == b'/' && bytes.peek() == Some(&b'/') {
            while bytes.next_if(|&byte| byte != b'\n').is_some() {}
            continue;
        }
        if byte.is_ascii_whitespace() {
            spaced = true;
            continue;
        }
        let wants_space = match out.last() {
            None | Some(b'<' | b'(' | b'[' | b'{') => false,
            Some(b',') => true,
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

/// What stands between a prefix and a suffix.
pub fn between<'a>(text: &'a [u8], prefix: &str, suffix: &str) -> Option<&'a [u8]> {
    text.strip_prefix(prefix.as_bytes())?.strip_suffix(suffix.as_bytes())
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
