//! Keeps what a thread has decoded lately, within a bound. XLA never says that a program is gone.

#![forbid(unsafe_code)]

use std::borrow::Borrow;
use std::cell::RefCell;
use std::hash::Hash;
use std::rc::Rc;
use std::thread::LocalKey;

use rustc_hash::FxHashMap;

/// Past either of these, a thread starts afresh.
pub const MOST_ENTRIES: usize = 4096;
const MOST_BYTES: usize = hlolink_contract::limits::MOST_DESCRIPTOR_BYTES;

pub struct Recent<K, V> {
    entries: FxHashMap<K, Rc<V>>,
    bytes: usize,
}

/// Each thread has its own, so that a look-up takes no lock.
pub type PerThread<K, V> = LocalKey<RefCell<Recent<K, V>>>;

impl<K, V> Recent<K, V> {
    pub const fn new() -> RefCell<Self> {
        RefCell::new(Self { entries: FxHashMap::with_hasher(rustc_hash::FxBuildHasher), bytes: 0 })
    }
}

#[inline(always)]
pub fn find<K, V, Q>(recent: &'static PerThread<K, V>, key: &Q) -> Option<Rc<V>>
where
    K: Borrow<Q> + Hash + Eq,
    Q: Hash + Eq + ?Sized,
{
    // A thread that is exiting has none.
    recent.try_with(|recent| recent.borrow().entries.get(key).cloned()).ok()?
}

/// `bytes` is what the entry holds besides itself.
#[cold]
pub fn keep<K: Hash + Eq, V>(
    recent: &'static PerThread<K, V>,
    key: K,
    value: V,
    bytes: usize,
) -> Rc<V> {
    let value = Rc::new(value);
    _ = recent.try_with(|recent| {
        let mut recent = recent.borrow_mut();
        if recent.entries.len() >= MOST_ENTRIES || recent.bytes + bytes > MOST_BYTES {
            recent.entries.clear();
            recent.bytes = 0;
        }
        recent.bytes += bytes;
        recent.entries.insert(key, value.clone());
    });
    value
}

/// What `decode` makes of a text. Parsing it each time would cost more than the rest of a call.
#[inline(always)]
pub fn decoded<V, E>(
    recent: &'static PerThread<Box<[u8]>, V>,
    text: &[u8],
    decode: impl FnOnce(&[u8]) -> Result<V, E>,
) -> Result<Rc<V>, E> {
    match find(recent, text) {
        Some(known) => Ok(known),
        None => Ok(keep(recent, text.into(), decode(text)?, text.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    thread_local! {
        static TEXTS: RefCell<Recent<Box<[u8]>, ()>> = const { Recent::new() };
    }

    fn decode(text: &[u8]) -> std::rc::Weak<()> {
        Rc::downgrade(&decoded(&TEXTS, text, |_| Ok::<_, ()>(())).unwrap())
    }

    #[test]
    fn a_text_is_decoded_once_and_freed_after_many_others() {
        let first = decode(b"first");
        assert!(first.ptr_eq(&decode(b"first")) && first.strong_count() == 1);
        (0..MOST_ENTRIES).for_each(|number| _ = decode(&number.to_ne_bytes()));
        assert_eq!(first.strong_count(), 0);
    }

    #[test]
    fn long_texts_are_freed_sooner() {
        let first = decode(&vec![1; MOST_BYTES / 2 + 1]);
        decode(&vec![2; MOST_BYTES / 2]);
        assert_eq!(first.strong_count(), 0);
    }
}
