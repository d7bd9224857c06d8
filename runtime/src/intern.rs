//! A table that only grows, so that a lookup takes no lock and allocates nothing.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::sync::{Mutex, OnceLock};

use crate::hash::hash;
use crate::lock::lock;

const BUCKETS: usize = 1024;

pub struct Table<K, V>([Link<K, V>; BUCKETS]);

type Link<K, V> = OnceLock<Box<Node<K, V>>>;

struct Node<K, V> {
    key: K,
    value: V,
    next: Link<K, V>,
}

impl<K, V> Table<K, V> {
    pub const fn new() -> Self {
        Self([const { OnceLock::new() }; BUCKETS])
    }

    /// The value whose key `matches`, made on first use. Equal keys must come with equal `hint`s.
    #[inline(always)]
    pub fn get_or_make<E>(
        &self,
        hint: &[u8],
        matches: impl Fn(&K) -> bool,
        make: impl Fn() -> Result<(K, V), E>,
    ) -> Result<&V, E> {
        let mut link = &self.0[bucket(hint)];
        loop {
            let node = link.get().map_or_else(|| Self::fill(link, &make), |node| Ok(node))?;
            if matches(&node.key) {
                return Ok(&node.value);
            }
            link = &node.next;
        }
    }

    /// If another thread fills the link first, the search goes on from its node.
    #[cold]
    #[inline(never)]
    fn fill<E>(link: &Link<K, V>, make: impl Fn() -> Result<(K, V), E>) -> Result<&Node<K, V>, E> {
        let (key, value) = make()?;
        Ok(link.get_or_init(|| Box::new(Node { key, value, next: OnceLock::new() })))
    }
}

/// Things that are costly to load, by two names. One thread loads each, and a failure is tried again.
pub struct Loads<V>(Table<[String; 2], (OnceLock<V>, Mutex<()>)>);

impl<V> Loads<V> {
    pub const fn new() -> Self {
        Self(Table::new())
    }

    #[inline]
    pub fn get<E>(&self, names: [&str; 2], load: impl FnOnce() -> Result<V, E>) -> Result<&V, E> {
        let empty = || Ok::<_, Infallible>((names.map(Into::into), Default::default()));
        let Ok((value, loading)) =
            self.0.get_or_make(names[0].as_bytes(), |known| *known == names, empty);
        if let Some(value) = value.get() {
            return Ok(value);
        }
        let _alone = lock(loading);
        value.get().map_or_else(|| load().map(|loaded| value.get_or_init(|| loaded)), Ok)
    }
}

#[inline(always)]
fn bucket(hint: &[u8]) -> usize {
    (hash(hint) >> 32) as usize % BUCKETS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_agree_and_a_failure_is_not_remembered() {
        let table = Table::<u32, u32>::new();
        assert_eq!(table.get_or_make(b"", |&key| key == 0, || Err("missing")), Err("missing"));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                // One hint for all, so that every key lands in one chain.
                scope.spawn(|| {
                    for n in 0..200 {
                        assert_eq!(
                            table.get_or_make(b"", |&key| key == n, || Ok::<_, ()>((n, n * 2))),
                            Ok(&(n * 2))
                        );
                    }
                });
            }
        });
    }
}
