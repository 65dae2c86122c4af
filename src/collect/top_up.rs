//! Decides when the pool should grow although a sweep has served the request.
//!
//! A sweep polls the driver, which costs about as much as a launch. In a loop of short kernels, that can
//! slow the host just enough for the device to keep up. Every sweep then finds one block, so the pool never
//! grows and every step sweeps. A *top-up* caches one more segment, and a few of them make the sweeps rare.
//!
//! Cached bytes are counted whether or not they suit the request, so a cache that holds other sizes gets
//! no top-up.

use super::callbacks::Callbacks;
use crate::memory::Pools;
use crate::pool::{MEDIUM, SMALL};
use crate::sys::sync::{AtomicU64, Ordering::Relaxed};

/// A sweep is *sparse* if it leaves too few cached bytes for this many more requests of its size.
const WANTED_BLOCKS: u64 = 7;
/// Kernels on larger blocks run long enough to hide the sweeps.
const MAX_WANTED_BYTES: u64 = 128 << 20;
/// This many sweeps cost about as much as one allocation of the driver's. A shorter loop gets no top-up.
const SPARSE_SWEEPS: u64 = 16;

#[derive(Default)]
pub(super) struct TopUp {
    /// The sparse sweeps of a busy device since a request last found no block.
    sparse_sweeps: AtomicU64,
}

impl TopUp {
    /// Notes that a sweep found no block, as when the program has moved on to other sizes.
    pub fn restart(&self) {
        self.sparse_sweeps.store(0, Relaxed);
    }

    /// Notes that a sweep gave a block of `size`, which is not yet live. Returns whether a top-up is due.
    pub fn is_due_after_sweep(&self, pools: &Pools, callbacks: &Callbacks, size: u64) -> bool {
        let device = &pools.device;
        let wanted = size.saturating_mul(WANTED_BLOCKS).min(MAX_WANTED_BYTES);
        // One more segment for small blocks would scatter them over more of the driver's pages.
        if size <= SMALL || device.cached() + size > wanted {
            return false;
        }
        // The block that the sweep gave counts as pending.
        let is_busy = callbacks.are_outstanding() || device.pending() > size;
        // All of this is idle after the program's next wait, and must then be well within the cache limit.
        let unused = device.unused() + callbacks.bytes_at_stake() + size.max(2 * MEDIUM.end());
        let most = (pools.limits.allowance(device.live())).min(pools.cache_limit() / 2);
        is_busy && unused <= most && self.sparse_sweeps.fetch_add(1, Relaxed) >= SPARSE_SWEEPS
    }
}
