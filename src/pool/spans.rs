//! The blocks and gaps of a pool, by key.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use crate::prefetch::prefetch;

/// Names a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(NonZeroU32);

impl Key {
    pub const MIN: Self = Self(NonZeroU32::MIN);

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A block or a gap, linked to its neighbours in the segment. Two gaps are never neighbours.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub address: u64,
    pub size: u64,
    /// The class that the segment was made for.
    pub class: u8,
    pub is_gap: bool,
    pub before: Option<Key>,
    pub after: Option<Key>,
    /// A gap's neighbours in its bin. The first gap's `previous_gap` means nothing.
    pub previous_gap: Option<Key>,
    pub next_gap: Option<Key>,
}

impl Span {
    pub fn is_whole_segment(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }
}

/// Unlike a `Slab`, this finds a span without reading it, and so can prefetch it.
#[derive(Debug, Default)]
pub(super) struct Spans {
    all: Vec<Span>,
    vacant: Vec<Key>,
}

impl Spans {
    pub fn insert(&mut self, span: Span) -> Key {
        if let Some(key) = self.vacant.pop() {
            self[key] = span;
            return key;
        }
        let key = Key(NonZeroU32::MIN.saturating_add(self.all.len() as u32));
        self.all.push(span);
        key
    }

    pub fn remove(&mut self, key: Key) -> Span {
        self.vacant.push(key);
        self[key]
    }

    /// A span may lie across two cache lines.
    pub fn prefetch(&self, key: Key) {
        let span = std::ptr::from_ref(&self[key]);
        prefetch(span);
        prefetch(span.wrapping_add(1).wrapping_byte_sub(1));
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.all.len() == self.vacant.len()
    }
}

impl Index<Key> for Spans {
    type Output = Span;

    fn index(&self, key: Key) -> &Span {
        &self.all[key.index()]
    }
}

impl IndexMut<Key> for Spans {
    fn index_mut(&mut self, key: Key) -> &mut Span {
        &mut self.all[key.index()]
    }
}
