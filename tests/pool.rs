//! The pool's bounds, limits and settings, and what happens when memory runs short.

#![allow(clippy::unwrap_used)]

mod support;

use offmap::backend::host::Host;
use offmap::{Config, Device, Error, Place};
use support::{GIB, KIB, MIB, Stepped, config, eventually, host, lazy_host, stall};

#[test]
fn maps_are_aligned_and_do_not_overlap() {
    let device = host(GIB);
    let sizes = [0, 1, 255, 256, 257, 4097, MIB - 1, MIB, 16 * MIB + 1, 0, 3];
    let mut maps = sizes.map(|size| device.alloc(size).unwrap());
    assert_eq!(
        maps.map(|map| (map.size, map.address % 256)),
        sizes.map(|size| (size, 0))
    );
    maps.sort_by_key(|map| map.address);
    assert!(
        maps.windows(2)
            .all(|pair| pair[0].address + pair[0].size.max(1) <= pair[1].address)
    );
}

#[test]
fn bounds_are_checked_against_the_size_asked_for() {
    let device = host(MIB);
    let stream = device.create_stream().unwrap();
    let (map, large) = (stream.alloc(100).unwrap(), stream.alloc(KIB).unwrap());
    stream.fill(Place::at(map.id, 99), 0, 1).unwrap();
    stream.fill(Place::at(map.id, 100), 0, 0).unwrap();
    let results = [
        stream.fill(Place::at(map.id, 100), 0, 1),
        stream.fill(Place::at(map.id, u64::MAX), 0, 2),
        stream.upload(map, &[0; 101]),
        stream.download(&mut [0; 101], map),
        stream.start_download(map, 101).map(drop),
        stream.copy(map, large, 101),
        stream.copy(large, map, 101),
    ];
    for result in results {
        assert!(
            matches!(result, Err(Error::OutOfBounds { size: 100, .. })),
            "{result:?}"
        );
    }
}

#[test]
fn an_untracked_map_is_found_by_any_of_its_addresses() {
    let device = host(64 * MIB);
    let map = device.alloc_untracked(1000).unwrap();
    assert_eq!(device.find_untracked(map.address + 999), Some(map));
    assert_eq!(device.find_untracked(map.address + 1024), None);
    device.release(map.id).unwrap();
    assert_eq!(device.find_untracked(map.address), None);
    assert!(device.owns(map.address + 2 * MIB - 1) && !device.owns(map.address + 2 * MIB));
    device.trim(0).unwrap();
    assert!(!device.owns(map.address));
}

#[test]
fn a_warm_pool_neither_allocates_nor_frees_and_seldom_asks_the_driver() {
    let backend = Stepped::new(80 * GIB).eager();
    let device = backend.open(Config::default());
    let round = || {
        for size in [64, 4 * KIB, MIB] {
            device
                .release(device.alloc_untracked(size).unwrap().id)
                .unwrap();
        }
    };
    (0..1000).for_each(|_| round());
    let warm = backend.counts();
    (0..1000).for_each(|_| round());
    assert_eq!(backend.counts(), warm);
}

#[test]
fn a_loop_of_medium_maps_beside_a_small_one_seldom_asks_the_driver() {
    let backend = Stepped::new(80 * GIB).paged();
    let device = backend.open(Config::default());
    let (stream, _small) = (device.create_stream().unwrap(), device.alloc(64).unwrap());
    // Each collection has to ask about a shared stream, as it does about CUDA's default stream.
    stream.expose();
    let calls = backend.counts().calls;
    for _ in 0..1000 {
        device
            .release(device.alloc_untracked(MIB).unwrap().id)
            .unwrap();
    }
    let calls = backend.counts().calls - calls;
    assert!(calls < 100, "{calls} calls");
}

#[test]
fn maps_that_grow_at_every_step_seldom_need_new_segments() {
    let device = Stepped::new(80 * GIB).paged().open(Config::default());
    let mut size = 100 * MIB;
    for _ in 0..100 {
        size += size / 50;
        let maps = [1, 2, 3].map(|part| device.alloc_untracked(size / part).unwrap());
        maps.iter().for_each(|map| device.release(map.id).unwrap());
    }
    let stats = device.stats();
    assert!(stats.driver_allocations < 75, "{stats:?}");
    assert!(
        stats.peak_reserved_bytes < stats.peak_live_bytes / 4 * 5,
        "{stats:?}"
    );
}

