//! Unused memory goes back unprompted, so that several processes can share a device. Devices that are
//! opened over one back end stand for those processes.

#![allow(clippy::unwrap_used)]

mod support;

use std::time::Duration;

use offmap::backend::host::Host;
use offmap::{Config, Device, Error};
use support::{GIB, KIB, MIB, Stepped, config, eventually, stall};

const TIMEOUT: Duration = Duration::from_millis(50);

fn quick() -> Config {
    config(|config| config.cache_timeout = Some(TIMEOUT))
}

fn use_and_release(device: &Device, bytes: u64) {
    device
        .release(device.alloc_untracked(bytes).unwrap().id)
        .unwrap();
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
    std::thread::sleep(TIMEOUT);
    let calls = backend.counts().calls;
    std::thread::sleep(4 * TIMEOUT);
    assert_eq!(backend.counts().calls, calls);
}

#[test]
fn memory_that_is_used_again_and_again_stays_while_the_rest_goes() {
    let device = Device::new(Host::new(8 * GIB), Config::default()).unwrap();
    use_and_release(&device, 400 * MIB);
    eventually(|| {
        use_and_release(&device, 100 * MIB);
        device.peek_stats().reserved_bytes == 100 * MIB
    });
    assert_eq!(device.peek_stats().driver_allocations, 2);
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
        let device = Device::new(Host::new(GIB), config(|c| c.cache_timeout = timeout)).unwrap();
        let stream = device.create_stream().unwrap();
        let map = stream.alloc(30 * MIB).unwrap();
        let kernel = stall(&stream, &[]);
        let download = stream.start_download(map, 30 << 20).unwrap();
        assert!(device.stats().staging_bytes >= 30 * MIB);
        drop((download, kernel));
        if timeout.is_none() {
            stream.synchronize().unwrap();
            device.trim(0).unwrap();
            assert_eq!(device.peek_stats().staging_bytes, 0);
        }
        eventually(|| device.peek_stats().staging_bytes == 0);
        assert!(device.stats().peak_staging_bytes >= 30 * MIB);
    }
}

#[test]
fn little_is_cached_on_a_device_that_is_nearly_full() {
    let patient = config(|config| config.cache_timeout = Some(Duration::from_secs(3600)));
    let device = Device::new(Stepped::new(80 * GIB), patient).unwrap();
    use_and_release(&device, 4 * GIB);
    assert_eq!(device.stats().cached_bytes, 4 * GIB);
    let _most = device.alloc(74 * GIB).unwrap();
    use_and_release(&device, 4 * GIB);
    assert_eq!(device.stats().cached_bytes, 0);
}

#[test]
fn an_allocation_waits_for_other_processes_to_return_their_caches() {
    let backend = Stepped::new(80 * GIB).paged();
    let open = || Device::new(backend.clone(), Config::default()).unwrap();
    let ranks = [(); 4].map(|()| open());
    ranks[1..]
        .iter()
        .for_each(|rank| use_and_release(rank, 9 * GIB));
    assert_eq!(backend.counts().bytes, 27 * GIB);
    ranks[0].alloc(58 * GIB).unwrap();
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
