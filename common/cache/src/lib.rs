//! A folder of results that many processes, on many machines, may read and write at once.
//!
//! An entry's file is named after its [`Key`] alone, appears whole or not at all, and is checked
//! when it is read. Whatever goes wrong with the folder, the caller only has to do the work again.

#![forbid(unsafe_code)]

mod entry;
mod key;

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use key::{Key, Kind};

/// The cache. It has no folder if the environment names none.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: Option<PathBuf>,
}

/// One file of the cache.
#[derive(Debug)]
pub struct Listed {
    pub kind: Kind,
    /// The name in its key, or `None` if the entry is damaged.
    pub name: Option<String>,
    pub hash: String,
    pub bytes: u64,
}

/// How the name of a file that is still being written begins.
const UNFINISHED: &str = ".hlolink-unfinished-";

impl Cache {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()) }
    }

    /// `HLOLINK_CACHE_DIR`, or else `hlolink` in the user's XDG cache folder.
    pub fn from_environment() -> Self {
        let variable =
            |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let shared = || {
            let xdg = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
            xdg.or_else(|| Some(variable("HOME")?.join(".cache")))
        };
        Self { folder: variable("HLOLINK_CACHE_DIR").or_else(|| Some(shared()?.join("hlolink"))) }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The value under this key, unless it is missing or damaged.
    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let file = key.file_name();
        let stored = read(&self.folder()?.join(&file))?;
        entry::decode(&file, &stored).map(|(_, value)| value.into())
    }

    /// Stores a value, if the folder lets it.
    pub fn put(&self, key: &Key, value: &[u8]) {
        let publish = |folder: &Path| -> io::Result<()> {
            fs::create_dir_all(folder)?;
            // The name is random, since process ids repeat across the nodes that share a home folder.
            let mut staged = tempfile::Builder::new()
                .prefix(UNFINISHED)
                .rand_bytes(16)
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            let file = key.file_name();
            staged.write_all(&entry::encode(&file, key.name(), value))?;
            staged.persist(folder.join(file)).map(drop).map_err(Into::into)
        };
        _ = self.folder().map(publish);
    }

    /// The value under this key, made and stored if need be.
    pub fn get_or_make<E>(
        &self,
        key: &Key,
        make: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        self.get(key).map_or_else(|| make().inspect(|value| self.put(key, value)), Ok)
    }

    /// The whole values of one kind that have this name, or any name. The one put last comes first.
    pub fn values(&self, kind: Kind, name: Option<&str>) -> Vec<Vec<u8>> {
        let mut files = self.files().unwrap_or_default();
        files.retain(|path| {
            key::parse_file_name(file_name(path)).is_some_and(|found| found.1 == kind)
        });
        files.sort_by_cached_key(|path| {
            (Reverse(path.metadata().and_then(|found| found.modified()).ok()), path.clone())
        });
        let value = |path: &PathBuf| {
            let stored = read(path)?;
            entry::decode(file_name(path), &stored)
                .filter(|found| name.is_none_or(|name| name == found.0))
                .map(|found| found.1.into())
        };
        files.iter().filter_map(value).collect()
    }

    /// The kernels and plans, by name.
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let files = self.files()?;
        let mut entries: Vec<_> = files.iter().filter_map(|path| describe(path)).collect();
        entries.retain(|entry| entry.kind != Kind::Includes);
        entries.sort_by(|a, b| (&a.name, &a.hash).cmp(&(&b.name, &b.hash)));
        Ok(entries)
    }

    /// Deletes the entries with these names. With none, it deletes all that the cache wrote, also
    /// what killed writers left. Gives the kernels and plans that went.
    pub fn clear(&self, names: &[String]) -> io::Result<Vec<Listed>> {
        let mut deleted = Vec::new();
        for path in self.files()? {
            let entry = describe(&path);
            let is_chosen = match &entry {
                Some(Listed { name: Some(name), .. }) => names.is_empty() || names.contains(name),
                Some(_) => names.is_empty(),
                None => names.is_empty() && file_name(&path).starts_with(UNFINISHED),
            };
            match is_chosen.then(|| fs::remove_file(&path)) {
                Some(Ok(())) => deleted.extend(entry.filter(|entry| entry.kind != Kind::Includes)),
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(deleted)
    }

    /// The plain files in the folder, whoever wrote them.
    fn files(&self) -> io::Result<Vec<PathBuf>> {
        match self.folder().map(fs::read_dir) {
            Some(Ok(listing)) => Ok(listing
                .flatten()
                .filter(|found| found.file_type().is_ok_and(|kind| kind.is_file()))
                .map(|found| found.path())
                .collect()),
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(Vec::new()),
        }
    }
}

/// Opening a pipe would wait for good, so only plain files are read.
fn read(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| fs::read(path).ok())?
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Gives `None` for a file that is not named like an entry.
fn describe(path: &Path) -> Option<Listed> {
    let (hash, kind) = key::parse_file_name(file_name(path))?;
    let stored = read(path).unwrap_or_default();
    let name = entry::decode(file_name(path), &stored).map(|(name, _)| name.into());
    Some(Listed { kind, name, hash: hash.into(), bytes: stored.len() as u64 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::new(Kind::Kernel, name)
    }

    #[test]
    fn no_damage_to_an_entry_gives_a_value() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, path) = (Cache::at(folder.path()), folder.path().join(key("k").file_name()));
        cache.put(&key("k"), b"value");
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.get(&key("k")), None);
            }
        }
        assert_eq!(cache.list().unwrap()[0].name, None);
        assert_eq!(cache.get_or_make(&key("k"), || Ok::<_, ()>(b"new".into())).unwrap(), b"new");
        assert_eq!(cache.get(&key("k")).unwrap(), b"new");

        fs::rename(&path, folder.path().join(key("other").file_name())).unwrap();
        assert_eq!(cache.get(&key("other")), None);
    }

    #[test]
    fn readers_never_see_half_a_write() {
        let folder = tempfile::tempdir().unwrap();
        let cache = &Cache::at(folder.path());
        cache.put(&key("k"), &[0; 1 << 16]);
        std::thread::scope(|scope| {
            for byte in 0..4 {
                scope.spawn(move || {
                    for _ in 0..50 {
                        cache.put(&key("k"), &[byte; 1 << 16]);
                        let value = cache.get(&key("k")).unwrap();
                        assert_eq!(value, [value[0]; 1 << 16]);
                    }
                });
            }
        });
        assert_eq!(cache.files().unwrap().len(), 1);
    }

    #[test]
    fn names_stay_inside_and_clearing_spares_other_files() {
        let outer = tempfile::tempdir().unwrap();
        let folder = outer.path().join("cache");
        let (cache, long) = (Cache::at(&folder), "n".repeat(5000));
        for name in ["../up", "/root", "", "a\0\nb", &long] {
            cache.put(&key(name), name.as_bytes());
            assert_eq!(cache.get(&key(name)).unwrap(), name.as_bytes());
        }
        assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 1);
        for file in ["notes.hlolink-kernel", ".hlolink-unfinished-x"] {
            fs::write(folder.join(file), "").unwrap();
        }
        assert_eq!(cache.clear(&["../up".into(), "..".into()]).unwrap().len(), 1);
        assert_eq!(cache.clear(&[]).unwrap().len(), 4);
        assert_eq!(cache.files().unwrap(), [folder.join("notes.hlolink-kernel")]);
    }

    #[test]
    fn the_parts_of_a_key_do_not_run_together() {
        let name = |a: &str, b: &str| key("k").with(a).with(b).file_name();
        assert_ne!(name("ab", "c"), name("a", "bc"));
    }
}
