//! Safe code cannot make the device access one byte from two streams at once.
//!
//! `tests/system/race-detector` also runs these under ThreadSanitizer.

#![allow(clippy::unwrap_used)]

mod support;

use std::sync::Barrier;

use offmap::{Config, Device, MapId, Stream};
use support::{MIB, Stepped, contents, host, lazy_host, stall};

/// Under this size a copy is one operation, so two of them must not mix.
const LEN: usize = 200 << 10;

/// Runs `step` on two threads at once, each with a stream and a number of its own. Returns whether
/// a thread saw the first map with the bytes of two writes.
fn race(device: &Device, rounds: usize, step: &(impl Fn(&Stream, u8, [MapId; 2]) + Sync)) -> bool {
    let maps = [(); 2].map(|()| device.alloc(LEN as u64).unwrap());
    let start = Barrier::new(2);
    let run = |number: u8| {
        let (stream, mut mixed) = (device.create_stream().unwrap(), false);
        for _ in 0..rounds {
            start.wait();
            step(&stream, number, maps.map(|map| map.id));
            let seen = contents(&stream, maps[0]);
            mixed |= seen[1..] != seen[..LEN - 1];
        }
        mixed
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| run(1));
        run(0) | other.join().unwrap()
    })
}

/// The stepped back end sees any two accesses that are not ordered. The host device has real bytes.
fn assert_ordered(step: impl Fn(&Stream, u8, [MapId; 2]) + Sync) {
    let backend = Stepped::new(64 * MIB).slow();
    race(&backend.open(Config::default()), 30, &step);
    backend.assert_no_misuse();
    assert!(!race(&host(64 * MIB), 100, &step), "two writes mixed");
}

#[test]
fn uploads_and_downloads_of_two_threads_are_ordered() {
    assert_ordered(|stream, number, [map, _]| {
        stream.upload(map, &vec![number; LEN]).unwrap();
    });
}

#[test]
fn fills_of_two_threads_are_ordered() {
    assert_ordered(|stream, number, [map, _]| {
        stream.fill(map, number, LEN).unwrap();
    });
}

#[test]
fn copies_in_opposite_directions_are_ordered_and_do_not_deadlock() {
    assert_ordered(|stream, number, maps| {
        let (to, from) = (maps[number as usize], maps[1 - number as usize]);
        stream.fill(from, number, LEN).unwrap();
        stream.copy(to, from, LEN).unwrap();
    });
}

#[test]
fn an_operation_that_ends_late_does_not_hide_another_streams_write() {
    let device = lazy_host(64 * MIB);
    let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
    let map = device.alloc(16).unwrap();

    let mut operation = first.begin().unwrap();
    operation.write(map.id).unwrap();
    second.fill(map, 7, 16).unwrap();
    operation.finish();

    assert_eq!(contents(&first, map), [7; 16]);
}

#[test]
fn a_copy_that_waits_for_the_device_does_not_hold_up_other_threads() {
    let device = host(64 * MIB);
    let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
    let map = device.alloc(16).unwrap();
    let stalled = stall(&first, &[]);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| contents(&first, map));
        support::eventually(|| device.peek_stats().downloaded_bytes > 0);
        second.fill(map, 7, 16).unwrap();
        drop(stalled);
        assert_eq!(reader.join().unwrap(), [0; 16]);
    });
    assert_eq!(contents(&first, map), [7; 16]);
}
