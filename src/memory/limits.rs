//! How much memory the pool may hold, given the settings and what else is on the device.

use crate::config::Config;
use crate::error::Result;
use crate::hal::{ALIGNMENT, Backend};
use crate::pool::{self, Kind, MEDIUM, SMALL};
use crate::sys::sync::{AtomicU64, Ordering::Relaxed};

/// A larger device counts as this large, so that no sum of a few sizes overflows.
const MAX_CAPACITY: u64 = 1 << 60;
/// However full the device is, this much may be cached, so that small temporaries stay cheap.
const MIN_CACHE: u64 = 32 << 20;
/// The most that this process's driver context is taken to hold. On an H200 it holds about that.
const MAX_CONTEXT: u64 = 1 << 30;

pub(crate) struct Limits {
    /// The size of the device's memory.
    pub capacity: u64,
    /// The most that may be reserved on the device.
    pub device: u64,
    /// The most host memory that maps may spill to.
    pub spill: u64,
    pub pooling: bool,
    /// Whether unused memory is given back unprompted, for the sake of other processes.
    pub decays: bool,
    cache: u64,
    /// The device memory that was held outside the pool when the driver was last asked.
    outside: AtomicU64,
    /// An estimate of how much of that is this process's own driver context.
    context: u64,
    /// The room that spilling leaves on the device for resident maps.
    pub resident_room: AtomicU64,
}

impl Limits {
    pub fn new(backend: &dyn Backend, config: &Config) -> Result<Self> {
        let capacity = backend.total_memory()?.min(MAX_CAPACITY);
        let outside = capacity.saturating_sub(backend.free_memory()?);
        let limit = config.memory_limit.map(|limit| limit.bytes(capacity));
        let can_spill = backend.kernels_reach_staging();
        Ok(Self {
            capacity,
            device: limit.unwrap_or(capacity).min(capacity),
            spill: if can_spill {
                config.spill.min(MAX_CAPACITY)
            } else {
                0
            },
            pooling: config.pooling,
            decays: config.cache_timeout.is_some(),
            cache: if config.pooling {
                config.cache_limit.unwrap_or(capacity / 8)
            } else {
                0
            },
            outside: AtomicU64::new(outside),
            context: outside.min(MAX_CONTEXT).min(capacity / 32),
            resident_room: AtomicU64::new(0),
        })
    }

    /// Notes that the pool could hold `room` bytes in all, by the driver's latest figure.
    pub fn note_room(&self, room: u64) {
        self.outside
            .store(self.capacity.saturating_sub(room), Relaxed);
    }

    /// The device memory that is held outside the pool.
    pub fn outside(&self) -> u64 {
        self.outside.load(Relaxed)
    }

    /// The part of that which other processes may hold.
    pub fn held_by_others(&self) -> u64 {
        self.outside().saturating_sub(self.context)
    }

    /// The most unused memory to keep. It shrinks as the device fills, to a quarter of what is left.
    pub fn cache(&self, live: u64) -> u64 {
        let left = self.capacity.saturating_sub(self.outside() + live);
        match self.decays {
            true => self.cache.min((left / 4).max(MIN_CACHE)),
            false => self.cache,
        }
    }

    /// The most [excess](crate::pool) that an allocation may bring the pool to. With the next limit it
    /// is under 1% of what is left, so what fits under the bare driver fits on a device that is 1% larger.
    pub fn allowance(&self, live: u64) -> u64 {
        self.left(live) / 160
    }

    /// What the pool could hold besides `live` bytes, by the driver's latest figure.
    pub fn left(&self, live: u64) -> u64 {
        (self.device.min(self.capacity - self.outside())).saturating_sub(live)
    }

    /// The most bytes of released blocks that should wait in shared segments. The bare driver would have
    /// reused their space. Here new segments are added instead, which blocks that live on may then pin.
    pub fn waiting_in_shared(&self, live: u64) -> u64 {
        (self.allowance(live) / 2).max(4 * SMALL)
    }

    /// The room that a map of `size` leaves on the device while it could spill instead. Large maps also
    /// leave some for small ones, which a runtime's argument blocks are, and for the driver.
    pub fn room_to_leave(&self, size: u64) -> u64 {
        let for_small = if size > SMALL { self.device / 128 } else { 0 };
        match self.spill {
            0 => 0,
            _ => self.resident_room.load(Relaxed) + SMALL + for_small,
        }
    }

    /// The size of the medium segment that a block of `size` would get, if any. Such segments get half of
    /// the allowance, and single ones that are too large the rest.
    pub fn medium_segment(&self, size: u64, excess: u64, allowance: u64) -> Option<u64> {
        let most = (allowance / 2).saturating_sub(excess).min(2 * MEDIUM.end());
        let bytes = most.min(self.cache / 2) / SMALL * SMALL;
        (MEDIUM.contains(&size) && bytes >= 2 * size.next_multiple_of(SMALL)).then_some(bytes)
    }

    /// The segments to ask the driver for, for a block of `size` that may grow by `spare`: the best one,
    /// and the least that will do. The pool's excess is `excess` so far.
    pub fn segments_for(
        &self,
        (size, spare): (u64, u64),
        page: u64,
        excess: u64,
        allowance: u64,
    ) -> [(Kind, u64); 2] {
        let kind = if size <= SMALL && self.pooling {
            Kind::Small
        } else {
            Kind::Single
        };
        // The driver may use a whole page for a smaller segment, which a memory limit would not see.
        let least = match kind == Kind::Small && (page..self.capacity).contains(&self.device) {
            true => (kind, pool::driver_size(size, page).max(page)),
            false => (kind, pool::driver_size(size, page)),
        };
        let small = SMALL.min(self.cache / 2) / ALIGNMENT * ALIGNMENT;
        // Rounding up lets a block that grows a little at each step reuse its segment.
        let rounded = [size + spare, size].map(|size| size.next_multiple_of(SMALL).max(least.1));
        let allowed = (rounded.into_iter()).find(|bytes| excess + bytes - least.1 <= allowance);
        let best = match self.medium_segment(size, excess, allowance) {
            _ if !self.pooling => least,
            Some(medium) => (Kind::Medium, medium),
            None if size <= SMALL => (kind, small.max(least.1)),
            None => (kind, allowed.unwrap_or(least.1)),
        };
        [best, least]
    }
}
