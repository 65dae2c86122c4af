//! The blocks and gaps of a pool.

use slab::Slab;

/// Names a span.
pub(super) type Key = usize;
pub(super) type Spans = Slab<Span>;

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
