//! Giving unused memory back to the driver, without waiting for the device.
//!
//! Memory over the cache limit goes back as soon as it can. The rest *decays*: the collector's thread
//! calls [`Allocator::tick`] several times within the cache timeout, and a segment that has stayed idle
//! through [`MAX_AGE`] ticks goes back.
//!
//! CUDA's free waits for the whole device and cannot be interrupted, and it blocks the launches of
//! other threads meanwhile. So nothing is freed while a stream is busy.
//! What is due then is freed at a later tick, or at the end of one of the program's waits.

use super::allocator::Allocator;
use super::segments::Segments;
use crate::error::Result;
use crate::hal::Backend;
use crate::pool::Pool;
use crate::sys::sync::Ordering::Relaxed;

/// A released map may take one tick to be reclaimed, and then ages for [`MAX_AGE`] ticks.
pub(crate) const TICKS_PER_TIMEOUT: u32 = 5;
const MAX_AGE: u64 = TICKS_PER_TIMEOUT as u64 - 1;

impl Allocator {
    /// The device's pool, then the spill pool and the staging pool.
    pub fn all_segments(&self) -> [&Segments; 3] {
        [
            &self.pools.device,
            &self.pools.spill,
            &self.staging.segments,
        ]
    }

    /// Returns idle segments of `wanted` bytes in all. The caller knows that the device is idle.
    pub fn free_idle(&self, segments: &Segments, wanted: u64) -> Result<()> {
        (self.streams.guarded).call(|backend| segments.free_idle(backend, wanted))
    }

    /// Like [`free_idle`](Self::free_idle), unless that would wait for the device. Returns whether it
    /// went ahead.
    pub fn try_free_idle(&self, segments: &Segments, wanted: u64) -> Result<bool> {
        self.free_if_idle(|backend| segments.free_idle(backend, wanted))
    }

    /// Gives back what is over the cache limit, as far as that is possible without waiting. Returns
    /// whether nothing is left that waiting would let it give back.
    pub fn trim_to_limit(&self) -> Result<bool> {
        let device = &self.pools.device;
        self.reclaim()?;
        let over = device.idle().saturating_sub(self.pools.cache_limit());
        if over > 0 {
            self.try_free_idle(device, over)?;
        }
        Ok(!self.pools.is_over_limit())
    }

    /// Whether any memory is unused, or may become so with no further call of the program's.
    pub fn may_decay(&self) -> bool {
        let [device, spill, staging] = self.all_segments();
        // The lock orders this against a thread that is dropping a chunk.
        device.unused() + spill.unused() + staging.with_pool(|pool| pool.idle_bytes) > 0
            || (self.streams.active().iter()).any(|timeline| timeline.pending.last_kept().is_some())
    }

    /// Ages the idle segments, and gives back those that are due.
    pub fn tick(&self) -> Result<()> {
        self.reclaim()?;
        self.pools.measure(&self.streams.guarded)?;
        for segments in self.all_segments() {
            segments.with_pool(|pool| pool.tick());
        }
        self.free_due()
    }

    /// Called after a wait, when the device may be idle for a moment that a tick would miss.
    pub fn free_overdue(&self) {
        if self.is_overdue.load(Relaxed) {
            // The wait itself has succeeded, and a fault is remembered.
            let _ = self.free_due();
        }
    }

    fn free_due(&self) -> Result<()> {
        let due = |pool: &mut Pool| pool.remove_older_than(MAX_AGE);
        for segments in self.all_segments() {
            // One segment is freed at a time, so that the program is never held up for long.
            while segments.with_pool(|pool| pool.has_older_than(MAX_AGE)) {
                if !self.free_if_idle(|backend| segments.free_one(backend, due).map(drop))? {
                    self.is_overdue.store(true, Relaxed);
                    return Ok(());
                }
            }
        }
        self.is_overdue.store(false, Relaxed);
        Ok(())
    }

    /// Calls `free` if that would not wait for the device, and returns whether it did. No work is
    /// submitted between the check and the call, since the free would then wait for that work.
    fn free_if_idle(&self, free: impl FnOnce(&dyn Backend) -> Result<()>) -> Result<bool> {
        let streams = &self.streams;
        if !streams.guarded.backend.free_waits() {
            return streams.guarded.call(free).map(|()| true);
        }
        match streams.submissions.try_enter_alone() {
            Some(_alone) if streams.can_free()? => streams.guarded.call(free).map(|()| true),
            _ => streams.check_open().map(|()| false),
        }
    }
}
