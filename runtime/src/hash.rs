//! A quick hash that is the same in every process, so that ranks can compare it.

#![forbid(unsafe_code)]

/// Mixes a word into a hash.
pub const fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline]
pub fn hash(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let tail = rest.iter().fold(bytes.len() as u64, |tail, &byte| tail << 8 | u64::from(byte));
    words.iter().fold(mix(0, tail), |hash, &word| mix(hash, u64::from_le_bytes(word)))
}
