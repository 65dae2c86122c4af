//! How much the pool may reserve before it gives idle segments back in exchange for new ones.

use std::collections::VecDeque;

/// How many overruns of the budget are remembered.
const HISTORY: usize = 256;
/// If the same requests have overrun the budget this often, the program is in a loop.
const REPEATS: usize = 2;

/// Stands for the sizes of the last four requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecentSizes(u64);

impl RecentSizes {
    pub fn push(&mut self, size: u64) {
        self.0 = self.0 << 16 | size.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
    }
}

/// A sixth over the most that was ever live, and as much again as it takes for a program that
/// repeats itself to get warm.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    overruns: VecDeque<RecentSizes>,
    allowance: u64,
}

impl Budget {
    /// The bytes to give back before the pool grows by `size` to `reserved`.
    pub fn excess(&mut self, recent: RecentSizes, size: u64, reserved: u64, peak_live: u64) -> u64 {
        let plain = peak_live + peak_live / 6 + (32 << 20);
        if reserved <= plain + self.allowance {
            return 0;
        }
        let repeats = self.overruns.iter().filter(|old| **old == recent).count();
        self.overruns.truncate(HISTORY - 1);
        self.overruns.push_front(recent);
        self.allowance = match repeats >= REPEATS {
            true => reserved - plain,
            // A program that has moved on loses its allowance as it asks for other sizes.
            false => self.allowance.saturating_sub(size / 2),
        };
        reserved - plain - self.allowance
    }
}
