//! Finds a gap that fits in constant time, by lists of gaps of nearly the same size.

use super::spans::{Key, Spans};
use crate::hal::ALIGNMENT;

/// Each doubling of the size has 2 to this power bins, so sizes up to 128 KiB have one each.
const FINENESS: u32 = 8;

fn bin_of(size: u64) -> usize {
    let units = size / ALIGNMENT;
    let shift = (units | 1).ilog2().saturating_sub(FINENESS);
    ((shift as usize) << FINENESS) + (units >> shift) as usize
}

/// The gaps of one class. The lists run through the spans.
#[derive(Debug, Default)]
pub(super) struct Bins {
    heads: Vec<Option<Key>>,
    /// A bit for each list that is not empty.
    occupied: Vec<u64>,
}

impl Bins {
    pub fn insert(&mut self, spans: &mut Spans, key: Key) {
        let span = &mut spans[key];
        let bin = bin_of(span.size);
        if bin >= self.heads.len() {
            self.heads.resize(bin + 1, None);
            self.occupied.resize(bin / 64 + 1, 0);
        }
        let next = self.heads[bin].replace(key);
        span.next_gap = next;
        match next {
            Some(next) => spans[next].previous_gap = Some(key),
            None => self.occupied[bin / 64] |= 1 << (bin % 64),
        }
    }

    pub fn remove(&mut self, spans: &mut Spans, key: Key) {
        let span = &spans[key];
        let (bin, previous, next) = (bin_of(span.size), span.previous_gap, span.next_gap);
        if self.heads[bin] == Some(key) {
            self.heads[bin] = next;
            if next.is_none() {
                self.occupied[bin / 64] &= !(1 << (bin % 64));
            }
        } else if let Some(previous) = previous {
            spans[previous].next_gap = next;
            if let Some(next) = next {
                spans[next].previous_gap = Some(previous);
            }
        }
    }

    /// A gap of at least `size` from the lowest bin that has one. Of those in the size's own bin,
    /// which may be too small, at most `tries` are looked at.
    pub fn fit(&self, spans: &Spans, size: u64, tries: usize) -> Option<Key> {
        let bin = bin_of(size);
        let own = std::iter::successors(*self.heads.get(bin)?, |&key| spans[key].next_gap);
        let close = own.take(tries).find(|&key| spans[key].size >= size);
        close.or_else(|| self.heads[self.first_occupied(bin + 1)?])
    }

    fn first_occupied(&self, from: usize) -> Option<usize> {
        let mut index = from / 64;
        let mut word = self.occupied.get(index)? & (u64::MAX << (from % 64));
        while word == 0 {
            index += 1;
            word = *self.occupied.get(index)?;
        }
        Some(index * 64 + word.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_rise_with_the_size_one_at_a_time() {
        for units in 1..100_000 {
            let rise = bin_of((units + 1) * ALIGNMENT) - bin_of(units * ALIGNMENT);
            assert!(rise == 1 || rise == 0 && units >= 512);
        }
    }
}
