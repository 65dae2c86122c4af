//! The memory limit, spilling to the host, and running out of memory at each allocation in turn.

#![allow(clippy::unwrap_used)]

mod support;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use offmap::backend::host::Host;
use offmap::backend::{Backend, RawEvent, RawStream};
use offmap::{Config, Device, Error, FiniPolicy, Map, MemoryLimit, PinnedBuffer, Result, Stream};
use support::{GIB, KIB, MIB, Random, Stepped, config, contents, eventually};

fn limited(limit: u64, spill: u64) -> Config {
    config(|c| (c.memory_limit, c.spill) = (Some(MemoryLimit::Bytes(limit)), spill))
}

#[test]
fn threads_never_hold_more_than_the_limit_together() {
    let backend = Stepped::new(80 * GIB).paged();
    let device = backend.open(limited(200 * MIB, 0));
    let work = |seed| {
        let mut random = Random(seed);
        for _ in 0..300 {
            let map = device.alloc_untracked(random.size(10..25)).unwrap();
            assert!(backend.counts().bytes <= 200 * MIB);
            device.release(map.id).unwrap();
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
    assert!(device.stats().peak_reserved_bytes <= 200 * MIB);
}

#[test]
fn the_limit_covers_the_drivers_whole_pages_however_small_the_cache() {
    for cache_limit in [None, Some(0), Some(2 * MIB)] {
        let (backend, mut settings) = (Stepped::new(4 * GIB).paged(), limited(100 * MIB, 0));
        settings.cache_limit = cache_limit;
        let device = backend.open(settings);
        while device.alloc(MIB + 4 * KIB).is_ok() {}
        assert_eq!(backend.counts().bytes, 100 * MIB);
    }
}

#[test]
fn a_limit_of_less_than_a_page_still_serves_small_maps() {
    let device = Stepped::new(4 * GIB).paged().open(limited(MIB, 0));
    device.alloc(4 * KIB).unwrap();
    assert!(device.alloc(MIB).is_err());
}

#[test]
fn a_map_as_large_as_the_free_memory_figure_does_not_spill() {
    let device = Device::new(Host::new(GIB), limited(100 * MIB, GIB)).unwrap();
    device.keep_room(20 * MIB);
    let map = device.alloc(device.available_memory().unwrap()).unwrap();
    assert!(map.size > 75 * MIB);
    assert_eq!(device.stats().spilled_maps, 0);
}

#[test]
fn the_free_memory_figure_and_the_refusal_respect_the_limit() {
    let quarter = config(|c| c.memory_limit = Some(MemoryLimit::PartsPerMillion(250_000)));
    let device = Device::new(Host::new(GIB), quarter).unwrap();
    let _live = device.alloc(100 * MIB).unwrap();
    assert_eq!(device.available_memory(), Ok(156 * MIB));
    let error = device.alloc(157 * MIB).unwrap_err().to_string();
    assert!(
        error.contains("limit is 256.0 MiB") && error.contains("raise --memory-limit"),
        "{error}"
    );
    device.alloc(156 * MIB).unwrap();
}

#[test]
fn maps_spill_only_beyond_the_limit_and_return_to_the_device_when_it_has_room() {
    let mut settings = limited(100 * MIB, 30 * MIB);
    settings.cache_timeout = Some(Duration::from_millis(50));
    let device = Device::new(Host::new(GIB), settings).unwrap();
    let stream = device.create_stream().unwrap();
    let mut maps = Vec::new();
    for value in 0..12 {
        maps.push(stream.alloc(10 * MIB).unwrap());
        stream.fill(maps[value], value as u8, 10 << 20).unwrap();
    }
    let stats = device.stats();
    assert_eq!(
        (stats.live_bytes, stats.spilled_bytes, stats.spilled_maps),
        (90 * MIB, 30 * MIB, 3)
    );
    stream.copy(maps[11], maps[1], 10 << 20).unwrap();
    assert!(
        contents(&stream, maps[11]) == contents(&stream, maps[1]) && device.owns(maps[11].address)
    );
    // With the host's share used up, the room that was left on the device is given out too.
    maps.push(stream.alloc(10 * MIB).unwrap());
    let error = stream.alloc(10 * MIB).unwrap_err().to_string();
    assert!(error.contains("30.0 MiB of 30.0 MiB is spilled"), "{error}");

    maps.iter().for_each(|map| stream.release(map.id).unwrap());
    stream.alloc(10 * MIB).unwrap();
    assert_eq!(
        (device.stats().spilled_bytes, device.stats().spilled_maps),
        (0, 3)
    );
    eventually(|| !device.owns(maps[11].address));
}

#[test]
fn resident_maps_never_spill_and_have_the_room_that_was_kept_for_them() {
    let device = Device::new(Host::new(GIB), limited(100 * MIB, GIB)).unwrap();
    let stream = device.create_stream().unwrap();
    device.keep_room(20 * MIB);
    (0..40).for_each(|_| _ = stream.alloc(3 * MIB).unwrap());
    let spilled = device.stats().spilled_maps;
    stream.alloc_resident(20 * MIB, "the stacks").unwrap();
    let error = stream
        .alloc_resident(20 * MIB, "the stacks")
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("20.0 MiB was requested for the stacks"),
        "{error}"
    );
    assert_eq!(device.stats().spilled_maps, spilled);
}

#[test]
fn a_map_does_not_take_the_kept_room_from_the_cache_either() {
    for is_reclaimed in [false, true] {
        let device = Device::new(Host::new(GIB), limited(100 * MIB, GIB)).unwrap();
        let stream = device.create_stream().unwrap();
        device.keep_room(20 * MIB);
        stream.alloc(70 * MIB).unwrap();
        let stacks = stream.alloc_resident(20 * MIB, "the stacks").unwrap();
        stream.fill(stacks, 0, 1).unwrap();
        stream.release(stacks.id).unwrap();
        if is_reclaimed {
            device.synchronize().unwrap();
        }
        stream.alloc(20 * MIB).unwrap();
        assert_eq!(device.stats().spilled_maps, 1);
        stream.alloc_resident(20 * MIB, "the stacks").unwrap();
    }
}

/// How many more allocations one kind of memory grants, and how many it has outstanding.
struct Supply {
    grants_left: AtomicI64,
    most_at_once: AtomicI64,
    outstanding: AtomicI64,
}

impl Supply {
    fn new(grants: i64) -> Arc<Self> {
        Arc::new(Self {
            grants_left: grants.into(),
            most_at_once: i64::MAX.into(),
            outstanding: 0.into(),
        })
    }

    fn grants(&self) -> bool {
        let grants = self.grants_left.fetch_sub(1, SeqCst) > 0
            && self.outstanding.load(SeqCst) < self.most_at_once.load(SeqCst);
        self.outstanding.fetch_add(grants.into(), SeqCst);
        grants
    }
}

/// The host back end, with device memory and host memory that run out.
struct Scarce {
    inner: Host,
    device: Arc<Supply>,
    host: Arc<Supply>,
}

macro_rules! forward {
    ($($([$unsafe:tt])? $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        $($unsafe)? fn $name(&self, $($argument: $type),*) -> $result {
            // SAFETY: the caller's contract is the same.
            $($unsafe)? { self.inner.$name($($argument),*) }
        }
    )*};
}

// SAFETY: it is the host back end, which may refuse any allocation.
unsafe impl Backend for Scarce {
    fn alloc(&self, bytes: u64) -> Result<Option<u64>> {
        if self.device.grants() {
            self.inner.alloc(bytes)
        } else {
            Ok(None)
        }
    }

    unsafe fn free(&self, address: u64, bytes: u64) -> Result<()> {
        self.device.outstanding.fetch_sub(1, SeqCst);
        // SAFETY: the caller's contract is the same.
        unsafe { self.inner.free(address, bytes) }
    }

    fn alloc_staging(&self, bytes: usize) -> Result<NonNull<u8>> {
        match self.host.grants() {
            true => self.inner.alloc_staging(bytes),
            false => Err(Error::driver("mmap", libc::ENOMEM, "no memory")),
        }
    }

    unsafe fn free_staging(&self, memory: NonNull<u8>, bytes: usize) -> Result<()> {
        self.host.outstanding.fetch_sub(1, SeqCst);
        // SAFETY: the caller's contract is the same.
        unsafe { self.inner.free_staging(memory, bytes) }
    }

    forward! {
        name() -> &str;
        total_memory() -> Result<u64>;
        free_memory() -> Result<u64>;
        kernels_reach_staging() -> bool;
        create_stream(blocking: bool) -> Result<RawStream>;
        create_event() -> Result<RawEvent>;
        [unsafe] destroy_stream(stream: RawStream) -> Result<()>;
        [unsafe] stream_wait(stream: RawStream, event: RawEvent) -> Result<()>;
        [unsafe] destroy_event(event: RawEvent) -> Result<()>;
        [unsafe] record_event(event: RawEvent, stream: RawStream) -> Result<()>;
        [unsafe] event_done(event: RawEvent) -> Result<bool>;
        [unsafe] wait_event(event: RawEvent, timeout: Duration) -> Result<bool>;
        [unsafe] upload(on: RawStream, to: u64, from: *const u8, len: usize) -> Result<()>;
        [unsafe] download(on: RawStream, to: *mut u8, from: u64, len: usize) -> Result<()>;
        [unsafe] copy(on: RawStream, to: u64, from: u64, len: usize) -> Result<()>;
        [unsafe] fill(on: RawStream, to: u64, value: u8, len: usize) -> Result<()>;
    }
}

const SIZES: [u64; 8] = [
    KIB,
    3 * MIB,
    700 * KIB,
    3 * MIB / 2,
    5 * MIB,
    64,
    4 * MIB,
    MIB,
];

/// Allocates a map of each size with a temporary beside it, and goes on after failures. Returns the maps
/// that were filled, each with its value, and the number of failures.
fn fill_maps(stream: &Stream) -> (Vec<(Map, u8)>, usize) {
    let (mut filled, mut failures) = (Vec::new(), 0);
    for (size, value) in SIZES.into_iter().zip(1..) {
        let step = || {
            let temporary =
                scopeguard::guard(stream.alloc(size)?, |map| stream.release(map.id).unwrap());
            stream.upload(*temporary, &vec![value; size as usize])?;
            let map = stream.device().alloc_untracked(size)?;
            stream.copy(map, *temporary, size as usize).map(|()| map)
        };
        match step() {
            Ok(map) => filled.push((map, value)),
            Err(Error::OutOfMemory { .. } | Error::Driver { call: "mmap", .. }) => failures += 1,
            Err(other) => panic!("{other}"),
        }
    }
    (filled, failures)
}

/// Checks that no data is lost and nothing leaks. Returns the number of failures.
fn run(settings: Config, device_grants: i64, host_grants: i64) -> usize {
    let supplies = [device_grants, host_grants].map(Supply::new);
    let [device, host] = supplies.clone();
    let inner = Host::new(256 * MIB).lazy(true);
    let device = Device::new(
        Scarce {
            inner,
            device,
            host,
        },
        settings,
    )
    .unwrap();
    let stream = device.create_stream().unwrap();
    let (filled, failures) = fill_maps(&stream);
    supplies[1].grants_left.store(i64::MAX, SeqCst);
    for (map, value) in filled {
        assert!(contents(&stream, map) == vec![value; map.size as usize]);
        device.release(map.id).unwrap();
    }
    device.synchronize().unwrap();
    device.trim(0).unwrap();
    let outstanding = || {
        supplies
            .each_ref()
            .map(|supply| supply.outstanding.load(SeqCst))
    };
    let stats = device.stats();
    assert_eq!(
        (
            stats.reserved_bytes,
            stats.spilled_bytes,
            stats.staging_bytes
        ),
        (0, 0, 0)
    );
    assert_eq!(outstanding(), [0, 0]);
    assert_eq!(device.fini(FiniPolicy::default()).never_freed, 0);
    failures
}

/// Runs with a supply of 0, 1, 2 and so on, until one is enough.
#[track_caller]
fn sweep(run_with: impl Fn(i64) -> usize) {
    let enough = (0..100).position(|supply| run_with(supply) == 0);
    assert!(
        enough > Some(3),
        "the first supply that was enough is {enough:?}"
    );
}

#[test]
fn running_out_of_device_memory_at_each_allocation_loses_and_leaks_nothing() {
    sweep(|grants| run(config(|_| {}), grants, i64::MAX));
}

#[test]
fn reaching_the_limit_at_each_allocation_loses_and_leaks_nothing() {
    sweep(|mib| run(limited(mib as u64 * MIB + 1, 0), i64::MAX, i64::MAX));
    sweep(|mib| run(limited(6 * MIB, mib as u64 * MIB), i64::MAX, i64::MAX));
}

#[test]
fn running_out_of_host_memory_at_each_allocation_loses_and_leaks_nothing() {
    sweep(|grants| run(limited(6 * MIB, GIB), i64::MAX, grants));
}

#[test]
fn pinned_memory_that_is_cached_makes_room_for_a_larger_buffer() {
    let host = Supply::new(i64::MAX);
    host.most_at_once.store(1, SeqCst);
    let backend = Scarce {
        inner: Host::new(GIB),
        device: Supply::new(0),
        host: host.clone(),
    };
    let device = Device::new(backend, config(|_| {})).unwrap();
    drop(PinnedBuffer::<u8>::zeroed(&device, 10 << 20).unwrap());
    let _larger = PinnedBuffer::<u8>::zeroed(&device, 12 << 20).unwrap();
    assert_eq!(host.outstanding.load(SeqCst), 1);
    assert!(PinnedBuffer::<u8>::zeroed(&device, 1).is_err());
}

#[test]
fn an_allocation_that_may_not_spill_does_not_blame_the_host() {
    let device = Device::new(Host::new(GIB), limited(10 * MIB, GIB)).unwrap();
    let stream = device.create_stream().unwrap();
    let error = stream.try_alloc(20 * MIB).unwrap_err().to_string();
    assert!(error.ends_with("that may wait and spill"), "{error}");
    stream.alloc(20 * MIB).unwrap();
}

#[test]
fn with_spilling_the_device_may_run_out_at_any_allocation() {
    for grants in 0..8 {
        assert_eq!(run(config(|c| c.spill = GIB), grants, i64::MAX), 0);
    }
}
