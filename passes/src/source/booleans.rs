//! Boolean tensors in hexadecimal, which LLVM 22 packs as bits and newer MLIR, as in jaxlib, as bytes.

use std::borrow::Cow;
use std::ops::Range;

/// Rewrites each one that has a byte for an element into bits, without moving any other text.
pub fn pack(text: &mut [u8]) {
    for (digits, dims) in find(text) {
        let (count, Some(bytes)) = (dims.iter().product::<usize>(), decode(&text[digits.clone()]))
        else {
            continue;
        };
        let packed: Vec<u8> = match bytes[..] {
            // One byte stands for every element.
            [1] => vec![0xff],
            _ if bytes.len() == count => bytes
                .chunks(8)
                .map(|bits| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit != 0)))
                .collect(),
            _ => continue,
        };
        let hex: String = packed.iter().map(|byte| format!("{byte:02X}")).collect();
        let field = &mut text[digits.start..=digits.end];
        field.fill(b' ');
        field[..=hex.len()].copy_from_slice(format!("{hex}\"").as_bytes());
    }
}

/// Spells out each one in text that LLVM 22 printed, since a list means the same to every version.
pub fn spell_out(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut out, mut copied) = (Vec::new(), 0);
    for (digits, dims) in find(text) {
        let count: usize = dims.iter().product();
        let Some(bits) =
            decode(&text[digits.clone()]).filter(|bits| bits.len() == count.div_ceil(8))
        else {
            continue;
        };
        out.extend(&text[copied..digits.start - "\"0x".len()]);
        // How many of the innermost dimensions begin at an element.
        let begun = |index: usize| {
            let spans = dims
                .iter()
                .rev()
                .scan(1, |span, dim| Some(std::mem::replace(span, *span * dim) * dim));
            spans.take_while(|span| index.is_multiple_of(*span)).count()
        };
        for index in 0..count {
            let word = if bits[index / 8] >> (index % 8) & 1 == 1 { "true" } else { "false" };
            let separator = if index + 1 < count { ", " } else { "" };
            out.extend(
                [&"[".repeat(begun(index)), word, &"]".repeat(begun(index + 1)), separator]
                    .concat()
                    .bytes(),
            );
        }
        copied = digits.end + 1;
    }
    if copied == 0 { text.into() } else { [&out, &text[copied..]].concat().into() }
}

/// Where the digits of each `dense<"0x..."> : tensor<...xi1>` lie, and its dimensions.
fn find(text: &[u8]) -> Vec<(Range<usize>, Vec<usize>)> {
    const OPENING: &[u8] = b"dense<\"0x";
    let read = |at: usize| {
        let start = at + OPENING.len();
        let end = start + memchr::memchr(b'"', &text[start..])?;
        let mut rest = &text[end + 1..];
        for token in [&b">"[..], b":", b"tensor<"] {
            rest = rest.trim_ascii_start().strip_prefix(token)?;
        }
        let shape = str::from_utf8(&rest[..memchr::memchr2(b'>', b',', rest)?])
            .ok()?
            .strip_suffix("xi1")?;
        let dims: Vec<usize> =
            shape.split('x').map(|dim| dim.parse().ok()).collect::<Option<_>>()?;
        dims.iter()
            .try_fold(1usize, |count, &dim| count.checked_mul(dim))
            .filter(|&count| count > 1)?;
        Some((start..end, dims))
    };
    memchr::memmem::find_iter(text, OPENING).filter_map(read).collect()
}

fn decode(digits: &[u8]) -> Option<Vec<u8>> {
    let digit = |digit: u8| char::from(digit).to_digit(16);
    digits
        .chunks(2)
        .map(|pair| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8))
        .collect()
}