#[test]
fn the_cache_keeps_to_its_limit_and_can_be_trimmed() {
    let limited = config(|config| config.cache_limit = Some(100 * MIB));
    let device = Device::new(Host::new(GIB), limited).unwrap();
    let kept = device.alloc(20 * MIB).unwrap();
    let maps: Vec<_> = (0..20).map(|_| device.alloc(20 * MIB).unwrap()).collect();
    maps.iter().for_each(|map| device.release(map.id).unwrap());
    assert_eq!(device.stats().cached_bytes, 100 * MIB);
    device.trim(50 * MIB).unwrap();
    assert_eq!(device.stats().cached_bytes, 40 * MIB);
    device.trim(0).unwrap();
    assert_eq!(device.stats().reserved_bytes, kept.size);
    assert_eq!(device.available_memory(), Ok(GIB - kept.size));
}

#[test]
fn giving_way_waits_for_released_maps_and_returns_them() {
    let device = lazy_host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let map = stream.alloc(40 * MIB).unwrap();
    stream.fill(map, 1, 8).unwrap();
    stream.release(map.id).unwrap();
    device.give_way().unwrap();
    eventually(|| device.peek_stats().reserved_bytes == 0);
}

#[test]
fn with_pooling_off_every_map_is_an_allocation_of_its_own() {
    let backend = Stepped::new(GIB);
    let device = backend.open(config(|config| config.pooling = false));
    let (stream, raw) = backend.stream(&device);
    for _ in 0..10 {
        let map = stream.alloc(KIB).unwrap();
        stream.fill(map, 1, 8).unwrap();
        stream.release(map.id).unwrap();
    }
    assert_eq!(
        (backend.counts().bytes, device.stats().cache_hits),
        (10 * KIB, 0)
    );
    backend.finish(raw);
    eventually(|| backend.counts().frees == 10);
    backend.assert_no_misuse();
}

#[test]
fn a_host_that_runs_far_ahead_is_held_back_before_the_device_fills() {
    let backend = Stepped::new(8 * GIB);
    let device = backend.open(Config::default());
    let stream = device.create_stream().unwrap();
    for _ in 0..2000 {
        let map = device.alloc_untracked(16 * MIB).unwrap();
        backend.read_unnamed(&stream, map).unwrap();
        device.release(map.id).unwrap();
    }
    assert!(device.stats().peak_reserved_bytes <= GIB + 64 * MIB);
    backend.assert_no_misuse();
}

#[test]
fn short_of_memory_the_cache_is_given_up_for_a_larger_map() {
    let roomy = config(|config| config.cache_limit = Some(u64::MAX));
    let device = Device::new(Host::new(100 * MIB), roomy).unwrap();
    let maps = [KIB, 2 * MIB, 20 * MIB, 40 * MIB].map(|size| device.alloc(size).unwrap());
    maps.iter().for_each(|map| device.release(map.id).unwrap());
    assert_eq!(device.alloc(100 * MIB).unwrap().size, 100 * MIB);
}

#[test]
fn out_of_memory_gives_the_accounts_without_waiting_for_work_that_cannot_help() {
    let device = host(128 * MIB);
    let stream = device.create_stream().unwrap();
    let _live = device.alloc(100 * MIB).unwrap();
    let busy = stream.alloc(512 * KIB).unwrap();
    let _kernel = stall(&stream, &[busy]);
    stream.release(busy.id).unwrap();
    let expected = "out of device memory: the program requested 30.0 MiB on the host device. Of the \
                    device's 128.0 MiB, this process holds 102.0 MiB (100.0 MiB live, 512.0 KiB \
                    awaiting completion, 1.5 MiB cached), other \
                    processes and the driver hold 0 B, and 26.0 MiB is free. To make room, release \
                    memory, or use host memory with a --spill (OFFMAP_SPILL) of over 30.0 MiB";
    assert_eq!(device.alloc(30 * MIB).unwrap_err().to_string(), expected);
    for size in [128 * MIB + 1, u64::MAX - 256, u64::MAX] {
        assert!(matches!(stream.alloc(size), Err(Error::OutOfMemory { .. })));
    }
    assert!(device.alloc(26 * MIB).is_ok());
}

#[test]
fn sizes_near_the_largest_integer_are_refused_on_a_device_that_claims_as_much() {
    let device = support::host(u64::MAX);
    device.alloc(1).unwrap();
    for size in [u64::MAX, u64::MAX - 255, 1 << 60] {
        assert!(matches!(device.alloc(size), Err(Error::OutOfMemory { .. })));
    }
}
