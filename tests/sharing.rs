//! Unused memory goes back unprompted, so that several processes can share a device. Devices that are
//! opened over one back end stand for those processes.

#![allow(clippy::unwrap_used)]

mod support;

use std::time::Duration;

use offmap::backend::host::Host;
use offmap::{Buffer, Config, Device, Error, PinnedBuffer};
use support::{GIB, KIB, MIB, Random, Stepped, config, eventually, stall};

const TIMEOUT: Duration = Duration::from_millis(50);

fn quick() -> Config {
    config(|config| config.cache_timeout = Some(TIMEOUT))
}

fn use_and_release(device: &Device, bytes: u64) {
    device
        .release(device.alloc_untracked(bytes).unwrap().id)
        .unwrap();
}

/// Returns once the driver has gone without a call for several ticks of the decay.
#[track_caller]
fn assert_left_alone(backend: &Stepped) {
    eventually(|| {
        let calls = backend.counts().calls;
        std::thread::sleep(4 * TIMEOUT);
        backend.counts().calls == calls
    });
}

#[test]
fn unused_memory_goes_back_unprompted_and_the_driver_is_then_left_alone() {
    let backend = Stepped::new(80 * GIB).paged();
    let device = Device::new(backend.clone(), quick()).unwrap();
    let _kept = device.alloc(100 * MIB).unwrap();
    for _ in 0..2 {
        for bytes in [KIB, 3 * MIB, GIB] {
            use_and_release(&device, bytes);
        }
        eventually(|| backend.counts().bytes == 100 * MIB);
    }
    assert_left_alone(&backend);
}

#[test]
fn host_memory_that_the_program_holds_keeps_nothing_awake_and_goes_back_once_dropped() {
    let backend = Stepped::new(GIB).eager();
    let device = Device::new(backend.clone(), quick()).unwrap();
    let (stream, map) = (device.create_stream().unwrap(), device.alloc(MIB).unwrap());
    let pinned = PinnedBuffer::<u8>::zeroed(&device, 100).unwrap();
    let download = stream.start_download(map, 1 << 20).unwrap();
    assert_left_alone(&backend);
    drop((pinned, download));
    eventually(|| device.peek_stats().staging_bytes == 0);
    assert_left_alone(&backend);
}

#[test]
fn a_pinned_buffer_goes_back_unprompted_whether_it_is_dropped_or_an_operation_keeps_it() {
    for is_kept in [false, true] {
        let device = Device::new(Host::new(GIB), quick()).unwrap();
        let stream = device.create_stream().unwrap();
        let pinned = PinnedBuffer::<u8>::zeroed(&device, 1 << 20).unwrap();
        match is_kept {
            true => stream.begin().unwrap().keep(pinned),
            false => drop(pinned),
        }
        eventually(|| device.peek_stats().staging_bytes == 0);
    }
}

#[test]
fn memory_goes_back_where_only_events_tell_that_the_device_is_idle() {
    let backend = Stepped::new(GIB).eager().with_slow_events_only();
    let device = Device::new(backend.clone(), quick()).unwrap();
    let (stream, kept) = (device.create_stream().unwrap(), device.alloc(KIB).unwrap());
    stream.upload(kept, &[1; 100]).unwrap();
    device.release(device.alloc(100 * MIB).unwrap().id).unwrap();
    eventually(|| backend.counts().frees == 1 && device.peek_stats().staging_bytes == 0);
    assert_left_alone(&backend);
}

#[test]
fn memory_that_is_used_again_and_again_stays_while_the_rest_goes() {
    // A slow machine may pause this thread for longer than the timeout, so one good run is enough.
    eventually(|| {
        let device = Device::new(Host::new(8 * GIB), quick()).unwrap();
        let maps = [100 * MIB, 400 * MIB].map(|bytes| device.alloc(bytes).unwrap());
        maps.iter().for_each(|map| device.release(map.id).unwrap());
        eventually(|| {
            use_and_release(&device, 100 * MIB);
            device.peek_stats().reserved_bytes == 100 * MIB
        });
        device.peek_stats().driver_allocations == 2
    });
}

#[test]
fn nothing_is_freed_while_the_device_is_busy_and_a_wait_then_frees_what_is_due() {
    let backend = Stepped::new(80 * GIB);
    let device = Device::new(backend.clone(), quick()).unwrap();
    let (stream, kept) = (device.create_stream().unwrap(), device.alloc(KIB).unwrap());
    backend.read(&stream, kept).unwrap();
    device.release(device.alloc(GIB).unwrap().id).unwrap();
    std::thread::sleep(4 * TIMEOUT);
    assert_eq!(backend.counts().frees, 0);
    // The device is idle only inside each wait.
    eventually(|| {
        stream.synchronize().unwrap();
        backend.read(&stream, kept).unwrap();
        backend.counts().frees == 1
    });
}

