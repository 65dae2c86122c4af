//! Released maps come back when their work has completed, and never before.

#![allow(clippy::unwrap_used)]

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;

use offmap::{Config, Error, Place};
use support::{GIB, KIB, MIB, Random, Stepped, contents, eventually, host, lazy_host, stall};

#[test]
fn a_released_map_is_reclaimed_with_no_wait_by_the_caller() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let maps = [
        device.alloc(KIB).unwrap(),
        device.alloc_untracked(KIB).unwrap(),
    ];
    let kernel = stall(&stream, &maps[..1]);
    maps.iter().for_each(|map| device.release(map.id).unwrap());
    assert_eq!(
        (device.stats().live_bytes, device.stats().pending_bytes),
        (0, 2 * KIB)
    );
    let other = device.alloc(KIB).unwrap();
    assert!(maps.iter().all(|map| map.address != other.address));

    drop(kernel);
    eventually(|| device.stats().pending_bytes == 0);
    assert_eq!(device.alloc(KIB).unwrap().address, maps[0].address);
}

#[test]
fn memory_over_the_cache_limit_goes_back_to_the_driver_unprompted() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let map = stream.alloc(40 * MIB).unwrap();
    let kernel = stall(&stream, &[map]);
    stream.release(map.id).unwrap();
    assert_eq!(device.peek_stats().reserved_bytes, 40 * MIB);
    drop(kernel);
    eventually(|| device.peek_stats().reserved_bytes == 0);
}

#[test]
fn a_stream_reuses_its_own_busy_block_and_other_streams_follow_its_work() {
    let device = lazy_host(64 * MIB);
    let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
    let old = first.alloc(KIB).unwrap();
    first.fill(old, 1, 1024).unwrap();
    first.release(old.id).unwrap();
    assert_ne!(second.alloc(KIB).unwrap().address, old.address);
    let new = first.alloc(KIB).unwrap();
    assert_eq!(new.address, old.address);
    second.fill(new, 2, 1024).unwrap();
    second.synchronize().unwrap();
    first.synchronize().unwrap();
    assert_eq!(contents(&second, new), [2; 1024]);
}

#[test]
fn a_buffer_dropped_on_one_stream_is_not_reused_while_another_reads_it() {
    let device = host(64 * MIB);
    let [writer, reader] = [(); 2].map(|()| device.create_stream().unwrap());
    let map = writer.alloc(KIB).unwrap();
    writer.fill(map, 7, 1024).unwrap();
    let kernel = stall(&reader, &[]);
    let download = reader.start_download(map, 1024).unwrap();
    writer.release(map.id).unwrap();
    for _ in 0..100 {
        writer.synchronize().unwrap();
        device.collect().unwrap();
        let next = writer.alloc(KIB).unwrap();
        assert_ne!(next.address, map.address);
        writer.fill(next, 9, 1024).unwrap();
        writer.release(next.id).unwrap();
    }
    drop(kernel);
    let mut bytes = [0; 1024];
    download.read(&mut bytes).unwrap();
    assert_eq!(bytes, [7; 1024]);
}

#[test]
fn a_slow_stream_does_not_hold_up_reclaiming_on_the_others() {
    let device = host(64 * MIB);
    let [slow, fast] = [(); 2].map(|()| device.create_stream().unwrap());
    let held = slow.alloc(MIB).unwrap();
    let _kernel = stall(&slow, &[held]);
    slow.release(held.id).unwrap();
    // Many times the device, in sizes that rule out reuse in stream order.
    for i in 0..500 {
        let map = fast.alloc(MIB + i * KIB).unwrap();
        fast.fill(map, 1, 8).unwrap();
        fast.release(map.id).unwrap();
    }
    fast.synchronize().unwrap();
    eventually(|| device.stats().pending_bytes == MIB);
}

