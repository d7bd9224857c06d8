//! Damages text by whole tokens, so that it often still parses and reaches the code behind the parser.

#![forbid(unsafe_code)]

const ODD: [&str; 12] = [
    "-1",
    "0",
    "1",
    "3",
    "65536",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "99999999999999999999",
    "\0",
    "?",
    "()",
];

/// Cuts the text short, or drops, repeats or replaces one of its tokens or lines.
pub fn mutate(text: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"%_.#!@".contains(byte);
    let mut pieces: Vec<&[u8]> = match random.u8(..4) {
        0 => text.split_inclusive(|&byte| byte == b'\n').collect(),
        1 => text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).collect(),
        _ => text.chunk_by(|a, b| is_word(a) && is_word(b) || *b == b' ').collect(),
    };
    if pieces.is_empty() {
        return Vec::new();
    }
    let (at, other) = (random.usize(..pieces.len()), pieces[random.usize(..pieces.len())]);
    let kind = |piece: &[u8]| if piece[0].is_ascii_digit() { b'0' } else { piece[0] };
    let alike: Vec<_> = pieces.iter().copied().filter(|it| kind(it) == kind(pieces[at])).collect();
    match random.u8(..10) {
        0 => pieces.truncate(at),
        1 => _ = pieces.remove(at),
        2 => pieces.insert(at, other),
        3..6 => pieces[at] = ODD[random.usize(..ODD.len())].as_bytes(),
        _ => pieces[at] = alike[random.usize(..alike.len())],
    }
    pieces.concat()
}