#[test]
fn staging_memory_is_counted_and_goes_back_by_a_trim_or_unprompted() {
    for timeout in [None, Some(TIMEOUT)] {
        // With no decay, the work runs only if the trim waits for it.
        let backend = Host::new(GIB).lazy(timeout.is_none());
        let device = Device::new(backend, config(|c| c.cache_timeout = timeout)).unwrap();
        let stream = device.create_stream().unwrap();
        let map = stream.alloc(30 * MIB).unwrap();
        let kernel = stall(&stream, &[]);
        let download = stream.start_download(map, 30 << 20).unwrap();
        assert!(device.stats().staging_bytes >= 30 * MIB);
        drop((download, kernel));
        if timeout.is_none() {
            device.trim(0).unwrap();
            assert_eq!(device.peek_stats().staging_bytes, 0);
        }
        eventually(|| device.peek_stats().staging_bytes == 0);
        assert!(device.stats().peak_staging_bytes >= 30 * MIB);
    }
}

#[test]
fn little_is_cached_on_a_device_that_is_nearly_full() {
    let device = Device::new(Stepped::new(80 * GIB), config(|_| {})).unwrap();
    use_and_release(&device, 4 * GIB);
    assert_eq!(device.stats().cached_bytes, 4 * GIB);
    let _most = device.alloc(74 * GIB).unwrap();
    use_and_release(&device, 4 * GIB);
    assert_eq!(device.stats().cached_bytes, 0);
}

#[test]
fn an_allocation_waits_for_other_processes_to_return_their_caches() {
    // On a slow machine the caches may go back too early or too late, so one good run is enough.
    eventually(|| {
        let backend = Stepped::new(80 * GIB).paged();
        let ranks = [(); 4].map(|()| Device::new(backend.clone(), Config::default()).unwrap());
        (ranks[1..].iter()).for_each(|rank| use_and_release(rank, 9 * GIB));
        backend.counts().bytes == 27 * GIB && ranks[0].alloc(58 * GIB).is_ok()
    });
}

#[test]
fn eight_processes_take_turns_with_most_of_the_device() {
    let backend = Stepped::new(80 * GIB).paged();
    let ranks = [(); 8].map(|()| Device::new(backend.clone(), quick()).unwrap());
    for (rank, pieces) in ranks.iter().zip([1, 50].into_iter().cycle()) {
        let maps: Vec<_> = (0..pieces)
            .map(|_| rank.alloc_untracked(56 * GIB / pieces).unwrap())
            .collect();
        maps.iter().for_each(|map| rank.release(map.id).unwrap());
    }
    eventually(|| backend.counts().bytes == 0);
}

/// The host device unmaps what goes back, so a block that went too soon would crash this.
#[test]
fn decay_and_trims_take_nothing_that_other_threads_use() {
    let hasty = config(|config| config.cache_timeout = Some(Duration::ZERO));
    let device = Device::new(Host::new(GIB), hasty).unwrap();
    let work = |seed| {
        let (stream, mut random) = (device.create_stream().unwrap(), Random(seed));
        for value in 0..40 {
            let data = vec![value; random.size(8..20) as usize];
            let mut buffer = Buffer::<u8>::new(&stream, data.len()).unwrap();
            let source = PinnedBuffer::from_slice(&device, &data).unwrap();
            source.upload_to(&stream, &mut buffer).unwrap();
            let readback = buffer.start_download(&stream).unwrap();
            drop((source, buffer.start_download(&stream).unwrap(), buffer));
            match random.below(8) {
                0 => device.trim(0).unwrap(),
                1 => std::thread::sleep(Duration::from_millis(25)),
                _ => {}
            }
            assert!(readback.wait().unwrap() == data);
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || work(seed))));
    eventually(|| device.peek_stats().reserved_bytes + device.peek_stats().staging_bytes == 0);
}

#[test]
fn a_refusal_says_what_others_hold_and_does_not_wait_if_that_is_too_little() {
    let backend = Stepped::new(80 * GIB).paged();
    let [ours, theirs] = [(); 2].map(|()| backend.open(Config::default()));
    let _live = (
        ours.alloc(40 * GIB).unwrap(),
        theirs.alloc(10 * GIB).unwrap(),
    );
    let calls = backend.counts().calls;
    let error = ours.alloc(41 * GIB).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }));
    assert!(backend.counts().calls < calls + 20);
    assert!(
        error
            .to_string()
            .contains("other processes and the driver hold 10.0 GiB"),
        "{error}"
    );
    let error = ours.alloc(35 * GIB).unwrap_err().to_string();
    assert!(error.contains("fewer processes"), "{error}");
}
