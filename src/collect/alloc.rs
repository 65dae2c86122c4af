//! Allocating maps, and what to do when the pool has no block.

use std::time::Duration;

use super::collector::{Collector, Sweep};
use crate::error::{Error, Result};
use crate::memory::{Map, Segments};
use crate::pool::{self, Block};
use crate::sys::sync::Arc;
use crate::track::Timeline;

/// How long a host that is far ahead is held back before the pool grows once more, while a
/// quarter of the device would still be left.
const HOLD_BACK: Duration = Duration::from_millis(250);
/// How often an allocation waits for all work before it gives up. It takes more than one round
/// when a callback releases the map, or another thread gets to it first.
const ROUNDS: usize = 64;
/// Nor does it give up before this, since rounds take no time while the block is in the hands of
/// another thread.
const PERSISTENCE: Duration = Duration::from_secs(2);

impl Collector {
    /// Allocates a map that no earlier work uses.
    pub fn alloc(&self, bytes: u64, tracked: bool) -> Result<Map> {
        self.allocator
            .register(self.obtain(bytes)?, bytes, tracked, None)
    }

    /// Allocates a map that earlier work on this stream alone may still use.
    pub fn alloc_on(&self, timeline: &Arc<Timeline>, bytes: u64) -> Result<Map> {
        self.streams.check_open()?;
        match self.allocator.reuse(timeline, bytes) {
            Some(reused) => reused,
            None => (self.allocator).register(self.obtain(bytes)?, bytes, true, Some(timeline)),
        }
    }

    fn segments(&self) -> &Segments {
        &self.allocator.segments
    }

    fn obtain(&self, bytes: u64) -> Result<Block> {
        self.streams.check_open()?;
        let found = match pool::block_size(bytes).filter(|size| *size <= self.segments().capacity) {
            Some(size) => match self.segments().request(size) {
                None => self.collect_or_grow(size)?,
                cached => cached,
            },
            None => None,
        };
        found.ok_or_else(|| Error::OutOfMemory {
            requested: bytes,
            live: self.segments().live(),
            pending: self.segments().pending(),
            cached: self.segments().cached(),
            free: self
                .streams
                .guarded
                .call(|backend| backend.free_memory())
                .unwrap_or(0),
        })
    }

    #[cold]
    fn collect_or_grow(&self, size: u64) -> Result<Option<Block>> {
        let mut waiter = self.streams.deadline.waiter();
        let mut held_for = None;
        loop {
            self.streams.check_open()?;
            let sweep = self.collect()?;
            if !self.should_grow_anyway(size, &sweep)
                && let Some(block) = self.segments().take(size)
            {
                return Ok(Some(block));
            }
            let has_room = self.segments().reserved() + size <= self.segments().capacity / 4 * 3;
            if !self.is_far_ahead(size) || has_room && waiter.waited() > HOLD_BACK {
                break;
            }
            if self
                .streams
                .poll_all(held_for.get_or_insert_with(|| self.streams.tickets_for_all_work()))?
            {
                self.collect()?;
                match self.segments().take(size) {
                    None => break,
                    found => return Ok(found),
                }
            }
            waiter.pause()?;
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
        if !self.segments().has_idle_segment() {
            return Ok(None);
        }
        match self.segments().excess_after(size) {
            0 => {}
            excess if self.streams.can_free()? => self
                .allocator
                .segments
                .free_idle(&self.streams.guarded, excess)?,
            _ if size >= pool::SMALL => return Ok(self.segments().take_anywhere(size)),
            _ => {}
        }
        Ok(None)
    }

    /// A sweep of many streams that found next to nothing would be repeated at the next request.
    /// One more small segment keeps the cost of sweeping constant per operation.
    fn should_grow_anyway(&self, size: u64, sweep: &Sweep) -> bool {
        let is_cheap = size < 64 << 10 && self.segments().cached() < 1 << 20;
        is_cheap && sweep.streams > 16 && sweep.reclaimed < sweep.streams
    }

    /// Whether so much memory waits for the device that waiting is better than growing.
    fn is_far_ahead(&self, size: u64) -> bool {
        let awaited = self.segments().pending() + self.callbacks.bytes_at_stake();
        awaited >= size && awaited + size > self.segments().capacity / 8
    }

    fn grow(&self, size: u64) -> Result<Option<Block>> {
        let _open = self.streams.submissions.enter()?;
        let block = self.segments().grow(&self.streams.guarded, size)?;
        if block.is_some() {
            self.callbacks.note_growth(size);
        }
        Ok(block.or_else(|| self.segments().take_anywhere(size)))
    }

    /// The device is full. Waits while anything that might help can still complete.
    fn wait_for_room(&self, size: u64) -> Result<Option<Block>> {
        let mut waiter = self.streams.deadline.waiter();
        let mut rounds = 0;
        while rounds < ROUNDS || waiter.waited() < PERSISTENCE {
            rounds += 1;
            let tickets = self.streams.tickets_for_all_work();
            let mut finished = false;
            loop {
                self.streams.check_open()?;
                // Read before collecting, so that what completes meanwhile is still found.
                let awaited = self.callbacks.are_outstanding() || self.segments().pending() > 0;
                self.collect()?;
                if let Some(block) = self.segments().take_anywhere(size) {
                    return Ok(Some(block));
                }
                let mut trimmable = self.segments().has_idle_segment();
                if trimmable && (finished || self.streams.can_free()?) {
                    self.segments().trim(&self.streams.guarded, 0)?;
                    trimmable = false;
                    if let Some(block) = self.grow(size)? {
                        return Ok(Some(block));
                    }
                }
                if !awaited && !trimmable || self.can_never_fit(size)? {
                    return self.grow(size);
                }
                waiter.pause()?;
                if finished {
                    break;
                }
                finished = self.streams.poll_all(&tickets)?;
            }
        }
        self.grow(size)
    }

    /// Whether the live maps leave too little, with no callback outstanding that might release one.
    fn can_never_fit(&self, size: u64) -> Result<bool> {
        if self.callbacks.are_outstanding() {
            return Ok(false);
        }
        let free = self.streams.guarded.call(|backend| backend.free_memory())?;
        Ok(free.saturating_add(self.segments().reserved()) < self.segments().live() + size)
    }

    /// Waits until segments can be given back, and does so until `keep` bytes are cached.
    pub fn trim(&self, keep: u64) -> Result<()> {
        self.collect()?;
        if self.segments().cached() > keep && self.segments().has_idle_segment() {
            if self.streams.guarded.backend.free_waits() {
                self.streams
                    .wait_for(&self.streams.tickets_for_all_work())?;
                self.collect()?;
            }
            self.segments().trim(&self.streams.guarded, keep)?;
        }
        Ok(())
    }
}
