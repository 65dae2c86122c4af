//! Allocating a map. The steps are tried in this order, and each is dearer than the one before:
//!
//! 1. Take a cached block.
//! 2. Collect, and take a block that has come free. If few did, [top the cache up](super::top_up).
//! 3. Get a segment from the driver. A host that is far ahead of the device is held back first.
//! 4. If the device or the memory limit is full, wait for released maps and trim the cache.
//! 5. Give other processes a moment to return their caches.
//! 6. Spill to host memory, if that is allowed.

use std::time::{Duration, Instant};

use super::collector::{Collector, Sweep};
use super::request::Request;
use super::shortage;
use crate::error::Result;
use crate::hal::ALIGNMENT;
use crate::memory::{Map, Pools, Source, Tier};
use crate::pool::{self, Block};
use crate::sys::sync::{self, Arc, Ordering::Relaxed};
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
/// How long other processes get to return their caches: the default timeout, and half as long again.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(1500);
const OTHERS_POLL: Duration = Duration::from_millis(5);
/// Refusals this close together share one wait for other processes, as when a program searches for
/// the largest size that fits.
const SAME_SHORTAGE: Duration = Duration::from_millis(100);
/// Growing the pool may cost this many polls of streams, on average.
const POLLS_PER_GROWTH: usize = 16;

impl Collector {
    /// Allocates a map that no earlier work uses.
    pub fn alloc(&self, request: Request, tracked: bool) -> Result<Map> {
        let block = self.obtain(self.device_for(request), request)?;
        (self.allocator).register(block, request.bytes, tracked, None)
    }

    /// Allocates a map that earlier work on this stream alone may still use.
    pub fn alloc_on(&self, timeline: &Arc<Timeline>, request: Request) -> Result<Map> {
        self.streams.check_open()?;
        let (allocator, device) = (&self.allocator, self.device_for(request));
        (allocator.reuse(timeline, device, request.bytes)).unwrap_or_else(|| {
            let block = self.obtain(device, request)?;
            allocator.register(block, request.bytes, true, Some(timeline))
        })
    }

    fn pools(&self) -> &Pools {
        &self.allocator.pools
    }

