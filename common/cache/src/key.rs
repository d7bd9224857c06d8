//! What an entry is found by.

use strum::{Display, EnumString};

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    Kernel,
    Plan,
    /// The files that a kernel's source read when it was last compiled. Listings leave these out.
    Includes,
}

/// A BLAKE3 hash of everything that affects a value, and the name that users know the value by.
#[derive(Clone, Debug)]
pub struct Key {
    kind: Kind,
    name: String,
    hasher: blake3::Hasher,
}

const EXTENSION: &str = ".hlolink-";

impl Key {
    /// A key that holds the name and hlolink's version so far.
    pub fn new(kind: Kind, name: &str) -> Self {
        let empty = Self { kind, name: name.into(), hasher: blake3::Hasher::new() };
        empty.with(env!("CARGO_PKG_VERSION")).with(name)
    }

    /// Adds one more thing that the value depends on.
    #[must_use]
    pub fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        self.hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        self
    }

    /// The key of a related entry.
    #[must_use]
    pub fn of_kind(&self, kind: Kind) -> Self {
        Self { kind, ..self.clone() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn file_name(&self) -> String {
        format!("{}{EXTENSION}{}", self.hasher.finalize(), self.kind)
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.file_name() == other.file_name()
    }
}

/// The hash and the kind in an entry's file name.
pub(crate) fn parse_file_name(file: &str) -> Option<(&str, Kind)> {
    let (hash, kind) = file.split_once(EXTENSION)?;
    blake3::Hash::from_hex(hash).ok()?;
    Some((hash, kind.parse().ok()?))
}