#[test]
fn there_is_no_out_of_memory_when_a_fitting_block_is_about_to_come_free() {
    for tracked in [true, false] {
        let device = lazy_host(64 * MIB);
        let stream = device.create_stream().unwrap();
        for size in [60, 60, 50, 64, 33] {
            let map = match tracked {
                true => device.alloc(size * MIB),
                false => device.alloc_untracked(size * MIB),
            };
            let map = map.unwrap();
            stream.fill(map, 1, 8).unwrap();
            device.release(map.id).unwrap();
        }
    }
}

#[test]
fn there_is_no_out_of_memory_when_a_callback_is_about_to_release_the_block() {
    let device = lazy_host(64 * MIB);
    let stream = device.create_stream().unwrap();
    for _ in 0..5 {
        let (map, owner) = (device.alloc_untracked(60 * MIB).unwrap(), device.clone());
        stream.fill(map, 1, 8).unwrap();
        stream
            .defer(move || owner.release(map.id).unwrap())
            .unwrap();
    }
    device.synchronize().unwrap();
}

#[test]
fn there_is_no_out_of_memory_while_another_thread_runs_the_callback_that_releases_the_block() {
    let backend = Stepped::new(64 * MIB);
    let device = backend.open(Config::default());
    let (stream, raw) = backend.stream(&device);
    let (map, owner, driver) = (
        device.alloc(60 * MIB).unwrap(),
        device.clone(),
        backend.clone(),
    );
    let (started, has_started) = channel();
    let release_late = move || {
        let calls = driver.counts().calls;
        started.send(()).unwrap();
        // The allocation below finds the device full, and then has time for many rounds.
        eventually(|| driver.counts().calls > calls);
        std::thread::sleep(std::time::Duration::from_millis(20));
        owner.release(map.id).unwrap();
    };
    backend.read(&stream, map).unwrap();
    stream.defer(release_late).unwrap();
    backend.finish(raw);
    std::thread::scope(|scope| {
        scope.spawn(|| device.collect().unwrap());
        has_started.recv().unwrap();
        device.alloc(60 * MIB).unwrap();
    });
}

#[test]
fn with_seven_threads_submitting_no_completion_finds_its_slot_reused() {
    let device = host(256 * MIB);
    let shared = device.create_stream().unwrap();
    let intact = Arc::new(AtomicUsize::new(0));
    let submit = |thread: u64| {
        let (own, mut random) = (device.create_stream().unwrap(), Random(thread));
        for round in 0..1000 {
            let stream = if random.below(2) == 0 { &own } else { &shared };
            let tag = (thread << 32 | round).to_ne_bytes();
            let map = stream.alloc(8 + random.below(1000)).unwrap();
            stream.upload(map, &tag).unwrap();
            let (device, intact) = (device.clone(), intact.clone());
            let on_completion = move || {
                // SAFETY: the host device's addresses are pointers, and the map is live and idle.
                let found = unsafe { *(map.address as *const [u8; 8]) };
                let is_intact = found == tag && device.map(map.id) == Ok(map);
                device.release(map.id).unwrap();
                let is_gone = device.release(map.id) == Err(Error::UnknownMap);
                intact.fetch_add(usize::from(is_intact && is_gone), SeqCst);
            };
            match random.below(2) {
                0 => stream.defer(on_completion).unwrap(),
                _ => stream.notify(move |_| on_completion()).unwrap(),
            }
        }
    };
    std::thread::scope(|scope| (0..7).for_each(|thread| drop(scope.spawn(move || submit(thread)))));
    eventually(|| device.stats().live_bytes == 0 && intact.load(SeqCst) == 7000);
}

#[test]
fn the_id_of_a_released_map_never_names_its_successor() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let old = stream.alloc(KIB).unwrap();
    stream.release(old.id).unwrap();
    let new = stream.alloc(KIB).unwrap();
    assert_eq!(stream.fill(old, 0, 1), Err(Error::UnknownMap));
    assert_eq!(stream.release(old.id), Err(Error::UnknownMap));
    assert_eq!(host(MIB).release(new.id), Err(Error::UnknownMap));
    assert_eq!(device.map(new.id), Ok(new));
}

