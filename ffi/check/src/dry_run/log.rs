//! What the child of a dry run tells its parent. The log is in shared memory, so all that was
//! written survives however the child ends.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::mapping::Words;

/// Entries beyond this many are dropped.
const CAPACITY: usize = 1 << 18;

/// What an entry's two numbers are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// The start and the end of a range that was read.
    Read = 1,
    /// The same for a range that was written.
    Write,
    /// The address of a word that held a host pointer, and that pointer.
    Pointer,
    /// The address of an access that failed, and the instruction that made it.
    Crash,
}

/// The first word counts the entries. The first entry is kept for a crash.
pub struct Log(Words);

impl Log {
    pub fn new() -> io::Result<Self> {
        Words::shared(1 + 3 * CAPACITY).map(Self)
    }

    /// Whether so much has been written that details should be left out.
    pub fn is_long(&self) -> bool {
        self.0[0].load(Relaxed) as usize > CAPACITY / 3
    }

    pub fn add(&self, kind: Entry, a: u64, b: u64) {
        let index = match kind {
            Entry::Crash => 0,
            _ => 1 + self.0[0].fetch_add(1, Relaxed) as usize,
        };
        if let Some([kind_word, a_word, b_word]) = self.0[1..].as_chunks().0.get(index) {
            a_word.store(a, Relaxed);
            b_word.store(b, Relaxed);
            kind_word.store(kind as u64, Relaxed);
        }
    }

    /// The entries of one kind. The child has ended.
    pub fn entries(&self, kind: Entry) -> impl Iterator<Item = (u64, u64)> {
        let entries = self.0[1..].as_chunks().0.iter();
        let entries = entries.take((self.0[0].load(Relaxed) as usize).saturating_add(1));
        let wanted = entries.filter(move |[word, _, _]| word.load(Relaxed) == kind as u64);
        wanted.map(|[_, a, b]| (a.load(Relaxed), b.load(Relaxed)))
    }
}
