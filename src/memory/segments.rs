//! A pool with its accounts, and the segments that go between it and the driver.
//!
//! A device has three: one of its own memory, one of the host memory that maps spill to, and one of
//! staging memory.

use std::ptr::NonNull;

use crate::error::{Error, Result};
use crate::hal::{ALIGNMENT, Backend};
use crate::pool::{Block, Kind, Pool, Segment};
use crate::sys::sync::Ordering::{Relaxed, SeqCst};
use crate::sys::sync::{AtomicU64, Mutex};
use crate::track::GuardedBackend;

/// Where segments come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Device,
    Spill,
    Staging,
}

/// At all times, the reserved bytes are the sum of the live, the pending and the cached bytes.
#[derive(Default)]
pub(crate) struct Segments {
    pub source: Source,
    /// The size of the driver's pages.
    pub page: u64,
    pool: Mutex<Pool>,
    /// Copies of the pool's counts, which can be read without its lock.
    cached: AtomicU64,
    idle: AtomicU64,
    live: AtomicU64,
    /// The bytes of the segments that each hold one live block.
    live_singles: AtomicU64,
    reserved: AtomicU64,
    /// The reserved bytes, and those that the driver is being asked for.
    claimed: AtomicU64,
    pub peak_live: AtomicU64,
    pub peak_reserved: AtomicU64,
    pub driver_allocations: AtomicU64,
}

impl Segments {
    pub fn new(source: Source, page: u64) -> Self {
        let page = page.max(ALIGNMENT);
        Self {
            source,
            page,
            pool: Mutex::new(Pool::new(page)),
            ..Self::default()
        }
    }

    pub fn live(&self) -> u64 {
        self.live.load(SeqCst)
    }

    pub fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    pub fn claimed(&self) -> u64 {
        self.claimed.load(Relaxed)
    }

    /// The bytes that are in no block.
    pub fn cached(&self) -> u64 {
        self.cached.load(Relaxed)
    }

    /// The bytes of the segments that hold no block.
    pub fn idle(&self) -> u64 {
        self.idle.load(Relaxed)
    }

    /// The bytes of the released maps that are not yet back in the pool, and of the segments that are
    /// on their way back to the driver.
    pub fn pending(&self) -> u64 {
        // The lock makes this see a block that another thread is putting back as one or the other.
        let pool = self.pool.lock();
        self.reserved().saturating_sub(self.live() + pool.cached)
    }

    /// The bytes that could go back to the driver once the device is idle, at most.
    pub fn unused(&self) -> u64 {
        (self.reserved() + self.idle()).saturating_sub(self.live() + self.cached())
    }

    /// The bytes that could not go back to the driver once the device is idle, at most.
    pub fn pinned(&self) -> u64 {
        self.live_singles.load(Relaxed) + self.pool.lock().shared_in_use
    }

    pub fn reset_peaks(&self) {
        for (peak, now) in [
            (&self.peak_live, &self.live),
            (&self.peak_reserved, &self.reserved),
        ] {
            // In two steps, so that a peak which another thread sets meanwhile is not lost.
            peak.store(0, SeqCst);
            peak.fetch_max(now.load(SeqCst), SeqCst);
        }
    }

    pub fn add_live(&self, block: &Block) {
        let live = self.live.fetch_add(block.size, Relaxed) + block.size;
        if live > self.peak_live.load(Relaxed) {
            self.peak_live.fetch_max(live, Relaxed);
        }
        if block.own_segment > 0 {
            self.live_singles.fetch_add(block.own_segment, Relaxed);
        }
    }

    pub fn sub_live(&self, block: &Block) {
        let before = self.live.fetch_sub(block.size, SeqCst);
        debug_assert!(before >= block.size);
        if block.own_segment > 0 {
            self.live_singles.fetch_sub(block.own_segment, Relaxed);
        }
    }

    /// Reads or changes the pool, under its lock.
    #[inline]
    pub fn with_pool<T>(&self, edit: impl FnOnce(&mut Pool) -> T) -> T {
        let mut pool = self.pool.lock();
        let result = edit(&mut pool);
        self.cached.store(pool.cached, Relaxed);
        self.idle.store(pool.idle_bytes, Relaxed);
        result
    }

