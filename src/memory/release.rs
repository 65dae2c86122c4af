//! Releasing and reclaiming. A released map waits for the work that may still use it, and its block
//! then returns to the pool.

use super::allocator::Allocator;
use super::maps::{MapId, Record, Retired, SHARDS, Shard, Uses, shard_of};
use crate::error::{Error, Result};
use crate::pool::Block;
use crate::sys::sync::{Arc, MutexGuard, Ordering};
use crate::track::Timeline;

/// Whether a release has taken the unused memory over the cache limit. The caller must then have it
/// trimmed.
#[must_use]
pub(crate) struct OverLimit(pub bool);

impl Allocator {
    /// Releases a map after its recorded uses, and after all work so far on `last`.
    pub fn release(&self, id: MapId, last: Option<&Arc<Timeline>>) -> Result<OverLimit> {
        let mut shard = self.shard_of_map(id);
        let record = shard.live(id);
        if self.streams.submissions.is_closed() {
            // Fini decides what becomes of every map, and a late release changes nothing.
            return Ok(OverLimit(false));
        }
        let record = record?;
        if record.is_present {
            return Err(Error::InvalidArgument(
                "the present table owns this map; delete its host range or copy it out instead"
                    .into(),
            ));
        }
        if record.pins > 0 {
            record.released = true;
            if let Some(timeline) = last {
                record.add_use(timeline.ticket(timeline.issue()));
            }
            return Ok(OverLimit(false));
        }
        let record = shard.remove(id);
        let last = last.map(|timeline| (timeline, timeline.issue()));
        Ok(self.retire(shard, id.shard(), record, last))
    }

    /// Queues the block of a released map behind its uses. The record was taken from `shard`, whose
    /// index is `home`.
    #[inline(always)]
    pub fn retire(
        &self,
        shard: MutexGuard<'_, Shard>,
        home: usize,
        record: Record,
        last: Option<(&Arc<Timeline>, u64)>,
    ) -> OverLimit {
        let Record {
            block, mut uses, ..
        } = record;
        // Before another thread can have the block, so that it is never counted twice.
        self.pools.of(&block).sub_live(&block);
        if !record.tracked {
            drop(shard);
            self.batches.add(block, &self.streams, &self.pools);
            return OverLimit(self.pools.is_over_limit());
        }
        // The writes are among the uses already; the last owner's ticket may not be.
        for write in record.writes {
            if !last.is_some_and(|(timeline, _)| write.is_on(timeline))
                && !uses.iter().any(|other| other.is_on(&write.timeline))
            {
                uses.push(write);
            }
        }
        match last {
            Some((timeline, number)) if shard_of(timeline) == home => {
                if !uses.is_empty() {
                    uses.retain(|other| !other.is_on(timeline) && !other.is_known_complete());
                }
                self.enqueue(shard, timeline, number, block, uses);
            }
            _ => {
                drop(shard);
                if let Some((timeline, number)) = last {
                    uses.retain(|other| !other.is_on(timeline));
                    uses.push(timeline.ticket(number));
                }
                if let Some(unused) = self.route(block, uses) {
                    self.pools.put_back([unused]);
                }
            }
        }
        OverLimit(self.pools.is_over_limit())
    }

    /// Queues the block behind one of its unfinished uses, or returns it if it has none.
    #[must_use]
    fn route(&self, block: Block, mut uses: Uses) -> Option<Block> {
        uses.retain(|ticket| !ticket.is_known_complete());
        let Some(next) = uses.pop() else {
            return Some(block);
        };
        let shard = self.shard(shard_of(&next.timeline));
        self.enqueue(shard, &next.timeline, next.number, block, uses);
        None
    }

    #[inline(always)]
    fn enqueue(
        &self,
        mut shard: MutexGuard<'_, Shard>,
        timeline: &Arc<Timeline>,
        number: u64,
        block: Block,
        others: Uses,
    ) {
        others.iter().for_each(|other| other.timeline.want_event());
        let retired = Retired {
            block,
            number,
            others,
        };
        let bit = 1 << shard_of(timeline);
        if self.retiring_shards.load(Ordering::Acquire) & bit == 0 {
            self.retiring_shards.fetch_or(bit, Ordering::AcqRel);
        }
        let is_due = shard.retire(timeline, retired);
        drop(shard);
        if is_due {
            // A fault is remembered, and a release has no use for any other error.
            let _ = self.reclaim_stream(timeline);
        }
    }

    /// Returns to the pool the blocks whose work has completed, and counts them.
    pub fn reclaim(&self) -> Result<usize> {
        let mut reclaimed = 0;
        let retiring = self.retiring_shards.load(Ordering::Acquire);
        for index in (0..SHARDS).filter(|index| retiring >> index & 1 != 0) {
            let awaited: Vec<_> = {
                let queues = &self.shard(index).retired;
                queues
                    .values()
                    .map(|queue| queue.timeline.clone())
                    .collect()
            };
            for timeline in awaited {
                reclaimed += self.reclaim_stream(&timeline)?;
            }
        }
        self.batches.seal(&self.streams, &self.pools);
        Ok(reclaimed + self.batches.reclaim(&self.streams, &self.pools)?)
    }

    fn reclaim_stream(&self, timeline: &Timeline) -> Result<usize> {
        let guarded = &self.streams.guarded;
        timeline.refresh_and_record(guarded)?;
        let finished = self.shard(shard_of(timeline)).take_finished(timeline);
        let mut unused = Vec::with_capacity(finished.len());
        for entry in finished {
            // The block's other streams may have been polled already in this pass. Polling them
            // again here saves a whole further pass.
            for other in entry
                .others
                .iter()
                .filter(|other| !other.is_known_complete())
            {
                let _ = other.timeline.refresh_and_record(guarded);
            }
            unused.extend(self.route(entry.block, entry.others));
        }
        let count = unused.len();
        self.pools.put_back(unused);
        Ok(count)
    }
}
