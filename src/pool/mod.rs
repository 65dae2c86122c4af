//! Splits segments into blocks and merges them again. This is plain bookkeeping: it knows addresses,
//! and nothing of drivers, streams or threads.
//!
//! A driver takes back only whole segments, so one live block keeps its whole segment from being
//! returned. The pool therefore counts its *excess*: the most memory that its blocks could pin beyond
//! what the same blocks would take from the bare driver. Callers say how much excess they allow.

#![forbid(unsafe_code)]

pub mod budget;
mod segment;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use slab::Slab;

pub(crate) use self::segment::{Block, Kind, MEDIUM, SMALL, Segment, block_size, driver_size};
use crate::hal::ALIGNMENT;

/// Names a span.
type Key = usize;

/// A block or a gap, linked to its neighbours in the segment. Two gaps are never neighbours.
#[derive(Clone, Copy, Debug)]
struct Span {
    address: u64,
    size: u64,
    kind: Kind,
    is_gap: bool,
    before: Option<Key>,
    after: Option<Key>,
}

/// A best-fit allocator.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    /// The size of the driver's pages.
    page: u64,
    /// By address.
    segments: BTreeMap<u64, Segment>,
    spans: Slab<Span>,
    /// The size and key of each gap, by the kind of its segment.
    gaps: [BTreeSet<(u64, Key)>; 3],
    /// The size and key of each gap that is a whole segment, and the tick at which it became idle.
    idle: BTreeMap<(u64, Key), u64>,
    ticks: u64,
    /// The bytes that are in no block.
    pub cached: u64,
    /// The bytes of the segments that hold no block.
    pub idle_bytes: u64,
    /// The bytes of the shared segments that hold a block.
    pub shared_in_use: u64,
    /// All of each medium segment, and the unused pages of the single segments that hold a block.
    pub excess: u64,
}

impl Pool {
    pub fn new(page: u64) -> Self {
        Self {
            page,
            ..Self::default()
        }
    }

    /// Whether the address lies in a segment.
    pub fn owns(&self, address: u64) -> bool {
        let nearest = self.segments.range(..=address).next_back();
        nearest.is_some_and(|(start, segment)| address - start < segment.size)
    }

    pub fn segments(&self) -> Vec<Segment> {
        self.segments.values().copied().collect()
    }

    /// Takes a block of `size`, a multiple of the alignment, from a segment that is meant for that size.
    /// A single segment may be up to half as large again, while the excess stays within `allowance`.
    pub fn alloc(&mut self, size: u64, allowance: u64) -> Option<Block> {
        let single = || {
            let slack = allowance.saturating_sub(self.excess).min(size / 2 + SMALL);
            self.fit(Kind::Single, size..driver_size(size, self.page) + slack + 1)
        };
        let medium = MEDIUM
            .contains(&size)
            .then(|| self.fit(Kind::Medium, size..u64::MAX));
        let gap = medium.flatten().or_else(|| match size {
            ..=SMALL => self.fit(Kind::Small, size..u64::MAX),
            _ => single(),
        });
        gap.map(|(_, key)| self.take_gap(key, size))
    }

    /// Takes a block from a medium segment alone.
    pub fn alloc_medium(&mut self, size: u64) -> Option<Block> {
        let (_, key) = self.fit(Kind::Medium, size..u64::MAX)?;
        Some(self.take_gap(key, size))
    }

    /// Whether an idle single segment is too small for `size`, but by no more than `margin`.
    pub fn has_outgrown(&self, size: u64, margin: u64) -> bool {
        self.fit(Kind::Single, size - margin..size).is_some()
    }

    /// Takes a block from any gap of a shared segment, for when the driver has no more to give.
    pub fn alloc_anywhere(&mut self, size: u64) -> Option<Block> {
        let gaps = [Kind::Small, Kind::Medium].map(|kind| self.fit(kind, size..u64::MAX));
        let (_, key) = gaps.into_iter().flatten().min()?;
        Some(self.take_gap(key, size))
    }