    /// Takes a block out of the pool.
    #[inline]
    pub fn take(&self, find: impl FnOnce(&mut Pool) -> Option<Block>) -> Option<Block> {
        let mut block = self.with_pool(find)?;
        block.is_spilled = self.source == Source::Spill;
        Some(block)
    }

    /// Gets a segment of `size` from the driver, and takes a block of `block_size` from it. Gives `None`
    /// if the driver has no room, or if more than `limit` would then be reserved.
    pub fn grow(
        &self,
        guarded: &GuardedBackend,
        (kind, size): (Kind, u64),
        block_size: u64,
        limit: u64,
    ) -> Result<Option<Block>> {
        let claim = |claimed: u64| claimed.checked_add(size).filter(|sum| *sum <= limit);
        if self.claimed.fetch_update(Relaxed, Relaxed, claim).is_err() {
            return Ok(None);
        }
        // The segment joins the pool inside the driver call's gate, so that fini finds it.
        let block = guarded.call(|backend| {
            let Some(address) = self.alloc(backend, size)? else {
                return Ok(None);
            };
            self.driver_allocations.fetch_add(1, Relaxed);
            Ok(self.take(|pool| {
                let reserved = self.reserved.fetch_add(size, Relaxed) + size;
                self.peak_reserved.fetch_max(reserved, Relaxed);
                Some(pool.add(
                    Segment {
                        address,
                        size,
                        kind,
                    },
                    block_size,
                ))
            }))
        });
        if !matches!(block, Ok(Some(_))) {
            self.claimed.fetch_sub(size, Relaxed);
        }
        block
    }

    fn alloc(&self, backend: &dyn Backend, size: u64) -> Result<Option<u64>> {
        if self.source == Source::Device {
            return backend.alloc(size);
        }
        match backend.alloc_staging(size as usize) {
            Err(Error::Driver { .. }) if self.source == Source::Spill => Ok(None),
            memory => Ok(Some(memory?.as_ptr() as u64)),
        }
    }

    /// Returns idle segments of `wanted` bytes in all, as far as there are any.
    pub fn free_idle(&self, backend: &dyn Backend, mut wanted: u64) -> Result<()> {
        while wanted > 0 {
            match self.free_one(backend, |pool| pool.remove_idle(wanted))? {
                Some(size) => wanted = wanted.saturating_sub(size),
                None => break,
            }
        }
        Ok(())
    }

    /// Returns the idle segment that `remove` takes out of the pool, and gives its size.
    pub fn free_one(
        &self,
        backend: &dyn Backend,
        remove: impl FnOnce(&mut Pool) -> Option<Segment>,
    ) -> Result<Option<u64>> {
        // SAFETY: the pool gives up only segments that hold no block.
        let free = |segment| unsafe { self.free(backend, segment) }.map(|()| segment.size);
        self.with_pool(remove).map(free).transpose()
    }

    /// Returns every segment, those with live maps too, and ignores errors. Only fini does this.
    ///
    /// # Safety
    ///
    /// No work uses any of them, now or later.
    pub unsafe fn free_all(&self, backend: &dyn Backend) {
        for segment in self.with_pool(|pool| pool.segments()) {
            // SAFETY: by this function's contract.
            let _ = unsafe { self.free(backend, segment) };
        }
    }

    /// # Safety
    ///
    /// The segment is one of this pool's, and nothing uses it, now or later.
    unsafe fn free(
        &self,
        backend: &dyn Backend,
        Segment { address, size, .. }: Segment,
    ) -> Result<()> {
        // SAFETY: by this function's contract, and the segment came from the matching call.
        let freed = unsafe {
            match NonNull::new(address as *mut u8).filter(|_| self.source != Source::Device) {
                Some(memory) => backend.free_staging(memory, size as usize),
                None => backend.free(address, size),
            }
        };
        // Until now it counted as pending, so that a thread which is short of memory waits for it.
        self.claimed.fetch_sub(size, Relaxed);
        self.reserved.fetch_sub(size, Relaxed);
        freed
    }
}
