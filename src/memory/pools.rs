//! The pools that maps come from: the device's memory, and the host memory that it spills to.

use super::limits::Limits;
use super::segments::{Segments, Source};
use crate::config::Config;
use crate::error::Result;
use crate::hal::{ALIGNMENT, Backend};
use crate::pool::budget::{Budget, RecentSizes};
use crate::pool::{Block, Pool, SMALL};
use crate::sys::sync::{AtomicU64, Mutex, Ordering::Relaxed};
use crate::track::GuardedBackend;

/// One of the two pools, as an allocation sees it.
#[derive(Clone, Copy)]
pub(crate) struct Tier<'a> {
    pub segments: &'a Segments,
    /// The room that the allocation must leave there.
    pub leave: u64,
    /// What the block is expected to grow by.
    pub spare: u64,
}

pub(crate) struct Pools {
    pub device: Segments,
    pub spill: Segments,
    pub limits: Limits,
    pub spilled_maps: AtomicU64,
    recent: RecentSizes,
    budget: Mutex<Budget>,
}

impl Pools {
    pub fn new(backend: &dyn Backend, config: &Config) -> Result<Self> {
        Ok(Self {
            device: Segments::new(Source::Device, backend.page_size()),
            spill: Segments::new(Source::Spill, ALIGNMENT),
            limits: Limits::new(backend, config)?,
            spilled_maps: AtomicU64::new(0),
            recent: RecentSizes::default(),
            budget: Mutex::default(),
        })
    }

    /// The pool that a block came from.
    pub fn of(&self, block: &Block) -> &Segments {
        if block.is_spilled {
            &self.spill
        } else {
            &self.device
        }
    }

    pub fn owns(&self, address: u64) -> bool {
        [&self.device, &self.spill]
            .iter()
            .any(|segments| segments.with_pool(|pool| pool.owns(address)))
    }

    /// The bytes of the released maps that are not yet back in their pool.
    pub fn pending(&self) -> u64 {
        self.device.pending() + self.spill.pending()
    }

    pub fn cache_limit(&self) -> u64 {
        self.limits.cache(self.device.live())
    }

    pub fn is_over_limit(&self) -> bool {
        self.device.unused() > self.cache_limit()
    }

    /// The first try of a new request.
    pub fn request(&self, device: Tier, size: u64) -> Option<Block> {
        self.recent.push(size);
        self.take(device, size)
    }

    /// Whether a block of `size` may come from a segment that is meant for its size. The room that a
    /// tier must leave does not lie in segments for small blocks.
    pub fn may_reuse(&self, tier: Tier, size: u64) -> bool {
        self.limits.pooling && (size <= SMALL || self.leaves_room(tier, size))
    }

    fn leaves_room(&self, tier: Tier, size: u64) -> bool {
        tier.leave == 0 || self.limits.left(tier.segments.live()) >= size.saturating_add(tier.leave)
    }

    /// Takes a cached block from a segment that is meant for its size.
    pub fn take(&self, tier: Tier, size: u64) -> Option<Block> {
        let from = tier.segments;
        let allowance = self.allowance(from);
        let find = |pool: &mut Pool| {
            // A small segment holds one or two such blocks, so a loop that kept to one would ask the
            // driver about the last release at every request.
            match size <= SMALL
                && (self.limits.medium_segment(size, pool.excess, allowance)).is_some()
            {
                true => pool.alloc_medium(size),
                false => pool.alloc(size, allowance),
            }
        };
        self.may_reuse(tier, size).then(|| from.take(find))?
    }

    /// Takes a cached block from wherever it fits.
    pub fn take_anywhere(&self, tier: Tier, size: u64) -> Option<Block> {
        let anywhere = |pool: &mut Pool| pool.alloc_anywhere(size);
        let may_take = || self.limits.pooling && self.leaves_room(tier, size);
        (self.take(tier, size)).or_else(|| may_take().then(|| tier.segments.take(anywhere))?)
    }

