//! The bytes of an entry: a first line, the name's length as a little-endian `u32`, the name, the
//! value, and a BLAKE3 hash of the file's name and all of those.

const FIRST_LINE: &[u8] = b"hlolink cache entry 1\n";

pub fn encode(file: &str, name: &str, value: &[u8]) -> Vec<u8> {
    let mut bytes =
        [FIRST_LINE, &(name.len() as u32).to_le_bytes(), name.as_bytes(), value].concat();
    bytes.extend(checksum(file, &bytes).as_bytes());
    bytes
}

/// The name and the value, if the entry is whole and belongs in this file.
pub fn decode<'a>(file: &str, bytes: &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let (body, stated) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
    (checksum(file, body) == *stated).then_some(())?;
    let (length, rest) = body.strip_prefix(FIRST_LINE)?.split_first_chunk()?;
    let (name, value) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((str::from_utf8(name).ok()?, value))
}

fn checksum(file: &str, body: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(file.as_bytes()).update(body).finalize()
}
