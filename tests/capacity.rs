//! What fits under the bare driver fits under offmap, on a device that is 1% larger.
//!
//! Traces that free small blocks at random need more than that. The blocks that stay pin the pages that
//! they happen to lie in, and any difference in placement changes which those are.

#![allow(clippy::unwrap_used)]

mod support;

use std::ops::Range;

use offmap::{Config, Device, MapId};
use support::pages::{PAGE, Pages, Slot};
use support::{GIB, MIB, Random, Stepped, config};

#[derive(Clone, Copy)]
enum Step {
    Alloc(u64),
    /// Frees the block with this index among the live ones, and moves the last into its place.
    Free(usize),
}

/// Makes a trace by running it on the bare driver, and keeping the requests that are served.
struct Recorder {
    capacity: u64,
    driver: Pages,
    live: Vec<Slot>,
    steps: Vec<Step>,
}

impl Recorder {
    fn new(capacity: u64) -> Self {
        Self {
            capacity,
            driver: Pages::default(),
            live: Vec::new(),
            steps: Vec::new(),
        }
    }

    fn alloc(&mut self, bytes: u64) -> bool {
        let slot = self.driver.allocate(bytes, self.capacity);
        self.live.extend(slot);
        self.steps.extend(slot.map(|_| Step::Alloc(bytes)));
        slot.is_some()
    }

    fn free(&mut self, index: usize) {
        self.driver.free(self.live.swap_remove(index));
        self.steps.push(Step::Free(index));
    }

    /// Asks for all the memory that is free, and frees it again.
    fn take_the_rest(&mut self) {
        let rest = (self.capacity - self.driver.used) / PAGE * PAGE;
        if rest > 0 && self.alloc(rest) {
            self.free(self.live.len() - 1);
        }
    }

    fn assert_served(&self, is_busy: bool, case: &str) {
        self.assert_served_with(self.capacity / 100, Config::default(), is_busy, case);
    }

    /// Replays the trace on a device that is larger by `extra`. If `is_busy`, each block has unfinished work
    /// when it is released.
    fn assert_served_with(&self, extra: u64, config: Config, is_busy: bool, case: &str) {
        let backend = Stepped::new(self.capacity + extra).paged();
        let device = backend.open(config);
        let stream = device.create_stream().unwrap();
        let mut live = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            match *step {
                Step::Alloc(bytes) => match device.alloc_untracked(bytes) {
                    Ok(map) => live.push(map),
                    Err(error) => panic!("{case}, step {index}: {error}"),
                },
                Step::Free(index) => {
                    let map = live.swap_remove(index);
                    if is_busy {
                        backend.read_unnamed(&stream, map).unwrap();
                    }
                    device.release(map.id).unwrap();
                }
            }
        }
        backend.assert_no_misuse();
    }

    /// The most memory that the bare driver uses for the trace, if it has a block of `bytes` already.
    fn peak_beside(&self, bytes: u64) -> u64 {
        let (mut driver, mut live, mut peak) = (Pages::default(), Vec::new(), 0);
        driver.allocate(bytes, u64::MAX);
        for step in &self.steps {
            match *step {
                Step::Alloc(bytes) => live.extend(driver.allocate(bytes, u64::MAX)),
                Step::Free(index) => driver.free(live.swap_remove(index)),
            }
            peak = peak.max(driver.used);
        }
        peak
    }
}

/// Phases that fill the device with sizes from one range, churn, free most blocks and take the rest. A
/// range ends at 2 to the power of one of `tops`.
fn random_trace(seed: u64, capacity: u64, tops: Range<u64>) -> Recorder {
    // Seeds that are close together would begin with much the same numbers.
    let mut random = Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut trace = Recorder::new(capacity);
    for _ in 0..4 {
        let top = tops.start + random.below(tops.end - tops.start);
        let sizes = 8.max(top - 1 - random.below(16).min(top - 1))..top;
        while trace.alloc(random.size(sizes.clone())) {
            if random.below(4) == 0 {
                trace.free(random.below(trace.live.len() as u64) as usize);
            }
        }
        for _ in 0..random.below(500).min(trace.live.len() as u64) {
            trace.free(random.below(trace.live.len() as u64) as usize);
            trace.alloc(random.size(sizes.clone()));
        }
        let kept = 2 + random.below(8);
        for index in (0..trace.live.len()).rev() {
            if random.below(kept) != 0 {
                trace.free(index);
            }
        }
        trace.take_the_rest();
    }
    trace
}