    /// Adds a segment, and takes its first block.
    pub fn add(&mut self, segment: Segment, block_size: u64) -> Block {
        let Segment {
            address,
            size,
            kind,
        } = segment;
        self.segments.insert(address, segment);
        self.cached += size;
        if kind == Kind::Medium {
            self.excess += size;
        }
        let key = self.spans.insert(Span {
            address,
            size,
            kind,
            is_gap: false,
            before: None,
            after: None,
        });
        self.count_as_in_use(key);
        self.split(key, block_size)
    }

    /// Takes blocks back. A run of neighbours is merged first, so that it becomes a gap only once.
    pub fn free(&mut self, blocks: impl IntoIterator<Item = Block>) {
        let mut run: Option<Key> = None;
        for block in blocks {
            debug_assert_eq!(self.spans[block.span].address, block.address);
            self.cached += block.size;
            self.excess -= (block.own_segment).saturating_sub(driver_size(block.size, self.page));
            match run {
                Some(run) if self.spans[run].after == Some(block.span) => {
                    self.merge(run, block.span)
                }
                _ => run
                    .replace(block.span)
                    .into_iter()
                    .for_each(|run| self.make_gap(run)),
            }
        }
        run.into_iter().for_each(|run| self.make_gap(run));
    }

    /// Turns a span into a gap, and merges that with the gaps on either side.
    fn make_gap(&mut self, mut key: Key) {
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

    /// Removes an idle segment: the smallest of at least `wanted` bytes, or else the largest.
    pub fn remove_idle(&mut self, wanted: u64) -> Option<Segment> {
        let enough = self.idle.range((wanted, 0)..).next();
        let (&(_, key), _) = enough.or(self.idle.last_key_value())?;
        self.remove_segment(key)
    }

    /// Makes every idle segment one tick older.
    pub fn tick(&mut self) {
        self.ticks += 1;
    }

    /// Whether a segment has been idle for at least `age` ticks.
    pub fn has_older_than(&self, age: u64) -> bool {
        self.older_than(age).is_some()
    }

    /// Removes the largest segment that has been idle for at least `age` ticks.
    pub fn remove_older_than(&mut self, age: u64) -> Option<Segment> {
        self.remove_segment(self.older_than(age)?)
    }

    fn older_than(&self, age: u64) -> Option<Key> {
        let found = self
            .idle
            .iter()
            .rfind(|(_, since)| self.ticks - **since >= age);
        found.map(|(&(_, key), _)| key)
    }

    fn remove_segment(&mut self, key: Key) -> Option<Segment> {
        self.close_gap(key);
        let Span {
            address,
            size,
            kind,
            ..
        } = self.spans.remove(key);
        self.cached -= size;
        if kind != Kind::Single {
            self.shared_in_use -= size;
        }
        if kind == Kind::Medium {
            self.excess -= size;
        }
        self.segments.remove(&address)
    }

    /// The smallest gap whose size is in the range.
    fn fit(&self, kind: Kind, sizes: Range<u64>) -> Option<(u64, Key)> {
        let smallest = self.gaps[kind as usize].range((sizes.start, 0)..).next();
        smallest.copied().filter(|(size, _)| *size < sizes.end)
    }

    fn take_gap(&mut self, key: Key, size: u64) -> Block {
        self.close_gap(key);
        self.split(key, size)
    }

    /// Makes a block of `size` from a span. In a shared segment, the rest becomes a gap.
    fn split(&mut self, key: Key, size: u64) -> Block {
        let span = &mut self.spans[key];
        debug_assert!(!span.is_gap && size <= span.size && size.is_multiple_of(ALIGNMENT));
        let after = span.after;
        if span.kind == Kind::Single {
            self.excess += span.size.saturating_sub(driver_size(size, self.page));
        } else if span.size > size {
            let rest = Span {
                address: span.address + size,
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
        self.cached -= size;
        let span = &self.spans[key];
        Block {
            address: span.address,
            size,
            own_segment: if span.kind == Kind::Single {
                span.size
            } else {
                0
            },
            is_spilled: false,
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
        self.gaps[span.kind as usize].insert((span.size, key));
        if span.before.is_none() && span.after.is_none() {
            self.idle.insert((span.size, key), self.ticks);
            self.idle_bytes += span.size;
            if span.kind != Kind::Single {
                self.shared_in_use -= span.size;
            }
        }
    }

    fn close_gap(&mut self, key: Key) {
        let span = &mut self.spans[key];
        debug_assert!(span.is_gap);
        span.is_gap = false;
        self.gaps[span.kind as usize].remove(&(span.size, key));
        if span.before.is_none() && span.after.is_none() {
            self.idle.remove(&(span.size, key));
            self.idle_bytes -= span.size;
            self.count_as_in_use(key);
        }
    }

    fn count_as_in_use(&mut self, whole_segment: Key) {
        let span = &self.spans[whole_segment];
        if span.kind != Kind::Single {
            self.shared_in_use += span.size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn grow(pool: &mut Pool, kind: Kind, size: u64, block_size: u64) -> Block {
        let address = (pool.segments.len() as u64) << 40;
        pool.add(
            Segment {
                address,
                size,
                kind,
            },
            block_size,
        )
    }

    #[test]
    fn neighbours_merge_into_an_idle_segment_in_any_order() {
        for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 0, 2]] {
            let mut pool = Pool::new(2 * MIB);
            let first = grow(&mut pool, Kind::Small, 2 * MIB, 256);
            let mut blocks = [Some(first), pool.alloc(512, 0), pool.alloc(256, 0)];
            let addresses = blocks.each_ref().map(|b| b.as_ref().unwrap().address);
            assert_eq!(addresses, [0, 256, 768]);
            for i in order {
                assert_eq!((pool.idle_bytes, pool.shared_in_use), (0, 2 * MIB));
                pool.free(blocks[i].take());
            }
            assert_eq!(pool.remove_idle(0).map(|s| s.size), Some(2 * MIB));
            assert_eq!(
                (pool.cached, pool.shared_in_use, pool.spans.len()),
                (0, 0, 0)
            );
        }
    }

    #[test]
    fn blocks_that_are_freed_together_merge_only_with_their_neighbours() {
        let mut pool = Pool::new(2 * MIB);
        let first = grow(&mut pool, Kind::Small, 1536, 256);
        let [b, c, kept, e, f] = [(); 5].map(|()| pool.alloc(256, 0).unwrap());
        pool.free([b, c, e, f, first]);
        let gaps: Vec<_> = pool.gaps[0].iter().map(|(size, _)| *size).collect();
        assert_eq!(gaps, [512, 768]);
        pool.free([kept]);
        assert_eq!((pool.idle_bytes, pool.spans.len()), (1536, 1));
    }

    #[test]
    fn a_single_segment_serves_a_smaller_block_only_within_the_allowance() {
        let mut pool = Pool::new(2 * MIB);
        let block = grow(&mut pool, Kind::Single, 100 * MIB, 99 * MIB);
        assert_eq!(pool.excess, 0);
        pool.free([block]);
        assert!(pool.alloc(90 * MIB, 9 * MIB).is_none());
        assert!(pool.alloc(50 * MIB, u64::MAX).is_none() && pool.alloc_anywhere(256).is_none());
        let block = pool.alloc(90 * MIB, 10 * MIB).unwrap();
        assert_eq!((pool.excess, pool.cached), (10 * MIB, 10 * MIB));
        pool.free([block]);
        assert_eq!((pool.excess, pool.cached), (0, 100 * MIB));
    }

    #[test]
    fn a_segment_ages_only_while_it_is_idle() {
        let mut pool = Pool::new(2 * MIB);
        let blocks = [20, 40].map(|size| grow(&mut pool, Kind::Single, size * MIB, size * MIB));
        pool.free(blocks);
        pool.tick();
        let used_again = pool.alloc(40 * MIB, 0).unwrap();
        pool.free([used_again]);
        pool.tick();
        assert_eq!(pool.remove_older_than(2).map(|s| s.size), Some(20 * MIB));
        assert!(!pool.has_older_than(2) && pool.has_older_than(1));
    }
}
