//! Splits large segments into blocks and merges them again. Plain bookkeeping: it knows addresses,
//! and nothing of drivers, streams or threads.

#![forbid(unsafe_code)]

pub mod budget;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use slab::Slab;

use crate::hal::ALIGNMENT;

const MIB: u64 = 1 << 20;

/// Blocks below this size share segments of twice the size.
pub(crate) const SMALL: u64 = MIB;
/// Other blocks up to this size do too. A larger one gets a segment of its own size.
const MEDIUM: u64 = 16 * MIB;

/// Requests share segments only with others of about their size, so that a small, long-lived block
/// does not keep a large segment from being returned. Above `MEDIUM`, each doubling is two classes.
fn class_of(size: u64) -> usize {
    if size <= MEDIUM {
        return usize::from(size >= SMALL);
    }
    let exponent = (size - 1).ilog2();
    let upper_half = (size - 1) >> (exponent - 1) & 1;
    2 + 2 * (exponent - MEDIUM.ilog2()) as usize + upper_half as usize
}

/// The size of the block that serves a request, or `None` if that overflows.
pub(crate) fn block_size(bytes: u64) -> Option<u64> {
    bytes.max(1).checked_next_multiple_of(ALIGNMENT)
}

/// The segment worth getting for a block of `size`, with room to spare only up to `at_most`.
pub(crate) fn segment_size(size: u64, at_most: u64) -> u64 {
    let roomy = match size {
        _ if size < SMALL => 2 * SMALL,
        _ if size <= MEDIUM => 2 * MEDIUM,
        _ => size.next_multiple_of(2 * MIB),
    };
    roomy.min(at_most / ALIGNMENT * ALIGNMENT).max(size)
}

/// One allocation of the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub address: u64,
    pub size: u64,
    /// The size of the block it was added for.
    pub made_for: u64,
}

/// Part of a segment, out of the pool until it is given to [`Pool::free`]. It cannot be cloned,
/// so it cannot be freed twice.
#[derive(Debug)]
pub(crate) struct Block {
    pub address: u64,
    pub size: u64,
    span: Key,
}

/// Names a span.
type Key = usize;

/// A block or a gap, linked to its neighbours in the segment. Two gaps are never neighbours.
#[derive(Clone, Copy, Debug)]
struct Span {
    address: u64,
    size: u64,
    /// The class that the segment was made for.
    class: usize,
    is_gap: bool,
    before: Option<Key>,
    after: Option<Key>,
}

/// A best-fit allocator.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    /// By address.
    segments: BTreeMap<u64, Segment>,
    spans: Slab<Span>,
    /// The size and key of each gap, by class.
    gaps: Vec<BTreeSet<(u64, Key)>>,
    /// The size and key of each gap that is a whole segment.
    idle: BTreeSet<(u64, Key)>,
    cached: u64,
}

impl Pool {
    /// Bytes in gaps.
    pub fn cached(&self) -> u64 {
        self.cached
    }

    pub fn has_idle_segment(&self) -> bool {
        !self.idle.is_empty()
    }

    /// Whether the address lies in a segment.
    pub fn owns(&self, address: u64) -> bool {
        let nearest = self.segments.range(..=address).next_back();
        nearest.is_some_and(|(start, segment)| address - start < segment.size)
    }

    pub fn segments(&self) -> Vec<Segment> {
        self.segments.values().copied().collect()
    }

    /// Takes a block of `size`, a multiple of the alignment, from the segments of its class, or of
    /// the next if it is near enough to that.
    pub fn alloc(&mut self, size: u64) -> Option<Block> {
        let largest = if size < SMALL {
            size
        } else {
            size.saturating_add(size / 4)
        };
        self.take_best_fit(class_of(size)..class_of(largest) + 1, size)
    }

    /// Takes a block from any gap that fits, for when the driver has no more to give.
    pub fn alloc_anywhere(&mut self, size: u64) -> Option<Block> {
        self.take_best_fit(0..self.gaps.len(), size)
    }

    /// Adds a segment and takes from it the block that it was made for.
    pub fn add(&mut self, segment: Segment) -> Block {
        self.segments.insert(segment.address, segment);
        let class = class_of(segment.made_for);
        if class >= self.gaps.len() {
            self.gaps.resize_with(class + 1, BTreeSet::new);
        }
        let key = self.spans.insert(Span {
            address: segment.address,
            size: segment.size,
            class,
            is_gap: false,
            before: None,
            after: None,
        });
        self.split(key, segment.made_for)
    }

