//! Which of a device's streams may have work, so that idle streams cost nothing.
//!
//! A stream lists itself after it has been given work, and is taken off the list by the next reader
//! that finds it idle. A stream that stays listed takes no lock for this.

use std::collections::BTreeSet;

use crate::sys::sync::{Arc, AtomicBool, Mutex, Ordering::SeqCst, fence, rank};

/// The ids of the listed streams.
pub(crate) type ActiveIds = Mutex<BTreeSet<u64>, { rank::ACTIVE_STREAMS }>;

/// One stream's place in the list.
pub(crate) struct Activity {
    id: u64,
    list: Arc<ActiveIds>,
    /// This changes only under the list's lock.
    is_listed: AtomicBool,
}

impl Activity {
    pub fn new(id: u64, list: Arc<ActiveIds>) -> Self {
        Self {
            id,
            list,
            is_listed: AtomicBool::new(false),
        }
    }

    /// Lists the stream. The caller has just published its work by a sequentially consistent write.
    #[inline]
    pub fn note_work(&self) {
        if !self.is_listed.load(SeqCst) {
            let mut list = self.list.lock();
            list.insert(self.id);
            self.is_listed.store(true, SeqCst);
        }
    }

    /// Whether the stream must stay listed. The caller holds the list's lock.
    ///
    /// The flag is cleared before the last look for work. So a thread that adds work meanwhile either
    /// is seen here, or sees the cleared flag and lists the stream again.
    pub fn stays_listed(&self, has_work: impl Fn() -> bool) -> bool {
        has_work() || {
            self.is_listed.store(false, SeqCst);
            fence(SeqCst);
            let stays = has_work();
            self.is_listed.store(stays, SeqCst);
            stays
        }
    }
}
