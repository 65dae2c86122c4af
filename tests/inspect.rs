//! The calls that watch and steer allocation: snapshots, peaks, `try_new` and the handler.

#![allow(clippy::unwrap_used)]

mod support;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use offmap::{BlockState, Buffer, Config, Error, FiniPolicy, PinnedBuffer};
use support::{GIB, KIB, MIB, Random, Stepped, host, stall};

#[test]
fn a_snapshot_agrees_with_the_accounts() {
    let device = host(512 * MIB);
    let stream = device.create_stream().unwrap();
    let mut random = Random(1);
    let maps = [(); 90].map(|()| device.alloc(random.size(4..23)).unwrap());
    let _stalled = stall(&stream, &maps[..30]);
    for map in &maps[..60] {
        device.release(map.id).unwrap();
    }

    let (snapshot, stats) = (device.snapshot(), device.stats());
    let (mut live, mut pending, mut free, mut ids) = (0, 0, 0, Vec::new());
    for segment in &snapshot {
        let mut next = segment.address;
        for block in &segment.blocks {
            assert_eq!(block.address, next);
            next += block.size;
            match block.state {
                BlockState::Live(id) => {
                    live += block.size;
                    ids.push(id);
                }
                BlockState::Pending => pending += block.size,
                _ => free += block.size,
            }
        }
        assert_eq!(next, segment.address + segment.size);
    }
    let expected = (stats.live_bytes, stats.pending_bytes, stats.cached_bytes);
    assert_eq!((live, pending, free), expected);
    assert!(pending > 0 && ids.len() == 30 && maps[60..].iter().all(|map| ids.contains(&map.id)));
}

#[test]
fn a_snapshot_after_fini_is_empty() {
    let device = host(64 * MIB);
    device.alloc(KIB).unwrap();
    device.fini(FiniPolicy::default());
    assert_eq!(device.snapshot(), []);
}

#[test]
fn peaks_start_again_from_the_present() {
    let device = host(256 * MIB);
    let _kept = device.alloc(MIB).unwrap();
    device.release(device.alloc(100 * MIB).unwrap().id).unwrap();
    drop(PinnedBuffer::<u8>::zeroed(&device, 8 << 20).unwrap());
    device.trim(0).unwrap();
    assert_eq!(device.stats().peak_live_bytes, 101 * MIB);

    device.reset_peaks();
    let stats = device.stats();
    assert_eq!(stats.peak_live_bytes, MIB);
    assert_eq!(stats.peak_reserved_bytes, stats.reserved_bytes);
    assert_eq!((stats.staging_bytes, stats.peak_staging_bytes), (0, 0));
    device.alloc(2 * MIB).unwrap();
    assert_eq!(device.stats().peak_live_bytes, 3 * MIB);
}

/// With the kernel stalled, an allocation that waited for it would never return.
#[test]
fn try_new_waits_for_no_kernel() {
    let device = host(64 * MIB);
    let [busy, other] = [(); 2].map(|()| device.create_stream().unwrap());
    let map = device.alloc(40 * MIB).unwrap();
    let stalled = stall(&busy, &[map]);
    device.release(map.id).unwrap();
    let (asked, calls) = std::sync::mpsc::channel();
    device.on_out_of_memory(move |_| asked.send(()).is_err());

    let refused = Buffer::<u8>::try_new(&other, 40 << 20);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    assert!(calls.try_recv().is_err(), "the handler may block");
    Buffer::<u8>::try_new(&other, 10 << 20).unwrap();

    // This fits only once the cache has gone back to the driver.
    drop(stalled);
    busy.synchronize().unwrap();
    Buffer::<u8>::try_new(&other, 60 << 20).unwrap();
}

/// A GPU's free would wait for the work of the open operation, which has no ticket yet.
#[test]
fn try_alloc_frees_nothing_while_work_is_being_submitted() {
    for wanted in [400 * MIB, 1000 * MIB] {
        let backend = Stepped::new(GIB);
        let device = backend.open(Config::default());
        let [busy, other] = [(); 2].map(|()| device.create_stream().unwrap());
        device.release(device.alloc(120 * MIB).unwrap().id).unwrap();
        let operation = busy.begin().unwrap();
        let first = other.try_alloc(wanted);
        assert_eq!(backend.counts().frees, 0);
        drop(operation);
        busy.synchronize().unwrap();
        first.or_else(|_| other.try_alloc(wanted)).unwrap();
    }
}

#[test]
fn the_handler_is_asked_until_it_gives_up_or_has_made_room() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let spares = [(); 3].map(|()| Buffer::<u8>::new(&stream, 20 << 20).unwrap());
    let (spares, calls) = (Mutex::new(Vec::from(spares)), Arc::new(AtomicUsize::new(0)));
    let (counter, inner) = (calls.clone(), device.clone());
    device.on_out_of_memory(move |error| {
        assert!(matches!(error, Error::OutOfMemory { .. }));
        assert!(inner.alloc(65 * MIB).is_err());
        counter.fetch_add(1, Relaxed);
        spares.lock().unwrap().pop().is_some()
    });

    let _large = Buffer::<u8>::new(&stream, 40 << 20).unwrap();
    assert_eq!(calls.load(Relaxed), 2);
    assert!(device.alloc_untracked(40 * MIB).is_err());
    assert_eq!(calls.load(Relaxed), 4);

    device.fini(FiniPolicy::default());
    assert_eq!(Arc::strong_count(&calls), 1, "fini drops the handler");
}

#[test]
fn a_handler_that_panics_leaves_the_error() {
    let device = host(MIB);
    device.on_out_of_memory(|_| panic!("lost"));
    let refused = device.alloc(2 * MIB);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
}