    /// Turns a block into a gap, and merges that with the gaps on either side.
    pub fn free(&mut self, block: Block) {
        let mut key = block.span;
        debug_assert_eq!(self.spans[key].address, block.address);
        let Span { before, after, .. } = self.spans[key];
        let gap = |side: Option<Key>| side.filter(|&key| self.spans[key].is_gap);
        let (before, after) = (gap(before), gap(after));
        if let Some(after) = after {
            self.close_gap(after);
            self.merge(key, after);
        }
        if let Some(before) = before {
            self.close_gap(before);
            self.merge(before, key);
            key = before;
        }
        self.open_gap(key);
    }

    /// Removes a segment that holds no block: the smallest of at least `wanted` bytes, or else the
    /// largest.
    pub fn remove_idle(&mut self, wanted: u64) -> Option<Segment> {
        let enough = self.idle.range((wanted, Key::MIN)..).next();
        let &(_, key) = enough.or(self.idle.last())?;
        self.close_gap(key);
        self.segments.remove(&self.spans.remove(key).address)
    }

    fn take_best_fit(&mut self, classes: Range<usize>, size: u64) -> Option<Block> {
        let fits = classes.filter_map(|class| self.gaps.get(class)?.range((size, 0)..).next());
        let &(_, key) = fits.min()?;
        self.close_gap(key);
        Some(self.split(key, size))
    }

    /// Cuts the span down to `size`, and makes a gap of the rest.
    fn split(&mut self, key: Key, size: u64) -> Block {
        let span = &mut self.spans[key];
        debug_assert!(!span.is_gap && size <= span.size && size.is_multiple_of(ALIGNMENT));
        let (address, after) = (span.address, span.after);
        if span.size > size {
            let rest = Span {
                address: address + size,
                size: span.size - size,
                before: Some(key),
                ..*span
            };
            let rest = self.spans.insert(rest);
            if let Some(after) = after {
                self.spans[after].before = Some(rest);
            }
            let span = &mut self.spans[key];
            (span.size, span.after) = (size, Some(rest));
            self.open_gap(rest);
        }
        Block {
            address,
            size,
            span: key,
        }
    }

    fn merge(&mut self, first: Key, second: Key) {
        let Span { size, after, .. } = self.spans.remove(second);
        let span = &mut self.spans[first];
        (span.size, span.after) = (span.size + size, after);
        if let Some(after) = after {
            self.spans[after].before = Some(first);
        }
    }

    fn open_gap(&mut self, key: Key) {
        let span = &mut self.spans[key];
        debug_assert!(!span.is_gap);
        span.is_gap = true;
        self.cached += span.size;
        if span.before.is_none() && span.after.is_none() {
            self.idle.insert((span.size, key));
        }
        self.gaps[span.class].insert((span.size, key));
    }

    fn close_gap(&mut self, key: Key) {
        let span = &mut self.spans[key];
        debug_assert!(span.is_gap);
        span.is_gap = false;
        self.cached -= span.size;
        if span.before.is_none() && span.after.is_none() {
            self.idle.remove(&(span.size, key));
        }
        self.gaps[span.class].remove(&(span.size, key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grow(pool: &mut Pool, address: u64, made_for: u64) -> Block {
        pool.add(Segment {
            address,
            size: segment_size(made_for, u64::MAX),
            made_for,
        })
    }

    #[test]
    fn neighbours_merge_into_an_idle_segment_in_any_order() {
        for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 0, 2]] {
            let mut pool = Pool::default();
            let mut blocks = [
                Some(grow(&mut pool, 0, 256)),
                pool.alloc(512),
                pool.alloc(256),
            ];
            let addresses = blocks.each_ref().map(|b| b.as_ref().unwrap().address);
            assert_eq!(addresses, [0, 256, 768]);
            for i in order {
                assert!(!pool.has_idle_segment());
                pool.free(blocks[i].take().unwrap());
            }
            assert_eq!(pool.remove_idle(0).map(|s| s.size), Some(2 * MIB));
            assert_eq!((pool.cached(), pool.spans.is_empty()), (0, true));
        }
    }

    #[test]
    fn segments_that_touch_do_not_merge() {
        let mut pool = Pool::default();
        let blocks = [0, 32 * MIB].map(|address| grow(&mut pool, address, 32 * MIB));
        blocks.into_iter().for_each(|block| pool.free(block));
        assert!(pool.alloc_anywhere(33 * MIB).is_none());
    }

    #[test]
    fn a_large_segment_serves_a_much_smaller_request_only_as_a_last_resort() {
        let mut pool = Pool::default();
        let block = grow(&mut pool, 0, 4096 * MIB);
        pool.free(block);
        for size in [256, MIB, 512 * MIB] {
            assert!(pool.alloc(size).is_none());
        }
        assert!(pool.alloc(3072 * MIB).is_some());
        assert_eq!(pool.alloc_anywhere(256).unwrap().address, 3072 * MIB);
    }
}
