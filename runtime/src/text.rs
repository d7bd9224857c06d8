//! Text in a field of fixed length, which is how ranks tell one another what went wrong.

#![forbid(unsafe_code)]

use std::fmt::Display;

pub const LENGTH: usize = 512;

/// Writes as much of the text as fits, and zeros after it.
pub fn write(text: &dyn Display, field: &mut [u8]) {
    let bytes = text.to_string().into_bytes().into_iter().chain(std::iter::repeat(0));
    field.iter_mut().zip(bytes).for_each(|(into, byte)| *into = byte);
}

pub fn read(field: &[u8]) -> String {
    String::from_utf8_lossy(field).trim_end_matches('\0').into()
}