    /// The device's pool, with the room that a request which could spill must leave there.
    fn device_for(&self, request: Request) -> Tier<'_> {
        let pools = self.pools();
        Tier {
            segments: &pools.device,
            leave: match request.resident_for {
                None => pools.limits.room_to_leave(request.bytes),
                Some(_) => 0,
            },
            spare: 0,
        }
    }

    fn obtain(&self, device: Tier, request: Request) -> Result<Block> {
        self.streams.check_open()?;
        let limits = &self.pools().limits;
        let size = pool::block_size(request.bytes);
        let found = match size.filter(|size| *size <= limits.device.max(limits.spill)) {
            Some(size) => match self.pools().request(device, size) {
                None => self.find_memory(device, size, request)?,
                cached => cached,
            },
            None => None,
        };
        found.ok_or_else(|| shortage::error(&self.allocator, &self.name, request))
    }

    #[cold]
    fn find_memory(&self, device: Tier, size: u64, request: Request) -> Result<Option<Block>> {
        let pools = self.pools();
        let may_spill = request.resident_for.is_none() && pools.limits.spill > 0;
        let mut found = self.collect_or_grow(device, size, request.may_wait)?;
        if found.is_none() && request.may_wait {
            found = self.wait_for_room(device, size)?;
        } else if found.is_none()
            && pools.device.idle() > 0
            && self.allocator.try_free_idle(&pools.device, u64::MAX)?
        {
            found = self.grow(device, size)?;
        }
        if found.is_some() || !request.may_wait {
            return Ok(found);
        }
        // Once maps have spilled, the device is known to be full, and waiting for others would only
        // slow every allocation down.
        if !may_spill || pools.spill.reserved() == 0 {
            found = self.wait_for_other_processes(device, size)?;
        }
        if found.is_some() || !may_spill {
            return Ok(found);
        }
        match self.spill(size)? {
            None => self.wait_for_room(Tier { leave: 0, ..device }, size),
            spilled => Ok(spilled),
        }
    }

    fn collect_or_grow(&self, device: Tier, size: u64, may_wait: bool) -> Result<Option<Block>> {
        let (pools, streams) = (self.pools(), &self.streams);
        let spend = |credit: u64| credit.checked_sub(size.max(pool::SMALL));
        if !self.is_far_ahead(size)
            && (self.growth_credit.fetch_update(Relaxed, Relaxed, spend)).is_ok()
            && let Some(block) = self.grow(device, size)?
        {
            return Ok(Some(block));
        }
        let (mut waiter, mut awaited) = (streams.deadline.waiter(), None);
        loop {
            streams.check_open()?;
            let sweep = self.collect()?;
            if !self.should_grow_anyway(size, &sweep)
                && let Some(block) = pools.take(device, size)
            {
                self.top_up_if_due(device, size);
                return Ok(Some(block));
            }
            self.grant_growth_credit(size, &sweep);
            let has_room = pools.device.reserved() + size <= pools.limits.device / 4 * 3;
            let is_late = waiter.waited() > HOLD_BACK;
            let is_held_back = self.is_far_ahead(size) && !(has_room && is_late);
            if !may_wait || !is_held_back && !self.would_scatter(size, is_late) {
                break;
            }
            if streams.poll_all(awaited.get_or_insert_with(|| streams.tickets_for_all_work()))? {
                self.collect()?;
                match pools.take(device, size) {
                    None => break,
                    found => return Ok(found),
                }
            }
            waiter.pause()?;
        }
        self.top_up.restart();
        let spare = pools.expected_growth(size);
        self.trim_before_growing(size, spare)?;
        self.grow(Tier { spare, ..device }, size)
    }

    fn top_up_if_due(&self, device: Tier, size: u64) {
        let pools = self.pools();
        if self.top_up.is_due_after_sweep(pools, &self.callbacks, size) {
            // The request is met without this segment, and a fault is remembered.
            pools.put_back(self.grow(device, size).unwrap_or_default());
            self.worker.start_decay();
        }
    }

    /// A sweep of many streams that found next to nothing would be repeated at the next request.
    /// One more small segment keeps the cost of sweeping constant per operation.
    fn should_grow_anyway(&self, size: u64, sweep: &Sweep) -> bool {
        let is_cheap = size < 64 << 10 && self.pools().device.cached() < 1 << 20;
        is_cheap && sweep.streams > POLLS_PER_GROWTH && sweep.reclaimed < sweep.streams
    }

    /// After a sweep of many busy streams has found no block, lets the pool grow by up to an eighth
    /// before the next one. Otherwise growing would take time quadratic in the number of streams.
    fn grant_growth_credit(&self, size: u64, sweep: &Sweep) {
        let growths = (sweep.streams / POLLS_PER_GROWTH) as u64;
        let credit = growths.saturating_mul(size.max(pool::SMALL));
        (self.growth_credit).store(credit.min(self.pools().device.reserved() / 8), Relaxed);
    }

    /// Whether so much memory waits for the device that waiting is better than growing.
    fn is_far_ahead(&self, size: u64) -> bool {
        let pools = self.pools();
        let awaited = pools.device.pending() + self.callbacks.bytes_at_stake();
        let is_much = awaited >= size && awaited + size > pools.limits.device / 8;
        // Idle segments over the cache limit are still here only because the device is busy.
        is_much || pools.device.idle() > pools.cache_limit().max(pools.limits.device / 8)
    }

    /// Whether growing would scatter small blocks over more of the driver's pages than
    /// the limits allow. A device that `is_late` in finishing its work is
    /// not waited for again until it has caught up.
    fn would_scatter(&self, size: u64, is_late: bool) -> bool {
        let Pools { device, limits, .. } = self.pools();
        if size > device.page || device.page == ALIGNMENT {
            return false;
        }
        let is_over =
            self.allocator.batches.shared_bytes() > limits.waiting_in_shared(device.live());
        let gives_up = is_over && (is_late || self.has_held_back.load(Relaxed));
        self.has_held_back.store(gives_up, Relaxed);
        is_over && !gives_up
    }

    /// Makes up for growing by `size` and `spare` with idle segments that no longer suit the requests,
    /// if the device is idle.
    fn trim_before_growing(&self, size: u64, spare: u64) -> Result<()> {
        let (pools, idle) = (self.pools(), self.pools().device.idle());
        if idle == 0 {
            return Ok(());
        }
        let wanted =
            (pools.over_budget_after(size, spare)).max(idle.saturating_sub(pools.cache_limit()));
        if wanted > 0 {
            self.allocator.try_free_idle(&pools.device, wanted)?;
        }
        Ok(())
    }

    fn grow(&self, tier: Tier, size: u64) -> Result<Option<Block>> {
        let _open = self.streams.submissions.enter()?;
        let block = self.pools().grow(&self.streams.guarded, tier, size)?;
        if block.is_some() && tier.segments.source == Source::Device {
            self.callbacks.note_growth(size);
        }
        Ok(block.or_else(|| self.pools().take_anywhere(tier, size)))
    }

    /// Finds a block in a tier that is full. Waits while anything that might help can still complete.
    fn wait_for_room(&self, tier: Tier, size: u64) -> Result<Option<Block>> {
        let (streams, segments) = (&self.streams, tier.segments);
        let (mut waiter, mut rounds) = (streams.deadline.waiter(), 0);
        while rounds < ROUNDS || waiter.waited() < PERSISTENCE {
            rounds += 1;
            let (tickets, mut finished) = (streams.tickets_for_all_work(), false);
            loop {
                streams.check_open()?;
                // This is read before collecting, so that what completes meanwhile is still found.
                let awaited = self.callbacks.are_outstanding() || segments.pending() > 0;
                self.collect()?;
                if let Some(block) = self.pools().take_anywhere(tier, size) {
                    return Ok(Some(block));
                }
                if self.can_never_fit(tier, size)? {
                    return self.grow(tier, size);
                }
                let mut can_trim = segments.idle() > 0;
                if can_trim && (finished || streams.can_free()?) {
                    self.allocator.free_idle(segments, u64::MAX)?;
                    can_trim = false;
                    if let Some(block) = self.grow(tier, size)? {
                        return Ok(Some(block));
                    }
                }
                // Another thread may have begun to free a segment since `awaited` was read.
                if !awaited && !can_trim && segments.pending() == 0 {
                    return self.grow(tier, size);
                }
                waiter.pause()?;
                if finished {
                    break;
                }
                finished = streams.poll_all(&tickets)?;
            }
        }
        self.grow(tier, size)
    }

    /// Whether the live maps leave too little, with no callback outstanding that might release one.
    fn can_never_fit(&self, tier: Tier, size: u64) -> Result<bool> {
        let room = self.pools().room(&self.streams.guarded, tier)?;
        Ok(!self.callbacks.are_outstanding() && room < tier.segments.live() + size)
    }

    /// Keeps trying for as long as other processes take to return their caches, if what they hold could
    /// be enough and the memory limit is not what stands in the way.
    fn wait_for_other_processes(&self, device: Tier, size: u64) -> Result<Option<Block>> {
        let (limits, segments) = (&self.pools().limits, device.segments);
        let could_fit = || {
            let best_case = limits.capacity - limits.outside() + limits.held_by_others();
            let needed = segments.pinned() + pool::driver_size(size, segments.page) + device.leave;
            limits.held_by_others() > 0 && needed <= best_case.min(limits.device)
        };
        if !could_fit() {
            return Ok(None);
        }
        let is_repeated = (self.last_refusal.lock()).is_some_and(|at| at.elapsed() < SAME_SHORTAGE);
        let mut waiter = self.streams.deadline.waiter();
        while !is_repeated && waiter.waited() < WAIT_FOR_OTHERS {
            waiter.pause()?;
            sync::sleep(OTHERS_POLL);
            if let Some(block) = self.wait_for_room(device, size)? {
                return Ok(Some(block));
            }
        }
        *self.last_refusal.lock() = Some(Instant::now());
        Ok(None)
    }

    fn spill(&self, size: u64) -> Result<Option<Block>> {
        let pools = self.pools();
        let host = Tier {
            segments: &pools.spill,
            leave: 0,
            spare: 0,
        };
        let mut found = pools.take(host, size);
        if found.is_none() {
            found = self.grow(host, size)?;
        }
        if found.is_none() {
            found = self.wait_for_room(host, size)?;
        }
        if found.is_some() && pools.spilled_maps.fetch_add(1, Relaxed) == 0 {
            shortage::announce_spilling(pools, &self.name);
        }
        Ok(found)
    }
}
