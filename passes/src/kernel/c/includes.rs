//! The files that decide what a C source compiles to.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hlolink_cache::Key;

#[derive(Default)]
pub struct Includes {
    /// What the compiler read, or `None` if it did not say.
    read: Option<Vec<PathBuf>>,
    /// Where it may have looked. A header that appears there can hide one that it read.
    probed: BTreeSet<PathBuf>,
}

impl Includes {
    /// `text` is a source that is in no file, with the folder that it counts as being in.
    pub fn new(read: Vec<PathBuf>, text: Option<(&Path, &str)>, search_path: &[PathBuf]) -> Self {
        let files = read
            .iter()
            .map(|file| (file.parent().unwrap_or(file), content(file).unwrap_or_default()));
        let mut probed = BTreeSet::new();
        for (own, source) in files.chain(text.map(|(folder, text)| (folder, text.into()))) {
            for (name, is_quoted) in header_names(&source) {
                let folders =
                    search_path.iter().map(PathBuf::as_path).chain(is_quoted.then_some(own));
                probed.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
            }
        }
        // A macro can spell a name too. So each header of the user's is also looked for beside the others.
        let own: Vec<_> = read.iter().filter(|file| !file.starts_with("/usr")).collect();
        let folders: BTreeSet<_> = own
            .iter()
            .filter_map(|file| file.parent())
            .chain(text.map(|text| text.0))
            .chain(search_path.iter().map(PathBuf::as_path))
            .collect();
        for file in own {
            let names = search_path.iter().filter_map(|folder| file.strip_prefix(folder).ok());
            probed
                .extend(names.flat_map(|name| folders.iter().map(move |folder| folder.join(name))));
        }
        Self { read: Some(read), probed }
    }

    /// Adds the libraries that the linker read, and the places where others could hide them.
    pub fn with_libraries(mut self, linked: Vec<PathBuf>, candidates: Vec<PathBuf>) -> Self {
        self.read.iter_mut().for_each(|read| read.extend(linked.clone()));
        self.probed.extend(candidates);
        self
    }

    pub fn unknown() -> Self {
        Self::default()
    }

    /// Adds the files, as they are now, to a key. Gives `None` if one cannot be read.
    pub fn complete(&self, key: &Key) -> Option<Key> {
        let mut read = self.read.as_ref()?.iter();
        let key = read.try_fold(key.clone().with(self.encode()), |key, file| {
            Some(key.with(content(file)?))
        })?;
        Some(key.with(self.probed.iter().map(|file| u8::from(file.is_file())).collect::<Vec<_>>()))
    }

    pub fn are_older_than(&self, time: SystemTime) -> bool {
        let mut files =
            self.read.iter().flatten().chain(&self.probed).filter_map(|file| file.metadata().ok());
        files.all(|found| {
            SystemTime::UNIX_EPOCH
                + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32)
                < time
        })
    }

    /// Each path between a letter for its kind and a NUL.
    pub fn encode(&self) -> Vec<u8> {
        let read = self.read.iter().flatten().map(|file| (b"r", file));
        let all = read.chain(self.probed.iter().map(|file| (b"p", file)));
        all.flat_map(|(kind, file)| [kind, file.as_os_str().as_bytes(), b"\0"].concat()).collect()
    }

    pub fn decode(stored: &[u8]) -> Self {
        let of_kind = |kind: &'static [u8]| {
            stored
                .split(|&byte| byte == 0)
                .filter_map(move |item| Some(OsStr::from_bytes(item.strip_prefix(kind)?).into()))
        };
        Self { read: Some(of_kind(b"r").collect()), probed: of_kind(b"p").collect() }
    }
}

/// The files in the `make` rule that `-MD` writes.
pub fn parse_rule(rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    let mut bytes = rule.iter().copied().skip_while(|&byte| byte != b':').skip(1).peekable();
    while let Some(byte) = bytes.next() {
        let kept = match (byte, bytes.peek()) {
            (b'\\', Some(b' ' | b'\t' | b'#')) | (b'$', Some(b'$')) => bytes.next(),
            (b'\\', Some(b'\n')) | (b' ' | b'\n', _) => None,
            _ => Some(byte),
        };
        match (kept, words.last_mut()) {
            (Some(byte), Some(word)) => word.push(byte),
            _ => words.push(Vec::new()),
        }
    }
    words
        .into_iter()
        .filter(|word| !word.is_empty())
        .map(|word| OsString::from_vec(word).into())
        .collect()
}

pub fn content(file: &Path) -> Option<Vec<u8>> {
    file.is_file().then(|| fs::read(file).ok())?
}

/// What follows each `include` and `__has_include(`, and whether it is in quotes. Too many do no harm.
pub fn header_names(source: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    memchr::memmem::find_iter(source, b"include").filter_map(|at| {
        let line = source[at + "include".len()..].split(|&byte| byte == b'\n').next()?;
        let start = line.iter().position(|byte| !b" \t(".contains(byte))?;
        let (&open, rest) =
            line[start..].split_first().filter(|(open, _)| b"\"<".contains(open))?;
        let name = rest.split(|byte| b"\">\0".contains(byte)).next()?;
        Some((name, open == b'"'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_gives_back_awkward_names() {
        let files = parse_rule(b"x: /a\\ b/k.c \\\n /c\\#d$$e.h f:g.h\n");
        assert_eq!(files, ["/a b/k.c", "/c#d$e.h", "f:g.h"].map(PathBuf::from));
    }
}