#[test]
fn a_map_released_during_an_operation_waits_for_it_even_if_that_is_forgotten() {
    let device = Stepped::new(GIB).open(support::config(|c| c.fini = offmap::FiniPolicy::Abandon));
    let stream = device.create_stream().unwrap();
    let map = stream.alloc(KIB).unwrap();
    let mut operation = stream.begin().unwrap();
    operation.write(map.id).unwrap();
    stream.release(map.id).unwrap();
    std::mem::forget(operation);
    device.synchronize().unwrap();
    assert_eq!(stream.fill(Place::from(map), 0, 1), Err(Error::UnknownMap));
    assert_ne!(stream.alloc(KIB).unwrap().address, map.address);
    assert_eq!(device.fini(offmap::FiniPolicy::Abandon).abandoned, 1);
}

#[test]
fn the_maps_and_callbacks_of_a_dropped_stream_are_still_seen_to() {
    let backend = Stepped::new(GIB);
    let device = backend.open(Config::default());
    let (stream, raw) = backend.stream(&device);
    let (map, (called, was_called)) = (stream.alloc(KIB).unwrap(), channel());
    backend.read(&stream, map).unwrap();
    stream.release(map.id).unwrap();
    stream.defer(move || called.send(()).unwrap()).unwrap();
    drop(stream);
    assert_eq!(
        (device.stats().pending_bytes, backend.counts().streams),
        (KIB, 1)
    );
    assert!(was_called.try_recv().is_err());
    backend.finish(raw);
    assert_eq!(
        (device.stats().pending_bytes, backend.counts().streams),
        (0, 0)
    );
    assert!(was_called.try_recv().is_ok());
}

#[test]
fn dropping_busy_streams_takes_a_few_driver_calls_each() {
    let backend = Stepped::new(GIB);
    let device = backend.open(Config::default());
    let map = device.alloc(KIB).unwrap();
    let streams: Vec<_> = (0..500).map(|_| device.create_stream().unwrap()).collect();
    streams
        .iter()
        .for_each(|stream| backend.read(stream, map).unwrap());
    let before = backend.counts().calls;
    drop(streams);
    assert!(backend.counts().calls - before < 10 * 500);
    drop(device);
    backend.assert_nothing_left();
}

#[test]
fn reuse_on_a_busy_stream_makes_no_driver_call_whatever_its_backlog() {
    let backend = Stepped::new(GIB);
    let device = backend.open(Config::default());
    let stream = device.create_stream().unwrap();
    backend.read(&stream, device.alloc(1).unwrap()).unwrap();
    for _ in 0..600 {
        stream.release(device.alloc(256).unwrap().id).unwrap();
        let before = backend.counts().calls;
        for _ in 0..5 {
            stream.release(stream.alloc(256).unwrap().id).unwrap();
        }
        assert_eq!(backend.counts().calls, before);
    }
}

#[test]
fn a_panic_in_a_callback_or_a_kept_value_reaches_no_caller() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("this panic is expected");
        }
    }
    let device = host(MIB);
    let stream = device.create_stream().unwrap();
    let (called, was_called) = channel();
    stream.begin().unwrap().keep(Bomb);
    stream.defer(|| drop(Bomb)).unwrap();
    stream.defer(move || called.send(()).unwrap()).unwrap();
    stream.synchronize().unwrap();
    assert!(was_called.try_recv().is_ok());
}

#[test]
fn polls_find_a_shared_stream_idle_by_events_alone() {
    let backend = Stepped::new(MIB).with_slow_events_only();
    let device = backend.open(Config::default());
    let (stream, raw) = backend.stream(&device);
    stream.expose();
    backend.hold(raw);
    backend.read(&stream, stream.alloc(KIB).unwrap()).unwrap();
    assert!((0..5).all(|_| stream.poll() == Ok(false)));
    backend.finish(raw);
    eventually(|| stream.poll().unwrap());
}
