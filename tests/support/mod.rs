//! What the crate's tests and benchmarks share.

// Each program uses a part of this, and all of it is test code.
#![allow(dead_code, unused_imports, clippy::unwrap_used)]

#[path = "../double/src/memory/pages.rs"]
pub mod pages;
mod stepped;

use std::sync::mpsc::{Sender, channel};

use offmap::backend::host::Host;
use offmap::{Config, Device, Map, Stream};

pub use self::stepped::Stepped;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The default settings, changed by `edit`. The cache outlasts the test, however slow the machine is.
pub fn config(edit: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    config.cache_timeout = Some(std::time::Duration::from_secs(3600));
    edit(&mut config);
    config
}

/// A host device that ignores the environment.
pub fn host(capacity: u64) -> Device {
    Device::new(Host::new(capacity), config(|_| {})).unwrap()
}

/// A host device whose work runs only when something waits or polls for it.
pub fn lazy_host(capacity: u64) -> Device {
    Device::new(Host::new(capacity).lazy(true), config(|_| {})).unwrap()
}

/// Keeps a kernel running until it is dropped.
#[must_use]
pub struct Stall(Sender<()>);

/// Submits a kernel that reads `maps` and runs until the result is dropped.
pub fn stall(stream: &Stream, maps: &[Map]) -> Stall {
    let (sender, receiver) = channel();
    let mut operation = stream.begin().unwrap();
    for map in maps {
        operation.read(map.id).unwrap();
    }
    operation.run(move || _ = receiver.recv()).unwrap();
    Stall(sender)
}

/// The bytes of a map, after the stream's work.
pub fn contents(stream: &Stream, map: Map) -> Vec<u8> {
    let mut bytes = vec![0; map.size as usize];
    stream.download(&mut bytes, map).unwrap();
    bytes
}

/// Returns once `condition` holds. The limit only turns a hang into a failure.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !condition() {
        assert!(started.elapsed().as_secs() < 60, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// A linear congruential generator, the same as in `benches/programs/mixed_sizes.c`.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = (self.0.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }

    /// A power of two from `exponents`, and then a size up to twice that.
    pub fn size(&mut self, exponents: std::ops::Range<u64>) -> u64 {
        let base = 1 << (exponents.start + self.below(exponents.end - exponents.start));
        base + self.below(base)
    }
}
