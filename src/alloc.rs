//! Allocating maps, and what to do when the pool has no block.

use std::time::Duration;

use crate::collector::Sweep;
use crate::error::{Error, Result};
use crate::maps::{Map, Shard};
use crate::pool::{self, Block};
use crate::state::{Core, shard_of};
use crate::sync::{Arc, MutexGuard};
use crate::timeline::{Ticket, Timeline};

/// How long a host that is far ahead is held back before the pool grows once more, while a
/// quarter of the device would still be left.
const HOLD_BACK: Duration = Duration::from_millis(250);
/// How often an allocation waits for all work before it gives up. It takes more than one round
/// when a callback releases the map, or another thread gets to it first.
const ROUNDS: usize = 64;
/// Nor does it give up before this, since rounds take no time while the block is in the hands of
/// another thread.
const PERSISTENCE: Duration = Duration::from_secs(2);

impl Core {
    /// Allocates a map that no earlier work uses.
    pub fn alloc(&self, bytes: u64, tracked: bool) -> Result<Map> {
        let block = self.obtain(bytes)?;
        self.register(self.shard(0), block, bytes, tracked, None)
    }

    /// Allocates a map that earlier work on this stream alone may still use.
    pub fn alloc_on(&self, timeline: &Arc<Timeline>, bytes: u64) -> Result<Map> {
        self.check_open()?;
        let mut shard = self.shard(shard_of(timeline));
        let size = pool::block_size(bytes).filter(|_| self.config.pooling);
        if let Some((block, number)) = size.and_then(|size| shard.reuse(timeline, size)) {
            return self.register(shard, block, bytes, true, Some(timeline.ticket(number)));
        }
        drop(shard);
        let block = self.obtain(bytes)?;
        self.register(self.shard(shard_of(timeline)), block, bytes, true, None)
    }

    #[inline(always)]
    fn register(
        &self,
        mut shard: MutexGuard<'_, Shard>,
        block: Block,
        bytes: u64,
        tracked: bool,
        after: Option<Ticket>,
    ) -> Result<Map> {
        let size = block.size;
        let inserted = shard.insert(block, bytes, tracked, after);
        drop(shard);
        match inserted {
            Ok(map) => {
                self.memory.add_live(map.id.shard(), size);
                Ok(map)
            }
            Err(block) => {
                self.add_to_batch(block);
                Err(Error::InvalidArgument(
                    "too many live maps: the limit is 2^28".into(),
                ))
            }
        }
    }

    fn obtain(&self, bytes: u64) -> Result<Block> {
        self.check_open()?;
        let found = match pool::block_size(bytes).filter(|size| *size <= self.memory.capacity) {
            Some(size) => match self.memory.request(size) {
                None => self.collect_or_grow(size)?,
                cached => cached,
            },
            None => None,
        };
        found.ok_or_else(|| Error::OutOfMemory {
            requested: bytes,
            live: self.memory.live(),
            pending: self.memory.pending(),
            cached: self.memory.cached(),
            free: self.link.call(|backend| backend.free_memory()).unwrap_or(0),
        })
    }

    #[cold]
    fn collect_or_grow(&self, size: u64) -> Result<Option<Block>> {
        let mut patience = self.deadline.patience();
        let mut held_for = None;
        loop {
            self.check_open()?;
            let sweep = self.collect()?;
            if !self.should_grow_anyway(size, &sweep)
                && let Some(block) = self.memory.take(size)
            {
                return Ok(Some(block));
            }
            let has_room = self.memory.reserved() + size <= self.memory.capacity / 4 * 3;
            if !self.is_far_ahead(size) || has_room && patience.waited() > HOLD_BACK {
                break;
            }
            if self.poll_all(held_for.get_or_insert_with(|| self.horizons()))? {
                self.collect()?;
                match self.memory.take(size) {
                    None => break,
                    found => return Ok(found),
                }
            }
            patience.pause()?;
        }
        if let Some(block) = self.keep_to_budget(size)? {
            return Ok(Some(block));
        }
        match self.grow(size)? {
            None => self.wait_for_room(size),
            grown => Ok(grown),
        }
    }