    fn allowance(&self, of: &Segments) -> u64 {
        match of.source {
            Source::Device => self.limits.allowance(of.live()),
            _ => 0,
        }
    }

    /// Takes back blocks that no work uses.
    pub fn put_back(&self, blocks: impl IntoIterator<Item = Block>) {
        let mut blocks = blocks.into_iter().peekable();
        while let Some(first) = blocks.peek() {
            let is_spilled = first.is_spilled;
            let from = self.of(first);
            let next = || blocks.next_if(|block| block.is_spilled == is_spilled);
            from.with_pool(|pool| pool.free(std::iter::from_fn(next)));
        }
    }

    /// Asks the driver how much the device's pool could hold in all, whatever the memory limit.
    pub fn measure(&self, guarded: &GuardedBackend) -> Result<u64> {
        // Counting the larger claim keeps the figure from being too low while other threads allocate
        // and free.
        let before = self.device.claimed();
        let free = guarded.call(|backend| backend.free_memory())?;
        let room = free.saturating_add(before.max(self.device.claimed()));
        self.limits.note_room(room);
        Ok(room)
    }

    /// The most that may be reserved in a tier, by the driver's figure and the settings.
    pub fn room(&self, guarded: &GuardedBackend, tier: Tier) -> Result<u64> {
        Ok(match tier.segments.source {
            Source::Device => {
                (self.measure(guarded)?.min(self.limits.device)).saturating_sub(tier.leave)
            }
            _ => self.limits.spill,
        })
    }

    /// Gets a segment from the driver, and a block of `size` from that.
    pub fn grow(&self, guarded: &GuardedBackend, tier: Tier, size: u64) -> Result<Option<Block>> {
        let segments = tier.segments;
        let room = self.room(guarded, tier)?;
        // What other threads are getting from the driver may become excess too.
        let arriving = segments.claimed().saturating_sub(segments.reserved());
        let excess = segments.with_pool(|pool| pool.excess) + arriving;
        let [best, least] = (self.limits).segments_for(
            (size, tier.spare),
            segments.page,
            excess,
            self.allowance(segments),
        );
        if best != least
            && let Some(block) = segments.grow(guarded, best, size, room)?
        {
            return Ok(Some(block));
        }
        // Before an allocation fails, the driver is asked even if its own figure says no.
        let is_last_resort = segments.source == Source::Device && tier.leave == 0;
        segments.grow(
            guarded,
            least,
            size,
            if is_last_resort {
                self.limits.device
            } else {
                room
            },
        )
    }

    /// What a block of `size` is expected to grow by: an eighth, if it has just outgrown an idle segment.
    pub fn expected_growth(&self, size: u64) -> u64 {
        match self
            .device
            .with_pool(|pool| pool.has_outgrown(size, size / 32))
        {
            true => size / 8,
            false => 0,
        }
    }

    /// How many bytes over its budget the device's pool would be after growing by `size` and `spare`.
    pub fn over_budget_after(&self, size: u64, spare: u64) -> u64 {
        let device = &self.device;
        let peak = device.peak_live.load(Relaxed).max(device.live() + size);
        (self.budget.lock()).overrun(&self.recent, size, device.reserved() + size + spare, peak)
    }

    /// The largest map that the device has room for once its released maps have been reclaimed.
    pub fn available(&self, guarded: &GuardedBackend) -> Result<u64> {
        let page = self.device.page;
        // CUDA's driver never hands out the last page that it reports as free, and after many
        // frees it can withhold more.
        let withheld = match page > ALIGNMENT {
            true => (self.limits.capacity / 4096).max(page),
            false => 0,
        };
        let room = self
            .measure(guarded)?
            .saturating_sub(withheld)
            .min(self.limits.device);
        let free = room.saturating_sub(self.device.pinned());
        Ok(free.saturating_sub(self.limits.room_to_leave(free)) / page * page)
    }
}
