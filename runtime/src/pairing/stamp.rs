//! What ranks compare at each collective.

use super::threads::Thread;

/// One word that tells a peer which call a rank makes, and on which thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Stamp(pub u64);

impl Stamp {
    /// `signature` is a hash of all that the ranks must agree on.
    #[inline]
    pub fn new(signature: u64, thread: Thread) -> Self {
        Self(signature >> Thread::BITS << Thread::BITS | u64::from(thread.0))
    }

    pub fn is_same_call(self, other: Self) -> bool {
        self.0 >> Thread::BITS == other.0 >> Thread::BITS
    }

    pub fn thread(self) -> Thread {
        Thread((self.0 % (1 << Thread::BITS)) as u32)
    }
}
