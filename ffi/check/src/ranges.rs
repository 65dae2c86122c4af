//! Sets of addresses.

use std::ops::Range;

/// Ranges in ascending order, none of which is empty or touches another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<Range<u64>>);

/// The addresses that are in both ranges, if there are any.
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|r| !r.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl From<Range<u64>> for Ranges {
    fn from(range: Range<u64>) -> Self {
        std::iter::once(range).collect()
    }
}

impl Ranges {
    pub fn as_slice(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The parts of the set that lie in `limits`.
    pub fn within(&self, limits: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|range| range.end <= limits.start);
        (self.0[first..].iter()).map_while(move |range| overlap(range, &limits))
    }

    /// The range that holds `address`.
    pub fn holding(&self, address: u64) -> Option<&Range<u64>> {
        let first = self.0.partition_point(|range| range.end <= address);
        self.0.get(first).filter(|range| range.contains(&address))
    }

    /// The lowest address that is in both sets.
    pub fn first_shared(&self, other: &Self) -> Option<u64> {
        if self.0.len() > other.0.len() {
            return other.first_shared(self);
        }
        let mut ranges = self.0.iter();
        ranges.find_map(|range| Some(other.within(range.clone()).next()?.start))
    }

    /// The lowest and the highest address.
    pub fn ends(&self) -> Option<[u64; 2]> {
        Some([self.0.first()?.start, self.0.last()?.end - 1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_sorted_and_merged() {
        let set: Ranges = [8..12, 0..2, 5..5, 9..10, 2..4].into_iter().collect();
        assert_eq!(set.as_slice(), [0..4, 8..12]);
        assert_eq!(set.within(3..9).collect::<Vec<_>>(), [3..4, 8..9]);
        assert_eq!((set.holding(4), set.holding(8)), (None, Some(&(8..12))));
        assert_eq!(set.ends(), Some([0, 11]));
    }

    #[test]
    fn interleaved_sets_share_nothing() {
        let every_other = |first: u64| (0..9).map(move |i| first + 8 * i..first + 8 * i + 4);
        let (even, odd): (Ranges, Ranges) = (every_other(0).collect(), every_other(4).collect());
        assert_eq!(even.first_shared(&odd), None);
        assert_eq!(even.first_shared(&(21..30).into()), Some(24));
    }
}
