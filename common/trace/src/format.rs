//! How records lie in a file.
//!
//! A file is [`MAGIC`], the version, frames, and then zeros. A frame is the length of a payload, its CRC-32,
//! and the payload, which is a [`Record`] as postcard encodes it. Those three numbers are little-endian
//! `u32`s. The zeros are room that the writer had yet to use, so a file without any was cut short.

use crate::Record;

pub const EXTENSION: &str = "hltrace";
pub const MAGIC: &[u8] = b"hlolink trace\n";
/// The version that is written. Every version up to it is read.
pub const VERSION: u32 = 1;
/// The length and the checksum.
pub const FRAME_HEADER: usize = 8;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("it is no trace of hlolink's")]
    Foreign,
    #[error("it has trace version {0}, but this hlolink reads versions up to {VERSION}")]
    Newer(u32),
    #[error("it is damaged or cut short before its first record")]
    Empty,
}

/// Reads a file's records in turn.
pub struct Reader<'a> {
    rest: &'a [u8],
}

/// What lies ahead is no whole record.
pub struct Damage;

/// What a file starts with.
pub fn header() -> Vec<u8> {
    [MAGIC, &VERSION.to_le_bytes()].concat()
}

/// Adds a record's frame to `bytes`.
pub fn append(record: &Record, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.extend([0; FRAME_HEADER]);
    *bytes = postcard::to_extend(record, std::mem::take(bytes)).expect("a vector always has room");
    seal(&mut bytes[start..]);
}

/// Fills in the header at the start of a frame, from the payload after it.
pub fn seal(frame: &mut [u8]) {
    let (header, payload) = frame.split_at_mut(FRAME_HEADER);
    header[..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    header[4..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self, Error> {
        let Some(rest) = file.strip_prefix(MAGIC) else {
            return Err(if MAGIC.starts_with(file) { Error::Empty } else { Error::Foreign });
        };
        let mut reader = Self { rest };
        match reader.number() {
            Ok(1..=VERSION) => Ok(reader),
            Ok(0) | Err(Damage) => Err(Error::Empty),
            Ok(version) => Err(Error::Newer(version)),
        }
    }

    /// The next record, or `None` at the file's proper end.
    pub fn record(&mut self) -> Result<Option<Record>, Damage> {
        let length = self.number()?;
        if length == 0 {
            return if self.rest.iter().all(|&byte| byte == 0) { Ok(None) } else { Err(Damage) };
        }
        let checksum = self.number()?;
        let payload = self.rest.split_off(..length as usize).ok_or(Damage)?;
        if crc32fast::hash(payload) != checksum {
            return Err(Damage);
        }
        postcard::from_bytes(payload).map(Some).or(Err(Damage))
    }

    fn number(&mut self) -> Result<u32, Damage> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Damage)?;
        self.rest = rest;
        Ok(u32::from_le_bytes(*bytes))
    }
}
