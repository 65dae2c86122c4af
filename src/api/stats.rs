//! What a device holds and has done, as plain data.

use crate::memory::Allocator;
use crate::sys::sync::Ordering::Relaxed;
use crate::transfer::Transfers;

/// A device's accounts. Maps are counted at their size rounded up to the alignment. Host memory is
/// counted apart from the device's, in the last five fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes in maps that have not been released.
    pub live_bytes: u64,
    /// Bytes in released maps that await the completion of their work.
    pub pending_bytes: u64,
    /// Unused bytes in the pool.
    pub cached_bytes: u64,
    /// Bytes held from the driver: the sum of the three above.
    pub reserved_bytes: u64,
    /// The most that was live at once.
    pub peak_live_bytes: u64,
    /// The most that was reserved at once.
    pub peak_reserved_bytes: u64,
    /// Maps allocated.
    pub allocations: u64,
    /// Maps allocated without a driver allocation.
    pub cache_hits: u64,
    /// Segments allocated from the driver.
    pub driver_allocations: u64,
    /// Bytes copied from the host.
    pub uploaded_bytes: u64,
    /// Bytes copied to the host.
    pub downloaded_bytes: u64,
    /// Maps that were allocated in host memory because the device was full.
    pub spilled_maps: u64,
    /// Bytes in such maps that have not been released.
    pub spilled_bytes: u64,
    /// The most that was spilled at once.
    pub peak_spilled_bytes: u64,
    /// Bytes of pinned host memory held for copies.
    pub staging_bytes: u64,
    /// The most that was held for copies at once.
    pub peak_staging_bytes: u64,
}

impl Stats {
    pub(super) fn read(allocator: &Allocator, transfers: &Transfers) -> Self {
        let [memory, spill, staging] = allocator.all_segments();
        let allocations = allocator.allocations();
        let driver_allocations = memory.driver_allocations.load(Relaxed);
        // After fini nothing is reserved, whatever the records say.
        let reserved_bytes = memory.reserved();
        let live_bytes = memory.live().min(reserved_bytes);
        let cached_bytes = memory.cached().min(reserved_bytes - live_bytes);
        Self {
            live_bytes,
            pending_bytes: reserved_bytes - live_bytes - cached_bytes,
            cached_bytes,
            reserved_bytes,
            peak_live_bytes: memory.peak_live.load(Relaxed),
            peak_reserved_bytes: memory.peak_reserved.load(Relaxed),
            allocations,
            cache_hits: allocations
                .saturating_sub(driver_allocations + spill.driver_allocations.load(Relaxed)),
            driver_allocations,
            uploaded_bytes: transfers.uploaded.load(Relaxed),
            downloaded_bytes: transfers.downloaded.load(Relaxed),
            spilled_maps: allocator.pools.spilled_maps.load(Relaxed),
            spilled_bytes: spill.live().min(spill.reserved()),
            peak_spilled_bytes: spill.peak_live.load(Relaxed),
            staging_bytes: staging.reserved(),
            peak_staging_bytes: staging.peak_reserved.load(Relaxed),
        }
    }
}
