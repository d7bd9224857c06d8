//! A cache entry: a value comes back only from the bytes that storing it writes.

#![forbid(unsafe_code)]

use std::fs;
use std::path::PathBuf;

use hlolink_cache::{Cache, Key, Kind};
use tempfile::TempDir;

/// A cache with one entry, and that entry's file.
struct Fixture {
    cache: Cache,
    key: Key,
    file: PathBuf,
    _folder: TempDir,
}

/// An input is an entry without its checksum, which no fuzzer would guess.
pub fn run(input: &[u8]) -> bool {
    let Fixture { cache, key, file, .. } = &Fixture::new(b"");
    fs::write(file, input).unwrap();
    assert_eq!(cache.get(key), None);

    let mut hasher = blake3::Hasher::new();
    hasher.update(file.file_name().unwrap().as_encoded_bytes()).update(input);
    fs::write(file, [input, hasher.finalize().as_bytes()].concat()).unwrap();
    let (value, listed) = (cache.get(key), cache.list().unwrap().remove(0));
    assert_eq!(cache.values(Kind::Plan, None), Vec::from_iter(value.clone()));
    assert_eq!(listed.name.is_some(), value.is_some());
    if let (Some(name), Some(value)) = (&listed.name, &value) {
        assert!(input.ends_with(&[name.as_bytes(), value].concat()));
    }
    assert_eq!(cache.clear(&Vec::from_iter(listed.name)).unwrap().len(), 1);
    value.is_some()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut entry = fs::read(&Fixture::new(b"value").file).unwrap();
    entry.truncate(entry.len() - blake3::OUT_LEN);
    vec![entry]
}

impl Fixture {
    fn new(value: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::at(folder.path()), Key::new(Kind::Plan, "name"));
        cache.put(&key, value);
        let file = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        Self { cache, key, file, _folder: folder }
    }
}