/// A trace whose blocks all share pages.
fn trace_of_small_blocks(seed: u64, capacity: u64) -> Recorder {
    random_trace(seed, capacity, 20..22)
}

/// `SEEDS` sets how many traces a test tries.
fn seeds(default: u64) -> Range<u64> {
    0..std::env::var("SEEDS").map_or(default, |count| count.parse().unwrap())
}

#[test]
fn random_traces_need_1_percent_more_than_under_the_bare_driver_or_64_mib() {
    for seed in seeds(8) {
        for capacity in [GIB, 4 * GIB, 16 * GIB, 80 * GIB] {
            // The largest sizes are large enough to fill the device with a few thousand blocks.
            let least = u64::from(capacity.ilog2()) - 9;
            let trace = random_trace(seed, capacity, least..least + 7);
            let (extra, case) = ((capacity / 100).max(64 * MIB), format!("seed {seed}"));
            trace.assert_served_with(extra, Config::default(), seed % 2 == 0, &case);
        }
    }
}

#[test]
fn a_device_full_of_small_blocks_needs_6_percent_more_and_none_without_pooling() {
    for seed in seeds(2) {
        let (trace, case) = (trace_of_small_blocks(seed, 4 * GIB), format!("seed {seed}"));
        trace.assert_served_with(4 * GIB * 6 / 100, Config::default(), seed % 2 == 0, &case);
        trace.assert_served_with(0, config(|c| c.pooling = false), false, &case);
    }
}

/// This is why the two tests above cannot ask for 1% alone.
#[test]
fn one_more_small_block_can_cost_the_bare_driver_itself_over_1_percent() {
    let peak = |seed| trace_of_small_blocks(seed, 4 * GIB).peak_beside(64 << 10);
    assert!((0..20).any(|seed| peak(seed) > 4 * GIB + 4 * GIB / 100));
}

#[test]
fn arrays_of_any_one_size_fill_the_device() {
    for size in [
        700 << 10,
        MIB,
        MIB + 1,
        2 * MIB,
        3 * MIB,
        11 * MIB,
        12 * MIB,
        17 * MIB,
    ] {
        let mut trace = Recorder::new(2 * GIB);
        while trace.alloc(size) {}
        trace.assert_served(false, &format!("{size} bytes"));
    }
}

#[test]
fn small_blocks_that_stay_pin_nothing_of_the_large_ones_between_them() {
    for (large, small) in [
        (14 * MIB, 3 * MIB / 2),
        (8 * MIB, 8 * MIB),
        (31 * MIB, 256),
        (3 * MIB, MIB),
    ] {
        for is_busy in [false, true] {
            let mut trace = Recorder::new(4 * GIB);
            while trace.alloc(large) && trace.alloc(small) {}
            (0..trace.live.len())
                .step_by(2)
                .rev()
                .for_each(|index| trace.free(index));
            trace.take_the_rest();
            trace.assert_served(is_busy, &format!("{large} and {small} bytes"));
        }
    }
}

#[test]
fn blocks_that_stay_pin_little_of_the_temporaries_that_came_before_them() {
    for (temporary, kept) in [
        (1020 << 10, 4096),
        (2 * MIB - 8192, 8192),
        (60 * MIB, 41 * MIB),
        (9 * MIB, 7 * MIB),
    ] {
        for is_busy in [false, true] {
            let mut trace = Recorder::new(4 * GIB);
            for _ in 0..1000.min(3 * GIB / kept) {
                trace.alloc(temporary);
                trace.alloc(kept);
                trace.free(trace.live.len() - 2);
            }
            trace.take_the_rest();
            trace.assert_served(is_busy, &format!("{temporary} and {kept} bytes"));
        }
    }
}

#[test]
fn the_free_memory_figure_can_be_allocated_and_is_close_to_the_truth() {
    let backend = Stepped::new(4 * GIB).paged();
    let device: Device = backend.open(Config::default());
    let stream = device.create_stream().unwrap();
    let (mut random, mut live) = (Random(1), Vec::<MapId>::new());
    for _ in 0..20 {
        for _ in 0..200 {
            let map = device.alloc_untracked(random.size(12..25)).unwrap();
            backend.read_unnamed(&stream, map).unwrap();
            live.push(map.id);
        }
        live.retain(|id| random.below(3) == 0 || device.release(*id).is_err());
        let figure = device.available_memory().unwrap();
        device.release(device.alloc(figure).unwrap().id).unwrap();
        device.synchronize().unwrap();
        let figure = device.available_memory().unwrap();
        assert!(device.alloc(figure + 2 * PAGE).is_err());
    }
}
