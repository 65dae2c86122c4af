//! How much the pool may reserve before it gives idle segments back in exchange for new ones.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many overruns of the budget are remembered.
const HISTORY: usize = 256;
/// If the same requests have overrun the budget this often, the program is in a loop.
const REPEATS: usize = 2;

/// A hash of the sizes of the last four requests. An update that a race loses does no harm.
#[derive(Debug, Default)]
pub(crate) struct RecentSizes(AtomicU64);

impl RecentSizes {
    pub fn push(&self, size: u64) {
        let hash = size.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        self.0.store(self.0.load(Relaxed) << 16 | hash, Relaxed);
    }
}

/// The budget is a sixth over the most that was ever live. It is raised for a program that overruns it
/// in a loop, so that the loop stops reaching the driver.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    overruns: VecDeque<u64>,
    raise: u64,
}

impl Budget {
    /// The bytes to give back before the pool grows by `size` to `reserved`.
    pub fn overrun(
        &mut self,
        recent: &RecentSizes,
        size: u64,
        reserved: u64,
        peak_live: u64,
    ) -> u64 {
        let plain = peak_live + peak_live / 6 + (32 << 20);
        if reserved <= plain + self.raise {
            return 0;
        }
        let recent = recent.0.load(Relaxed);
        let repeats = self.overruns.iter().filter(|old| **old == recent).count();
        self.overruns.truncate(HISTORY - 1);
        self.overruns.push_front(recent);
        self.raise = match repeats >= REPEATS {
            true => reserved - plain,
            // A program that has moved on loses its raise as it asks for other sizes.
            false => self.raise.saturating_sub(size / 2),
        };
        reserved - plain - self.raise
    }
}