    /// Makes up for growing by `size` with idle segments that no longer suit the requests. While the
    /// device is too busy to take them back, cuts the block from one instead.
    fn keep_to_budget(&self, size: u64) -> Result<Option<Block>> {
        if !self.memory.has_idle_segment() {
            return Ok(None);
        }
        match self.memory.excess_after(size) {
            0 => {}
            excess if self.can_free()? => self.memory.shed(&self.link, excess)?,
            _ if size >= pool::SMALL => return Ok(self.memory.take_anywhere(size)),
            _ => {}
        }
        Ok(None)
    }

    /// A sweep of many streams that found next to nothing would be repeated at the next request.
    /// One more small segment keeps the cost of sweeping constant per operation.
    fn should_grow_anyway(&self, size: u64, sweep: &Sweep) -> bool {
        let is_cheap = size < 64 << 10 && self.memory.cached() < 1 << 20;
        is_cheap && sweep.streams > 16 && sweep.reclaimed < sweep.streams
    }

    /// Whether so much memory waits for the device that waiting is better than growing.
    fn is_far_ahead(&self, size: u64) -> bool {
        let backlog = self.memory.pending() + self.callbacks.bytes_at_stake();
        backlog >= size && backlog + size > self.memory.capacity / 8
    }

    fn grow(&self, size: u64) -> Result<Option<Block>> {
        let _open = self.submissions.enter()?;
        let block = self.memory.grow(&self.link, size)?;
        if block.is_some() {
            self.callbacks.note_growth(size);
        }
        Ok(block.or_else(|| self.memory.take_anywhere(size)))
    }

    /// The device is full. Waits while anything that might help can still complete.
    fn wait_for_room(&self, size: u64) -> Result<Option<Block>> {
        let mut patience = self.deadline.patience();
        let mut rounds = 0;
        while rounds < ROUNDS || patience.waited() < PERSISTENCE {
            rounds += 1;
            let horizons = self.horizons();
            let mut finished = false;
            loop {
                self.check_open()?;
                // Read before collecting, so that what completes meanwhile is still found.
                let awaited = self.callbacks.are_outstanding() || self.memory.pending() > 0;
                self.collect()?;
                if let Some(block) = self.memory.take_anywhere(size) {
                    return Ok(Some(block));
                }
                let mut trimmable = self.memory.has_idle_segment();
                if trimmable && (finished || self.can_free()?) {
                    self.memory.trim(&self.link, 0)?;
                    trimmable = false;
                    if let Some(block) = self.grow(size)? {
                        return Ok(Some(block));
                    }
                }
                if !awaited && !trimmable || self.can_never_fit(size)? {
                    return self.grow(size);
                }
                patience.pause()?;
                if finished {
                    break;
                }
                finished = self.poll_all(&horizons)?;
            }
        }
        self.grow(size)
    }

    /// Whether the live maps leave too little, with no callback outstanding that might release one.
    fn can_never_fit(&self, size: u64) -> Result<bool> {
        if self.callbacks.are_outstanding() {
            return Ok(false);
        }
        let free = self.link.call(|backend| backend.free_memory())?;
        Ok(free.saturating_add(self.memory.reserved()) < self.memory.live() + size)
    }

    /// Whether giving a segment back would return at once.
    pub fn can_free(&self) -> Result<bool> {
        if !self.link.backend.free_waits() {
            return Ok(true);
        }
        for ticket in self.horizons() {
            ticket.timeline.refresh(&self.link)?;
            if !ticket.is_known_complete() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits until segments can be given back, and does so until `keep` bytes are cached.
    pub fn trim(&self, keep: u64) -> Result<()> {
        self.collect()?;
        if self.memory.cached() > keep && self.memory.has_idle_segment() {
            if self.link.backend.free_waits() {
                self.wait_for(&self.horizons())?;
                self.collect()?;
            }
            self.memory.trim(&self.link, keep)?;
        }
        Ok(())
    }
}
