//! A loop that the device just keeps up with gets a few more cached segments, and no other program does.

#![allow(clippy::unwrap_used)]

mod support;

use std::time::Duration;

use offmap::backend::RawStream;
use offmap::{Config, Device, MemoryLimit, Stream};
use support::{GIB, MIB, Stepped, config, eventually};

struct Rig {
    backend: Stepped,
    device: Device,
    stream: Stream,
    raw: RawStream,
}

#[derive(Clone, Copy, Debug)]
enum Release {
    Direct,
    /// As libgomp frees the blocks of an asynchronous construct.
    InCallback,
}

impl Rig {
    fn new(config: Config) -> Self {
        let backend = Stepped::new(80 * GIB).paged();
        Self::with(backend.open(config), backend)
    }

    fn with(device: Device, backend: Stepped) -> Self {
        let (stream, raw) = backend.stream(&device);
        Self {
            backend,
            device,
            stream,
            raw,
        }
    }

    /// Runs steps that each use a new map of `size`, with the device `lag` steps behind, and waits for them.
    fn run(&self, steps: u64, size: u64, lag: u64, release: Release) {
        for step in 0..steps {
            let (map, device) = (
                self.device.alloc_untracked(size).unwrap(),
                self.device.clone(),
            );
            self.backend.read_unnamed(&self.stream, map).unwrap();
            let free = move || device.release(map.id).unwrap();
            match release {
                Release::Direct => free(),
                Release::InCallback => self.stream.defer(free).unwrap(),
            }
            if step >= lag {
                self.backend.step(self.raw);
            }
        }
        self.stream.synchronize().unwrap();
        self.backend.assert_no_misuse();
    }

    fn peak(&self) -> u64 {
        self.device.stats().peak_reserved_bytes
    }
}

#[test]
fn a_loop_that_the_device_just_keeps_up_with_polls_less() {
    for size in [16 * MIB, 18 * MIB] {
        for release in [Release::Direct, Release::InCallback] {
            let rig = Rig::new(Config::default());
            rig.run(1000, size, 1, release);
            let calls = rig.backend.counts().calls - 1000;
            assert!(calls < 1500, "{size} {release:?}: {calls} calls");
            assert!(
                rig.peak() <= 256 * MIB,
                "{size} {release:?}: {}",
                rig.peak()
            );
        }
    }
}

#[test]
fn other_loops_get_only_the_blocks_that_they_need() {
    let plain = Config::default;
    let memory_limit = config(|c| c.memory_limit = Some(MemoryLimit::Bytes(4 * GIB)));
    let cache_limit = config(|c| c.cache_limit = Some(128 * MIB));
    for (case, config, steps, size, lag) in [
        ("an idle device", plain(), 1000, 18 * MIB, 0),
        ("a short loop", plain(), 16, 18 * MIB, 1),
        ("large maps", plain(), 1000, 130 * MIB, 1),
        ("a small memory limit", memory_limit, 1000, 18 * MIB, 1),
        ("a small cache limit", cache_limit, 1000, 18 * MIB, 1),
    ] {
        let rig = Rig::new(config);
        rig.run(steps, size, lag, Release::Direct);
        assert_eq!(rig.peak(), (lag + 1) * size, "{case}");
    }
}

#[test]
fn short_loops_of_different_sizes_do_not_count_as_one() {
    let rig = Rig::new(Config::default());
    for size in (9..20).map(|pages| pages * 2 * MIB) {
        rig.device.trim(0).unwrap();
        rig.run(10, size, 1, Release::Direct);
    }
    assert_eq!(rig.device.stats().driver_allocations, 2 * 11);
}

#[test]
fn the_added_segments_decay() {
    let backend = Stepped::new(80 * GIB).paged();
    let quick = config(|c| c.cache_timeout = Some(Duration::from_millis(200)));
    let rig = Rig::with(Device::new(backend.clone(), quick).unwrap(), backend);
    rig.run(100, 18 * MIB, 1, Release::Direct);
    assert!(rig.peak() > 4 * 18 * MIB);
    eventually(|| rig.backend.counts().bytes == 0);
}
