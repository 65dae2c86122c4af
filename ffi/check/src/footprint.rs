//! The memory that an operation is known to use.

use std::sync::Arc;

use crate::blocks::Block;
use crate::ranges::Ranges;

/// The size of the largest scalar.
pub const SCALAR_BYTES: u64 = 16;

/// What an operation does within one block.
pub struct BlockUse {
    pub block: Arc<Block>,
    pub reads: Ranges,
    pub writes: Ranges,
}

impl BlockUse {
    /// The start of what it reads of `written` with no write nearby, if that is more than a scalar.
    fn array_only_read(&self, written: &Ranges) -> Option<u64> {
        const MOST_SAMPLES: usize = 1 << 16;
        let is_only_read = |at: &u64| {
            let near = at - SCALAR_BYTES..at + SCALAR_BYTES;
            self.writes.within(near).next().is_none()
        };
        let shared = (self.reads.as_slice().iter()).flat_map(|read| written.within(read.clone()));
        let samples = shared.flat_map(|range| range.step_by(SCALAR_BYTES as usize));
        let mut found = samples.take(MOST_SAMPLES).filter(is_only_read);
        let first = found.next()?;
        found.any(|at| at - first >= SCALAR_BYTES).then_some(first)
    }
}

/// In order of the blocks' numbers. It may lack accesses, but all that it has really happen, so a
/// conflict between two footprints is never a false alarm.
#[derive(Default)]
pub struct Footprint(Vec<BlockUse>);

/// A byte that two operations both use, and at least one of them writes.
pub struct Conflict {
    pub block: Arc<Block>,
    pub address: u64,
    /// Whether each of the two writes it.
    pub writes: [bool; 2],
}

impl FromIterator<BlockUse> for Footprint {
    fn from_iter<I: IntoIterator<Item = BlockUse>>(uses: I) -> Self {
        let is_used = |each: &BlockUse| !each.reads.is_empty() || !each.writes.is_empty();
        let mut uses: Vec<_> = uses.into_iter().filter(is_used).collect();
        uses.sort_unstable_by_key(|each| each.block.number);
        Self(uses)
    }
}

impl Footprint {
    /// The part of `reads` and `writes` that lies in `blocks`.
    pub fn new(blocks: &[Arc<Block>], reads: &Ranges, writes: &Ranges) -> Self {
        let within = |block: &Arc<Block>| BlockUse {
            block: block.clone(),
            reads: reads.within(block.data.clone()).collect(),
            writes: writes.within(block.data.clone()).collect(),
        };
        blocks.iter().map(within).collect()
    }

    pub fn of_block(&self, block: &Block) -> Option<&BlockUse> {
        let found = (self.0).binary_search_by_key(&block.number, |each| each.block.number);
        Some(&self.0[found.ok()?])
    }

    pub fn conflict_with(&self, other: &Self) -> Option<Conflict> {
        self.0.iter().find_map(|ours| {
            let theirs = other.of_block(&ours.block)?;
            let pairs = [
                (&ours.writes, &theirs.writes, [true, true]),
                (&ours.writes, &theirs.reads, [true, false]),
                (&ours.reads, &theirs.writes, [false, true]),
            ];
            pairs.into_iter().find_map(|(a, b, writes)| {
                Some(Conflict {
                    address: a.first_shared(b)?,
                    block: ours.block.clone(),
                    writes,
                })
            })
        })
    }

    /// The same for two kernels with atomics, whose accesses cannot be told from plain ones. An atomic
    /// update writes where it reads, so only an array that one of the two merely reads counts.
    pub fn plain_conflict_with(&self, other: &Self) -> Option<Conflict> {
        self.0.iter().find_map(|ours| {
            let theirs = other.of_block(&ours.block)?;
            let pairs = [(theirs, ours, [true, false]), (ours, theirs, [false, true])];
            pairs.into_iter().find_map(|(reader, writer, writes)| {
                Some(Conflict {
                    address: reader.array_only_read(&writer.writes)?,
                    block: ours.block.clone(),
                    writes,
                })
            })
        })
    }

    /// Where its accesses to each block begin and end. A conflict that is not all over a block is
    /// most likely there, as when two halves of an array overlap by a row.
    pub fn edges(&self) -> impl Iterator<Item = u64> {
        let sets = self.0.iter().flat_map(|each| [&each.writes, &each.reads]);
        sets.filter_map(Ranges::ends).flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use offmap_places::Site;

    use super::*;
    use crate::blocks::Origin;

    /// A GPU records whole ranges, and the two results lie right before the array.
    #[test]
    fn kernels_with_reductions_conflict_only_over_an_array_that_one_merely_reads() {
        let block = Block::new(1, 1000..5008, 0, Origin::Mapping, Site::UNKNOWN);
        let blocks = [Arc::new(block)];
        let (sum, other_sum, array) = (1000..1004, 1004..1008, 1008..5008);
        let kernel = |reads: &[&Range<u64>], writes: &[&Range<u64>]| {
            let [reads, writes] = [reads, writes].map(|r| r.iter().copied().cloned().collect());
            Footprint::new(&blocks, &reads, &writes)
        };
        let writer = kernel(&[&sum], &[&sum, &array]);
        let reader = kernel(&[&other_sum, &array], &[&other_sum]);
        let conflict = writer.plain_conflict_with(&reader).unwrap();
        assert!(array.contains(&conflict.address) && conflict.writes == [true, false]);
        let updater = kernel(&[&sum, &array], &[&sum, &array]);
        assert!(updater.plain_conflict_with(&updater).is_none());
        assert!(writer.plain_conflict_with(&kernel(&[&sum], &[])).is_none());
    }
}
