//! Releasing maps: each goes to wait for the work that may still use it.

use crate::error::{Error, Result};
use crate::maps::{MapId, Record, Retired, Shard, Uses};
use crate::pool::Block;
use crate::state::{Core, shard_of};
use crate::sync::{Arc, MutexGuard, Ordering};
use crate::timeline::Timeline;

impl Core {
    /// Releases a map after its recorded uses, and after all work so far on `last`.
    pub fn release(self: &Arc<Self>, id: MapId, last: Option<&Arc<Timeline>>) -> Result<()> {
        let mut shard = self.shard_of_map(id);
        let record = shard.live(id);
        if self.submissions.is_closed() {
            // Fini decides what becomes of every map, and a late release changes nothing.
            return Ok(());
        }
        let record = record.map_err(|_| Error::UnknownMap)?;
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
        } else {
            // Before the ticket, whose atomic addition would make the record's cache lines arrive
            // one after the other.
            let record = shard.remove(id);
            let last = last.map(|timeline| (timeline, timeline.issue()));
            self.retire(shard, id.shard(), record, last);
        }
        Ok(())
    }

    /// Sends on the record of a released map, which was taken from the locked shard `home`.
    #[inline(always)]
    pub fn retire(
        self: &Arc<Self>,
        shard: MutexGuard<'_, Shard>,
        home: usize,
        record: Record,
        last: Option<(&Arc<Timeline>, u64)>,
    ) {
        let Record {
            block, mut uses, ..
        } = record;
        // Before another thread can have the block, so that it is never counted twice.
        let is_over_limit = self.memory.sub_live(home, block.size);
        // The last write is among the uses already; the last owner's ticket may not be.
        if let Some(after) = record.after
            && !last.is_some_and(|(timeline, _)| after.is_on(timeline))
            && !uses.iter().any(|other| other.is_on(&after.timeline))
        {
            uses.push(after);
        }
        match last {
            _ if !record.tracked => {
                drop(shard);
                self.add_to_batch(block);
            }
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
                    self.memory.put_back([unused]);
                }
            }
        }
        if is_over_limit {
            self.relieve();
        }
    }

    /// Queues the block behind one of its unfinished uses, or returns it if it has none.
    #[must_use]
    pub fn route(&self, block: Block, mut uses: Uses) -> Option<Block> {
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
        others.iter().for_each(|other| other.timeline.want_mark());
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
}
