//! How much the pool reserves on traces of mixed sizes, and that it gets warm on those that repeat.

#![allow(clippy::unwrap_used)]

mod support;

use std::fmt::Debug;
use std::ops::Range;

use offmap::{Config, Device, FiniPolicy, Map};
use support::{GIB, MIB, Random, Stepped};

/// Replaces the map in a random slot at each step, so lifetimes are random.
#[derive(Debug)]
struct Trace {
    seed: u64,
    slots: usize,
    /// The range of sizes in each phase, as powers of two.
    phases: Vec<Range<u64>>,
    steps_per_phase: usize,
}

impl Trace {
    fn steady(seed: u64, slots: usize, top: u64) -> Self {
        Self {
            seed,
            slots,
            phases: vec![8..top; 4],
            steps_per_phase: (2 * slots).max(1000),
        }
    }

    fn shifting(seed: u64, slots: usize, top: u64) -> Self {
        let phases = vec![8..top, 8..20, 18..top, 12..24, 8..top];
        Self {
            phases,
            ..Self::steady(seed, slots, top)
        }
    }

    fn run(&self, device: &Device) {
        let mut random = Random(self.seed);
        let mut slots: Vec<Option<Map>> = vec![None; self.slots];
        for phase in &self.phases {
            for _ in 0..self.steps_per_phase {
                let slot = &mut slots[random.below(self.slots as u64) as usize];
                if let Some(map) = slot.take() {
                    device.release(map.id).unwrap();
                }
                *slot = Some(
                    device
                        .alloc_untracked(random.size(phase.clone()) / 8 * 8)
                        .unwrap(),
                );
            }
        }
        for map in slots.into_iter().flatten() {
            device.release(map.id).unwrap();
        }
    }
}

fn device() -> Device {
    Stepped::new(4096 * GIB).open(Config::default())
}

#[track_caller]
fn assert_within_bound(device: &Device, case: impl Debug) {
    let stats = device.stats();
    let (live, reserved) = (stats.peak_live_bytes, stats.peak_reserved_bytes);
    let ratio = reserved as f64 / live as f64;
    println!(
        "{case:?}: {ratio:.3} x {} MiB, {} of {} from the driver",
        live / MIB,
        stats.driver_allocations,
        stats.allocations
    );
    assert!(
        reserved <= live + live / 4 + 64 * MIB,
        "{case:?}: {stats:?}"
    );
}

#[test]
fn mixed_sizes_reserve_at_most_a_quarter_and_64_mib_over_the_live_peak() {
    for (slots, seeds) in [(24, 6), (64, 6), (256, 3), (3000, 1)] {
        for top in [26, 28, 29] {
            for seed in 1..=seeds {
                for trace in [
                    Trace::steady(seed, slots, top),
                    Trace::shifting(seed, slots, top),
                ] {
                    let device = device();
                    trace.run(&device);
                    assert_within_bound(&device, trace);
                }
            }
        }
    }
}

#[test]
fn the_trace_of_the_benchmark_program_keeps_to_the_bound_on_an_80_gib_device() {
    let device = Stepped::new(80 * GIB).open(Config::default());
    Trace::shifting(1, 256, 26).run(&device);
    assert_within_bound(&device, "mixed_sizes.c");
}

#[test]
fn a_long_random_trace_is_not_mistaken_for_one_that_repeats() {
    let device = device();
    Trace {
        steps_per_phase: 25_000,
        ..Trace::steady(7, 32, 29)
    }
    .run(&device);
    assert_within_bound(&device, "100,000 steps");
}

fn assert_gets_warm(rounds: usize, round: impl Fn(&Device)) {
    let device = device();
    (0..rounds).for_each(|_| round(&device));
    let warm = device.stats().driver_allocations;
    (0..5).for_each(|_| round(&device));
    assert_eq!(device.stats().driver_allocations, warm);
}

#[test]
fn a_program_whose_phases_want_different_sizes_gets_warm() {
    assert_gets_warm(8, |device| {
        for (count, size) in [(1, 1000), (10, 100), (25, 40), (200, 5), (3, 333)] {
            let maps: Vec<_> = (0..count)
                .map(|_| device.alloc(size * MIB).unwrap())
                .collect();
            maps.iter().for_each(|map| device.release(map.id).unwrap());
        }
    });
}

#[test]
fn a_program_that_repeats_a_trace_of_mixed_sizes_gets_warm() {
    for seed in 1..=10 {
        let trace = Trace {
            steps_per_phase: 50,
            ..Trace::steady(seed, 32, 29)
        };
        assert_gets_warm(20, |device| trace.run(device));
    }
}

#[test]
fn sizes_that_keep_changing_on_a_busy_device_stay_within_the_cache_limit() {
    let backend = Stepped::new(80 * GIB);
    let device = backend.open(Config::default());
    let (stream, busy) = (device.create_stream().unwrap(), device.alloc(1).unwrap());
    for size in (100..1000).step_by(4) {
        backend.read(&stream, busy).unwrap();
        device
            .release(device.alloc(size * MIB).unwrap().id)
            .unwrap();
    }
    assert!(device.stats().peak_reserved_bytes <= 10 * GIB + 1002 * MIB);
    backend.assert_no_misuse();
}

#[test]
fn growing_costs_a_few_driver_calls_however_many_streams_are_busy() {
    let calls_per_map = |count: u64| {
        let backend = Stepped::new(4096 * GIB);
        let device = backend.open(Config::default());
        let streams: Vec<_> = (0..count)
            .map(|_| device.create_stream().unwrap())
            .collect();
        for stream in &streams {
            let map = stream.alloc(20 * MIB).unwrap();
            backend.read(stream, map).unwrap();
            stream.release(map.id).unwrap();
        }
        let calls = backend.counts().calls;
        device.fini(FiniPolicy::Abandon);
        calls / count
    };
    assert!(calls_per_map(2000) < 2 * calls_per_map(200));
}
