//! The pool with its accounts, and the segments that go between it and the driver.

use crate::config::Config;
use crate::error::Result;
use crate::pool::budget::{Budget, RecentSizes};
use crate::pool::{self, Block, Pool, Segment};
use crate::sys::sync::{AtomicU64, Mutex, Ordering::Relaxed};
use crate::track::GuardedBackend;

/// A larger device counts as this large, so that no sum of a few sizes overflows.
const MAX_CAPACITY: u64 = 1 << 60;

#[derive(Default)]
struct Cache {
    pool: Pool,
    requests: RecentSizes,
}

/// At all times, `reserved` = `live` + awaiting completion + cached.
#[derive(Default)]
pub(crate) struct Segments {
    pub capacity: u64,
    pub cache_limit: u64,
    pub pooling: bool,
    cache: Mutex<Cache>,
    budget: Mutex<Budget>,
    live: AtomicU64,
    peak_live: AtomicU64,
    reserved: AtomicU64,
    pub peak_reserved: AtomicU64,
    pub driver_allocations: AtomicU64,
}

impl Segments {
    pub fn new(capacity: u64, config: &Config) -> Self {
        let capacity = capacity.min(MAX_CAPACITY);
        let cache_limit = config.cache_limit.unwrap_or(capacity / 8);
        Self {
            capacity,
            cache_limit: if config.pooling { cache_limit } else { 0 },
            pooling: config.pooling,
            ..Self::default()
        }
    }

    pub fn live(&self) -> u64 {
        self.live.load(Relaxed)
    }

    pub fn peak_live(&self) -> u64 {
        self.peak_live.load(Relaxed)
    }

    pub fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    pub fn cached(&self) -> u64 {
        self.cache.lock().pool.cached()
    }

    /// Bytes in released maps that are not yet back in the pool.
    pub fn pending(&self) -> u64 {
        self.spare().saturating_sub(self.cached())
    }

    /// Bytes held from the driver that no live map needs.
    fn spare(&self) -> u64 {
        self.reserved().saturating_sub(self.live())
    }

    pub fn is_over_limit(&self) -> bool {
        self.spare() > self.cache_limit
    }

    pub fn has_idle_segment(&self) -> bool {
        self.cache.lock().pool.has_idle_segment()
    }

    pub fn owns(&self, address: u64) -> bool {
        self.cache.lock().pool.owns(address)
    }

    pub fn add_live(&self, bytes: u64) {
        let live = self.live.fetch_add(bytes, Relaxed) + bytes;
        if live > self.peak_live() {
            self.peak_live.fetch_max(live, Relaxed);
        }
    }

    pub fn sub_live(&self, bytes: u64) {
        let before = self.live.fetch_sub(bytes, Relaxed);
        debug_assert!(before >= bytes);
    }

    /// The first try of a new request.
    pub fn request(&self, size: u64) -> Option<Block> {
        let mut cache = self.cache.lock();
        cache.requests.push(size);
        self.pooling.then(|| cache.pool.alloc(size))?
    }

    pub fn take(&self, size: u64) -> Option<Block> {
        self.pooling.then(|| self.cache.lock().pool.alloc(size))?
    }

    pub fn take_anywhere(&self, size: u64) -> Option<Block> {
        self.pooling
            .then(|| self.cache.lock().pool.alloc_anywhere(size))?
    }

    /// Takes back blocks that no work uses.
    pub fn put_back(&self, blocks: impl IntoIterator<Item = Block>) {
        let pool = &mut self.cache.lock().pool;
        blocks.into_iter().for_each(|block| pool.free(block));
    }

    /// Gets a segment from the driver, and a block of `size` from that.
    pub fn grow(&self, guarded: &GuardedBackend, size: u64) -> Result<Option<Block>> {
        let roomy = pool::segment_size(size, self.cache_limit / 2);
        let alloc = |bytes| guarded.call(|backend| Ok(backend.alloc(bytes)?.zip(Some(bytes))));
        let granted = match alloc(roomy)? {
            None if roomy > size => alloc(size)?,
            granted => granted,
        };
        let Some((address, bytes)) = granted else {
            return Ok(None);
        };
        let reserved = self.reserved.fetch_add(bytes, Relaxed) + bytes;
        self.peak_reserved.fetch_max(reserved, Relaxed);
        self.driver_allocations.fetch_add(1, Relaxed);
        Ok(Some(self.cache.lock().pool.add(Segment {
            address,
            size: bytes,
            made_for: size,
        })))
    }

    /// How many bytes over the budget the pool would be after growing by `size`.
    pub fn excess_after(&self, size: u64) -> u64 {
        let context = self.cache.lock().requests;
        let peak = self.peak_live().max(self.live() + size);
        (self.budget.lock()).excess(context, size, self.reserved() + size, peak)
    }

    /// Returns idle segments until at most `keep` bytes are cached, as far as they allow.
    pub fn trim(&self, guarded: &GuardedBackend, keep: u64) -> Result<()> {
        self.free_idle(guarded, self.cached().saturating_sub(keep))
    }

    /// Returns idle segments of `wanted` bytes in all, as far as they allow.
    pub fn free_idle(&self, guarded: &GuardedBackend, mut wanted: u64) -> Result<()> {
        guarded.call(|backend| {
            while wanted > 0 {
                let Some(segment) = self.cache.lock().pool.remove_idle(wanted) else {
                    break;
                };
                wanted = wanted.saturating_sub(segment.size);
                // SAFETY: the segment held no block, and is out of the pool.
                let freed = unsafe { backend.free(segment.address, segment.size) };
                // Until now it counted as pending, so that a thread short of memory waits for it.
                self.reserved.fetch_sub(segment.size, Relaxed);
                freed?;
            }
            Ok(())
        })
    }

    /// Hands every segment over to be freed, those with live maps too. Only fini does this.
    pub fn take_all_segments(&self) -> Vec<Segment> {
        self.reserved.store(0, Relaxed);
        self.cache.lock().pool.segments()
    }
}
